"""`mix export --format lerobot --output_dir DIR`: one dataset that LeRobot's trainer samples by the weights."""

import csv
import json
import logging
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from lilymix.errors import LilymixError
from lilymix.fingerprints import digest, file_stamp
from lilymix.hub.cards import RunRecord, render_card
from lilymix.hub.output import CARD, OutputFolder
from lilymix.hub.push import LEROBOT_KIND, LEROBOT_VERSION
from lilymix.hub.switch import link_tree
from lilymix.hub.weights_file import normalize_weights
from lilymix.imitation.exports.inputs import open_inputs
from lilymix.imitation.lerobot.features import Features, check_alike, choose_cameras, shared_features
from lilymix.imitation.lerobot.frames import DomainReader
from lilymix.imitation.lerobot.parts import CHUNK_FILES, DATA_PATH, VIDEO_PATH, Part, write_part
from lilymix.imitation.lerobot.repeats import choose_repeats
from lilymix.imitation.lerobot.settings import LeRobotSettings
from lilymix.imitation.lerobot.statistics import Summary, describe
from lilymix.imitation.named_weights import Weights, resolve_mixture
from lilymix.robots.action_kinds import copied_state
from lilymix.robots.dataset import RobotDataset
from lilymix.robots.sources.reopening import reopen_sources
from lilymix.textfiles import StrPath, check_names, read_json
from lilymix.workers import batched, ordered_map

logger = logging.getLogger(__name__)

ORIGINS_FILE = "meta/origins.csv"
_INFO, _STATS, _TASKS = "meta/info.json", "meta/stats.json", "meta/tasks.parquet"
# Rows in a part, without video and with it. LeRobot looks frames up by float32 seconds, so a video must stay short.
_PART_STEPS = (50_000, 1_500)
_QUANTILE_STEPS = 50_000


@dataclass(frozen=True)
class LeRobotExport:
    """By domain, its `weights`, the `steps` that were written, and how often each kept episode was."""

    path: Path
    features: Features
    weights: dict[str, float]
    steps: dict[str, int]
    repeats: dict[str, np.ndarray]


def export_lerobot(
    weights: Weights,
    dataset: StrPath | None,
    output_dir: StrPath,
    settings: LeRobotSettings | None = None,
    episodes: StrPath | None = None,
) -> LeRobotExport:
    """Write the kept training episodes, left out or repeated until each domain's share of the steps is its weight.

    ```python
    from lilymix import export_lerobot

    print(export_lerobot("mix", "robots", "mixed").steps)
    ```

    An interrupted export resumes.

    Args:
        episodes: An episodes.csv, or `all`. By default those that the weights carry.
    """
    settings, (weights, whole) = settings or LeRobotSettings(), open_inputs(weights, dataset, needs_dataset=True)
    assert whole
    selection, shares = resolve_mixture(whole, weights, episodes)
    check_names(settings.domains or (), shares, "domain", whole.name)
    shares = normalize_weights({name: shares[name] for name in settings.domains or shares})
    shares = {name: share for name, share in shares.items() if share}
    readers = _open(selection.kept, list(shares), settings)
    sizes = {
        name: dict.fromkeys(reader.cameras, settings.size) if settings.size else reader.frame_sizes()
        for name, reader in readers.items()
    }
    features = shared_features([reader.domain for reader in readers.values()], sizes, settings)
    total = sum(domain.size() for domain in whole.domains.values())
    repeats = choose_repeats(selection.kept, shares, total, settings.fraction, settings.seed)
    steps = {name: int(repeats[name] @ readers[name].domain.episodes["train"].steps) for name in shares}
    parts = _cut_into_parts(readers, repeats, _PART_STEPS[bool(features.videos)])

    sources = {reader.source.path: reader.source.episodes.reader for reader in readers.values() if reader.source}
    stamps = [[file_stamp(file) for file in reader.files if file.exists()] for reader in sources.values()]
    cameras = {name: (reader.cameras, bool(reader.source), reader.shifted) for name, reader in readers.items()}
    fingerprint = digest(selection.kept.digest, features, repeats, cameras, stamps, list(shares.items()))
    writes = (CARD, _INFO, _STATS, _TASKS, ORIGINS_FILE, DATA_PATH.format(**parts[0].place))
    with OutputFolder(output_dir, LEROBOT_KIND, writes, [whole.stored.path, *sources]) as output:
        work = output.private / "parts"
        if not output.is_current(fingerprint):
            for stale in set(work.glob("*")) - {work / fingerprint}:
                shutil.rmtree(stale)
            _write(parts, features, work / fingerprint, output.stage, settings.num_proc)
            data = {"dataset": whole.name} | {r.domain.source: r.domain.source_id for r in readers.values()}
            run = RunRecord(data, {"fraction": sum(steps.values()) / total, "seed": settings.seed})
            card = render_card(LEROBOT_KIND, output.name, run, weights=shares, steps=steps, repeats=repeats)
            (output.stage / CARD).write_text(card, encoding="utf-8")
            output.commit(fingerprint)
        shutil.rmtree(work, ignore_errors=True)
    return LeRobotExport(output.path, features, shares, steps, repeats)


