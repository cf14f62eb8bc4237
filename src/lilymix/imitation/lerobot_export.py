"""`mix export --format lerobot --output_dir DIR`: one dataset that LeRobot's trainer samples by the weights."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from lilymix.errors import LilymixError
from lilymix.hub.cards import RunRecord
from lilymix.hub.push import PushableFolder
from lilymix.hub.weights_file import normalize_weights
from lilymix.imitation.exports.inputs import open_inputs
from lilymix.imitation.exports.repeats import choose_repeats
from lilymix.imitation.exports.settings import LeRobotSettings
from lilymix.imitation.named_weights import Weights, resolve_mixture
from lilymix.mixing.weights import percent
from lilymix.robots.action_kinds import Steps, copied_state
from lilymix.robots.dataset import RobotDataset
from lilymix.robots.domain import Domain
from lilymix.robots.episode_row import Ranges
from lilymix.robots.readers.base import EpisodeRef
from lilymix.robots.reopening import find_episodes, reopen_sources
from lilymix.robots.sources.source import Source
from lilymix.robots.sources.stored import stored_source
from lilymix.robots.writer.cuts import Cut
from lilymix.robots.writer.dataset import Purpose, write_lerobot
from lilymix.robots.writer.layout import Layout
from lilymix.textfiles import StrPath, check_names
from lilymix.workers import frozen_heap

logger = logging.getLogger(__name__)

_WAY_OUT = (
    "--fps, --units, --joints, --rename_cameras, --action and --state are flags of `robots build`: build again with "
    "them. Or export each group on its own with --domains."
)


@dataclass(frozen=True)
class LeRobotExport(PushableFolder):
    """By domain, its `weights`, the `steps` that were written, and how often each kept episode was."""

    path: Path
    features: Layout
    weights: dict[str, float]
    steps: dict[str, int]
    repeats: dict[str, np.ndarray]


@frozen_heap()
def export_lerobot(
    weights: Weights,
    dataset: StrPath | None,
    output_dir: StrPath,
    settings: LeRobotSettings | None = None,
    episodes: StrPath | None = None,
    format: str = "lerobot",
) -> LeRobotExport:
    """Write the kept training episodes, left out or repeated until each domain's share of the steps is its weight.

    ```python
    from lilymix import export_lerobot

    print(export_lerobot("mix", "robots", "mixed").steps)
    ```

    Each episode is read from its source, with all its columns and cameras, and without the waits that the audit
    marked. An interrupted export resumes.

    Args:
        episodes: An episodes.csv, or `all`. By default those that the weights carry.
        format: `lerobot` for v3.0, or `lerobot-v2.1`.
    """
    settings = settings or LeRobotSettings()
    weights, whole = open_inputs(weights, dataset, needs_dataset=True)
    assert whole
    selection, shares = resolve_mixture(whole, weights, episodes)
    check_names(settings.domains or (), shares, "domain", whole.name)
    shares = normalize_weights({name: shares[name] for name in settings.domains or shares})
    shares = {name: share for name, share in shares.items() if share}
    domains = [selection.kept.domains[name] for name in shares]
    total = sum(domain.size() for domain in whole.domains.values())
    ranges = {domain.name: _written_ranges(selection.kept, domain, settings.trim) for domain in domains}
    lengths = {name: np.array([np.diff(spans).sum() for spans in each]) for name, each in ranges.items()}
    within = {name: selection.weights_of(name) for name in shares}
    repeats = choose_repeats(lengths, within, shares, total, settings.fraction, settings.seed)
    steps = {name: int(repeats[name] @ lengths[name]) for name in shares}

    notes = _describe_absent(whole, shares, steps)
    if trimmed := sum(domain.size() - int(lengths[domain.name].sum()) for domain in domains):
        notes.append(f"{trimmed:,} steps that the audit marked as waits are left out. `--trim none` writes them.")
    if unwritten := sum(int((times == 0).sum()) for times in repeats.values()):
        notes.append(
            f"{unwritten:,} kept episodes are not written at this size. A larger --fraction holds more of them."
        )
    written = [domain for domain in domains if steps[domain.name]]
    cuts = _cuts(selection.kept, written, ranges, repeats, settings, notes)
    for note in notes:
        logger.warning("%s", note)
    data = {"dataset": whole.name} | {domain.source: domain.source_id for domain in domains}
    run = RunRecord(data, {"fraction": sum(steps.values()) / total, "seed": settings.seed}, notes=notes)
    purpose = Purpose(run, {"weights": shares, "steps": steps, "repeats": repeats}, _WAY_OUT, [whole.stored.path])
    if all(domain.same_calibration for domain in domains):
        settings = replace(settings, same_calibration=True)
    path, layout = write_lerobot(cuts, output_dir, format, settings, purpose)
    return LeRobotExport(path, layout, shares, steps, repeats)


def _written_ranges(dataset: RobotDataset, domain: Domain, trim: str) -> list[Ranges]:
    """For each training episode, the starts and stops of the steps that remain after the trim."""
    episodes = np.split(dataset.trained_rows(domain.name), domain.episodes["train"].starts[1:])
    written = []
    for trained in episodes:
        edges = np.flatnonzero(np.diff(trained, prepend=False, append=False)).tolist()
        edges = {"none": [0, len(trained)], "ends": [edges[0], edges[-1]], "pauses": edges}[trim]
        written.append(tuple(zip(edges[::2], edges[1::2], strict=True)))
    return written


def _describe_absent(dataset: RobotDataset, weights: Mapping[str, float], steps: Mapping[str, int]) -> list[str]:
    """What the sources hold and a mixture of them does not."""
    domains = [dataset.domains[name] for name in weights]
    notes = []
    if held_out := sum(len(domain.episodes["validation"]) for domain in domains):
        notes.append(
            f"A mixture holds training episodes only, so the {held_out:,} validation episodes are not in it. "
            "`lilymix robots clean` writes every split."
        )
    if "subset_of" in dataset.metadata and dataset.metadata["settings"]["max_episodes"]:
        notes.append(f"{dataset.name} was drawn from a sample, which --max_episodes took of its sources.")
    for domain in domains:
        stored = sum(map(len, domain.episodes.values()))
        if domain.full_episodes > stored:
            notes.append(
                f"{domain.name} is only a sample, {stored:,} of {domain.full_episodes:,} episodes. To export from them "
                "all, build without --max_episodes."
            )
        if not steps[domain.name]:
            notes.append(
                f"{domain.name} is left out: one episode would be far more than its {percent(weights[domain.name])}."
            )
    return notes


def _cuts(
    dataset: RobotDataset,
    domains: Sequence[Domain],
    ranges: Mapping[str, Sequence[Ranges]],
    repeats: Mapping[str, np.ndarray],
    settings: LeRobotSettings,
    notes: list[str],
) -> list[Cut]:
    """In the order of their sources' files, which are then read once."""
    no_images = settings.no_images or settings.cameras == ["none"]
    sources: dict[str, Source] = {}
    found: dict[str, list[EpisodeRef]] = {}
    if settings.sources == ["none"]:
        notes.append("Only what `robots build` stored is written: the action, the state and shrunken frames.")
    else:
        sources = reopen_sources(dataset, domains, settings.sources or (), no_images, settings.source_fps)
        found = find_episodes(dataset, domains, sources, not no_images, settings.num_proc)
    cuts = []
    for domain in domains:
        source = sources.get(domain.source) or stored_source(dataset, domain, settings.source_fps)
        refs = found.get(domain.name, source.refs)
        shift = _check_actions(dataset, domain) and settings.shift_actions
        if shift:
            notes.append(
                f"The actions of {domain.name} only copy the state, so each step takes the next one's. "
                "--no_shift_actions writes them as recorded."
            )
        listed = domain.episodes["train"]
        for ref, index, spans, times in zip(
            refs, listed.index, ranges[domain.name], repeats[domain.name].tolist(), strict=True
        ):
            origin = {"domain": domain.name, "domain_episode": index}
            if times:
                cuts.append(Cut(source, ref, spans, times, shift_actions=shift, origin=origin))
    in_order = (ref for source in dict.fromkeys(cut.source for cut in cuts) for ref in source.refs)
    places = {id(ref): place for place, ref in enumerate(in_order)}
    return sorted(cuts, key=lambda cut: places[id(cut.ref)])


def _check_actions(dataset: RobotDataset, domain: Domain) -> bool:
    """Refuse values that are not finite. Returns whether the actions only copy the state."""

    def finite_episodes() -> Iterator[Steps]:
        for episode in stored_source(dataset, domain).read():
            if not (np.isfinite(episode.action).all() and np.isfinite(episode.state).all()):
                raise LilymixError(
                    f"Episode {episode.number} of {domain.name} holds NaN or infinite values. Pass the --episodes of "
                    "`lilymix robots audit`."
                )
            yield episode.action, episode.state

    return copied_state(finite_episodes(), domain.repeats_state) == "state"
