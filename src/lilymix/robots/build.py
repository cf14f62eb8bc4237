"""`robots build`: publish robot datasets of any format as one `datasets` folder, with a config for each domain."""

import json
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from lilymix.errors import Faults, LilymixError, format_list
from lilymix.fingerprints import digest
from lilymix.hub.cards import RunRecord
from lilymix.hub.dataset_writer import DatasetWriter
from lilymix.hub.locations import inside
from lilymix.hub.output import OutputFolder, replace_file
from lilymix.hub.stored import read_card_header
from lilymix.robots.dataset import KIND, RobotDataset
from lilymix.robots.domain import SPLITS, Domain
from lilymix.robots.likeness import note_unlike
from lilymix.robots.planning.domains import DomainPlan, plan_sources
from lilymix.robots.planning.rows import RowGroup, plan_batches, write_batches
from lilymix.robots.planning.shards import Shard, plan_shards, write_shards
from lilymix.robots.planning.survey import survey
from lilymix.robots.reading import open_sources
from lilymix.robots.settings import RobotsSettings
from lilymix.robots.sources.arguments import SourceArguments
from lilymix.robots.sources.locations import remember_sources
from lilymix.robots.sources.source import Source
from lilymix.robots.subsets import copy_rows
from lilymix.sharing import check_shared, share_work
from lilymix.textfiles import StrPath, read_json

logger = logging.getLogger(__name__)


def build_robots(sources: SourceArguments, output_dir: StrPath, settings: RobotsSettings | None = None) -> RobotDataset:
    """Build the dataset, reusing whatever an earlier or interrupted build of the same sources finished.

    ```python
    from lilymix import RobotsSettings, build_robots

    print(list(build_robots("demos", "operators", RobotsSettings(split_by=["operator"])).domains))
    ```

    Args:
        sources: Each is `[NAME=]SOURCE`, where a source is a path or a Hub id, or else a YAML file that lists them.
            A dict maps each name to a source, or to any iterable of episodes such as
            `{"action": (T, A), "state": (T, S), "images": {"top": (T, H, W, 3)}, "task": "text", "fps": 10}`.

    Under `accelerate launch` every process calls it, and they share the episodes.
    """
    share_work(lambda: _update(sources, output_dir, settings or RobotsSettings()))
    return RobotDataset(output_dir)


def _update(sources: SourceArguments, output_dir: StrPath, settings: RobotsSettings) -> None:
    opened = open_sources(sources, settings)
    for source in opened:
        logger.info("%s", source.describe_choices())
    fingerprint = digest([source.fingerprint for source in opened], Path(output_dir).expanduser().resolve().name)
    paths = [source.path for source in opened]
    _refuse_around(Path(output_dir).expanduser(), paths)
    with OutputFolder(output_dir, KIND, inputs=paths) as output:
        check_shared([output.private])
        with output.unfinished("batches") as work:
            if output.is_current(fingerprint):
                logger.info("%s is up to date.", output_dir)
                _report(list(RobotDataset(output.path).domains.values()))
            else:
                _build(opened, output, work, settings, fingerprint)
        remember_sources([source.given for source in opened], RobotDataset(output.path), output.private)


def _refuse_around(output: Path, sources: Sequence[Path]) -> None:
    """Shards go to data/NAME, which in a folder of sources may well be a source."""
    for source in sources:
        if output.resolve() in {*source.resolve().parents, *source.parent.resolve().parents, source.parent.resolve()}:
            raise LilymixError(
                f"{output} holds the source {source}, so it is also an input. Give --output_dir a folder of its own."
            )


def _build(opened: list[Source], output: OutputFolder, work: Path, settings: RobotsSettings, fingerprint: str) -> None:
    alone = len(opened) == 1
    # Being alone changes the names of a source's domains only if it is cut into several.
    keys = {o.name: digest(_peer_fingerprints(o, opened), alone and bool(o.grouping)) for o in opened}
    stored = {} if settings.overwrite else _stored_sources(output.path)
    _refuse_removal([name for name, source in stored.items() if source not in keys], output.path)
    previous, contents = _previous_build(output, keys)
    # Every source is checked before any is written, so that bad input shows early.
    planned = plan_sources([source for source in opened if source.name not in contents], settings, alone)
    if contents and _overlap(
        contents | _contents(planned)
    ):  # the splits of sources with duplicates depend on each other
        contents, planned = {}, plan_sources(opened, settings, alone)
    reused = [domain for domain in previous.domains.values() if domain.source in contents] if previous else []
    domains = note_unlike(sorted([*reused, *(plan.domain for plan in planned)], key=lambda domain: domain.source))
    _report(domains)
    _refuse_removal(sorted(stored.keys() - {domain.name for domain in domains}), output.path)
    name, count = Counter(domain.name.casefold() for domain in domains).most_common(1)[0]
    if count > 1:
        raise LilymixError(f"Two domains would be called {name!r}. Rename one of their sources, as in NAME=SOURCE.")

    shards = _write_domains(planned, work, settings)
    writer = DatasetWriter(output)
    for domain in domains:
        if domain.name in shards:
            for shard in shards[domain.name]:
                writer.add_shard(domain.name, shard.split, shard.file(work))
        elif previous:
            logger.info("Reusing %s, which is unchanged.", domain.name)
            copy_rows(previous, domain, writer)
    options = {o.name: {k: v for k, v in asdict(o.options).items() if v is not None} for o in opened}
    metadata = {
        "domains": [domain.to_dict() for domain in domains],
        "normalization": settings.normalization,
        "settings": settings.shared() | {"sources": options},
    }
    defaults = RobotsSettings().shared()
    changed = {key: value for key, value in settings.shared().items() if value != defaults[key]}
    run = RunRecord(
        data={o.name: "@".join(filter(None, (o.given.public_id, o.given.revision))) for o in opened},
        settings=changed | {f"{name}: {key}": value for name in options for key, value in options[name].items()},
    )
    writer.commit(metadata=metadata, run=run, default_config=domains[0].name, fingerprint=fingerprint)
    record = {"fingerprint": fingerprint, "sources": keys, "contents": contents | _contents(planned)}
    replace_file(output.private / "reusable.json", json.dumps(record))


