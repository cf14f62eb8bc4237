"""The files of `meta/` beside LeRobot's own: those that the sources bring, and each episode's origin."""

import csv
import json
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from lilymix.errors import format_list
from lilymix.robots.sources.source import Source
from lilymix.robots.writer.columns import is_lerobot
from lilymix.robots.writer.cuts import Cut
from lilymix.textfiles import read_json

ORIGINS_FILE = "meta/origins.csv"
MODALITY_FILE = "meta/modality.json"
# Neither refers to episodes by number, so both stay true when episodes are left out.
_CARRIED = (MODALITY_FILE, "meta/subtasks.parquet")
_MADE_AFRESH = re.compile(r"meta/(info\.json|stats\.json|origins\.csv|(tasks|episodes|episodes_stats)[./].*)")


def carried_files(sources: Sequence[Source], cameras: Collection[str]) -> tuple[dict[str, bytes], list[str]]:
    """By name, the files that are written as the sources have them, and notes on those that are not."""
    versions: dict[str, list[tuple[Source, Path]]] = {}
    for source in filter(is_lerobot, sources):
        for file in source.reader.files:
            name = file.relative_to(source.path).as_posix()
            if name.startswith("meta/") and not _MADE_AFRESH.fullmatch(name):
                versions.setdefault(name, []).append((source, file))
    files = {}
    for name in versions.keys() & _CARRIED:
        # modality.json gives places in the action and the state, which --joints has changed.
        found = [file for source, file in versions[name] if name != MODALITY_FILE or not source.options.joints]
        contents = {_modality(file, cameras) if name == MODALITY_FILE else file.read_bytes() for file in found}
        if len(contents) == 1:
            files[name] = contents.pop()
    lost = sorted(versions.keys() - files.keys())
    note = f"Not carried over, since they may not be true of this dataset: {format_list(lost, 20)}."
    return files, [note] if lost else []


def _modality(file: Path, cameras: Collection[str]) -> bytes:
    """GR00T refuses a file that names a camera which the dataset lacks."""
    modality = read_json(file)
    videos = modality.get("video") if isinstance(modality, dict) else None
    for name, entry in list(videos.items()) if isinstance(videos, dict) else ():
        key = entry.get("original_key") if isinstance(entry, dict) else None
        if (key or f"observation.images.{name}") not in cameras:
            del modality["video"][name]
    return json.dumps(modality, indent=4).encode()


def write_origins(cuts: Sequence[Cut], path: Path) -> None:
    """`source_steps` are ranges such as `12:80 95:200`, each from its first step to the one after its last."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        columns = ["source", "source_episode", "steps", "source_file", "source_steps"]
        writer.writerow(["episode_index", *cuts[0].origin, *columns])
        for index, cut in enumerate(each for each in cuts for _ in range(each.repeats)):
            ranges = " ".join(f"{start}:{stop}" for start, stop in _recorded_ranges(cut))
            writer.writerow(
                [index, *cut.origin.values(), cut.source.name, cut.ref.number, cut.steps, cut.ref.file, ranges]
            )


def _recorded_ranges(cut: Cut) -> list[tuple[int, int]]:
    ratio = cut.source.resampling.ratio if cut.source.resampling else 1
    return [(round(start * ratio), round((stop - 1) * ratio) + 1) for start, stop in cut.ranges]