def _open(dataset: RobotDataset, names: Sequence[str], settings: LeRobotSettings) -> dict[str, DomainReader]:
    domains = [dataset.domains[name] for name in names]
    check_alike(domains, settings)
    readers = {}
    for domain in domains:
        if shifted := copied_state(dataset.episodes(domain.name), domain.repeats_state) == "state":
            logger.info("The actions of %s copy the state, so each step takes the next one's.", domain.name)
        readers[domain.name] = DomainReader(dataset, domain, choose_cameras(domain, settings.cameras), None, shifted)
    if settings.sources == ["none"] or not readers[names[0]].cameras:
        return readers
    sources = reopen_sources(dataset, domains, settings.sources or ())
    return {name: replace(reader, source=sources.get(reader.domain.source)) for name, reader in readers.items()}


def _cut_into_parts(readers: Mapping[str, DomainReader], repeats: Mapping[str, np.ndarray], size: int) -> list[Part]:
    parts: list[Part] = []
    episode = row = 0
    for name, reader in readers.items():
        listed = reader.domain.episodes["train"]
        rows = repeats[name] * listed.steps
        for places in batched(np.flatnonzero(rows).tolist(), rows.item, size):
            parts.append(Part(len(parts), reader, listed.at(places), repeats[name][places], episode, row))
            episode, row = episode + int(repeats[name][places].sum()), row + int(rows[places].sum())
    return parts


def _write(parts: Sequence[Part], features: Features, work: Path, stage: Path, num_proc: int | None) -> None:
    tasks, sizes = _number_tasks(parts), [int(part.repeats @ part.listed.steps) for part in parts]
    job = partial(write_part, work, features, tasks, min(1, _QUANTILE_STEPS / sum(sizes)))
    summaries: dict[str, Summary] = {}
    with tqdm(total=sum(sizes), desc="Exporting", unit=" steps", disable=None) as progress:
        for size, marker in zip(sizes, ordered_map(job, parts, num_proc), strict=True):
            for key, lists in read_json(marker).items():
                summary = Summary.from_lists(lists)
                summaries[key] = summaries[key] + summary if key in summaries else summary
            progress.update(size)
    if not all(np.isfinite(summary.mean).all() for summary in summaries.values()):
        raise LilymixError("Some episodes hold NaN or infinite values. Pass the --episodes of `lilymix robots audit`.")
    link_tree(work / "files", stage)

    count = parts[-1].first_episode + int(parts[-1].repeats.sum())
    info = {
        "codebase_version": LEROBOT_VERSION,
        "robot_type": parts[0].reader.domain.robot,
        "total_episodes": count,
        "total_frames": sum(sizes),
        "total_tasks": len(tasks),
        "chunks_size": CHUNK_FILES,
        "fps": features.fps,
        "splits": {"train": f"0:{count}"},
        "data_path": DATA_PATH,
        "video_path": VIDEO_PATH if features.videos else None,
        "features": features.describe(),
    }
    stats = {key: describe(summary, sum(sizes), key in features.videos) for key, summary in summaries.items()}
    for name, content in (_INFO, info), (_STATS, stats):
        (stage / name).write_text(json.dumps(content, indent=1), encoding="utf-8")
    pd.DataFrame({"task_index": tasks.values()}, pd.Index(tasks, name="task")).to_parquet(stage / _TASKS)
    _write_origins(parts, stage / ORIGINS_FILE)


def _number_tasks(parts: Sequence[Part]) -> dict[str, int]:
    tasks: dict[str, int] = {}
    for part in parts:
        for table in part.reader.dataset.tables(part.reader.domain.name, "train", ["task"], part.listed):
            for task in table["task"].unique().to_pylist():
                tasks.setdefault(task, len(tasks))
    return tasks


def _write_origins(parts: Sequence[Part], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["episode_index", "domain", "domain_episode", "source", "source_episode", "steps"])
        for part in parts:
            domain, listed = part.reader.domain, part.listed
            for index, place in enumerate(np.repeat(range(len(listed)), part.repeats), part.first_episode):
                origin = domain.name, listed.index[place], domain.source, listed.source[place]
                writer.writerow([index, *origin, listed.steps[place]])