def _write_domains(plans: Sequence[DomainPlan], work: Path, settings: RobotsSettings) -> dict[str, list[Shard]]:
    """Each domain's shards, finished in `work`. They are made at once, so that small ones are shared too."""
    current = tuple(plan.fingerprint for plan in plans)
    for file in work.glob("*.*"):
        if not file.name.startswith(current):
            file.unlink()
    groups: dict[str, dict[str, list[RowGroup]]] = {}
    for domain in (plan.domain for plan in plans):
        logger.info("Writing %s: %s steps.", domain.name, f"{domain.size() + domain.size('validation'):,}")
        groups[domain.name] = {split: [] for split in SPLITS}
    batches = [batch for plan in plans for batch in plan_batches(plan)]
    finished = 0
    try:
        for batch, written in zip(batches, write_batches(batches, work, settings.num_proc), strict=True):
            groups[batch.plan.domain.name][batch.split] += written
            finished += 1
    except LilymixError as error:
        unfinished = {batch.plan.domain.name: batch.plan for batch in batches[finished:]}
        _raise_with_other_faults(error, list(unfinished.values()), settings)
    shards = {plan.domain.name: plan_shards(plan.domain, groups[plan.domain.name]) for plan in plans}
    write_shards([shard for of_domain in shards.values() for shard in of_domain], work, settings.num_proc)
    return shards


def _peer_fingerprints(source: Source, opened: Sequence[Source]) -> list[str]:
    """A source's statistics depend on all the sources of its robot."""
    robot = source.options.robot
    return [other.fingerprint for other in opened if other.options.robot == robot] if robot else [source.fingerprint]


def _stored_sources(folder: Path) -> dict[str, str]:
    """The source of each domain that the folder holds now, even if its shards are damaged."""
    name = read_card_header(folder).get("lilymix", {}).get("metadata")
    if not isinstance(name, str) or not (file := inside(folder, name)).is_file():
        return {}
    return {domain["name"]: domain["source"] for domain in read_json(file).get("domains", ())}


def _refuse_removal(names: Sequence[str], folder: Path) -> None:
    if names:
        raise LilymixError(
            f"{folder} holds domains that this build does not make: {format_list(names, 20)}. To keep them, give their "
            "sources and flags as well, or choose another --output_dir. To remove them, pass --overwrite."
        )


def _raise_with_other_faults(error: LilymixError, plans: Sequence[DomainPlan], settings: RobotsSettings) -> None:
    """Damage within a frame shows only when it is decoded, so decode all that were still to be written."""
    faults = Faults()
    faults.errors.append(error)
    logger.warning("The build has stopped at a faulty file. Looking for others in the remaining frames.")
    for plan in (plan for plan in plans if plan.cameras):
        refs, cameras = [ref for refs in plan.refs.values() for ref in refs], list(plan.cameras.values())
        with faults.gather():
            plan.source.reader.fetch(refs, cameras)
            survey(plan.source, refs, cameras, plan.domain.name, settings.num_proc, faults, decode=True)
    faults.raise_all()


def _previous_build(output: OutputFolder, keys: dict[str, str]) -> tuple[RobotDataset | None, dict[str, list[str]]]:
    """The folder's last build, if it is intact, and the contents of each source that can be reused from it."""
    path = output.private / "reusable.json"
    record = read_json(path) if path.exists() else None
    if record is None or not output.is_current(record["fingerprint"]) or _overlap(record["contents"]):
        return None, {}
    unchanged = (name for name, key in keys.items() if record["sources"].get(name) == key)
    return RobotDataset(output.path), {name: record["contents"][name] for name in unchanged}


def _contents(plans: Sequence[DomainPlan]) -> dict[str, list[str]]:
    """By source, the hashes of its episodes."""
    found: dict[str, set[str]] = {}
    for plan in plans:
        found.setdefault(plan.domain.source, set()).update(plan.contents)
    return {source: sorted(hashes) for source, hashes in found.items()}


def _overlap(contents: dict[str, list[str]]) -> bool:
    return sum(map(len, contents.values())) > len(set().union(*contents.values()))


def _report(domains: Sequence[Domain]) -> None:
    for source, finding in dict.fromkeys((domain.source, text) for domain in domains for text in domain.findings):
        logger.warning("%s: %s", source, finding)
