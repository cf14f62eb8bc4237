"""The `meta/` folder of a LeRobot dataset. Any part of it may be absent or stale."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lilymix.errors import LilymixError
from lilymix.hub.locations import inside
from lilymix.robots.keys import is_held_out
from lilymix.robots.readers.columns import as_text
from lilymix.robots.readers.files import head, reading, refuse_placeholder, walk
from lilymix.textfiles import read_json, read_lines

INFO = "meta/info.json"
_LEROBOTS_ENTRY = re.compile(r"episode_index|tasks?|length|dataset_(from|to)_index|stats|(data|videos|meta|stats)/.*")


@dataclass(frozen=True)
class Metadata:
    info: dict[str, Any]
    features: dict[str, dict[str, Any]]
    episodes: dict[int, dict[str, Any]]
    tasks: dict[int, str]
    files: list[Path]
    unfinished: list[Path]
    """Episode tables that a recorder left without their footer, as it does when it is not closed."""

    @cached_property
    def splits(self) -> dict[str, range]:
        """The episodes of each split, which is written "start:stop"."""
        splits = self.info.get("splits")
        named = splits.items() if isinstance(splits, dict) else ()
        spans = {name: re.fullmatch(r"(\d{0,18}):(\d{0,18})", str(span).replace(" ", "")) for name, span in named}
        return {name: range(int(span[1] or 0), int(span[2] or 2**62)) for name, span in spans.items() if span}

    def split_episodes(self, numbers: Iterable[int], held_out: bool) -> set[int]:
        """Those of `numbers` in the validation and test splits, or in the training ones."""
        spans = [s for name, s in self.splits.items() if (is_held_out(name) if held_out else name.startswith("train"))]
        return {number for number in numbers if any(number in span for span in spans)}

    def split_of(self, episode: int) -> str:
        """Where splits overlap, the narrowest says most."""
        names = [name for name, span in self.splits.items() if episode in span]
        return min(names, key=lambda name: len(self.splits[name]), default="")

    def notes(self, episode: int) -> tuple[tuple[str, Any], ...]:
        """What a lab added to the episode's entry."""
        return tuple(item for item in self.episodes.get(episode, {}).items() if not _LEROBOTS_ENTRY.fullmatch(item[0]))


def read_metadata(root: Path) -> Metadata:
    path = root / INFO
    info = {}
    if path.exists():
        refuse_placeholder(path)
        info = read_json(path)
    if not isinstance(info, dict):
        raise LilymixError(f"{path} must hold a JSON object, as LeRobot writes it.")
    for template in ("data_path", "video_path"):
        if isinstance(info.get(template), str):
            inside(root, info[template])
    declared = info.get("features")
    features = {k: v for k, v in declared.items() if isinstance(v, dict)} if isinstance(declared, dict) else {}

    files = walk(root / "meta")
    tables = [file for file in files if file.suffix in (".jsonl", ".parquet")]
    episode_files = [file for file in tables if file.relative_to(root).parts[1].split(".")[0] == "episodes"]
    episodes: dict[int, dict[str, Any]] = {}
    unfinished = [file for file in episode_files if file.suffix == ".parquet" and _is_unfinished(file)]
    for row in (row for file in episode_files if file not in unfinished for row in _rows(file)):
        if isinstance(row.get("episode_index"), int):
            episodes.setdefault(row["episode_index"], {}).update(row)
    tasks: dict[int, str] = {}
    for file in (file for file in tables if file.stem == "tasks"):
        for position, row in enumerate(_rows(file)):
            # pandas wrote the text as the table's index, which has a name only in recent releases.
            text = row.get("task", next((value for value in row.values() if isinstance(value, str)), None))
            index = row.get("task_index")
            tasks[index if isinstance(index, int) else position] = as_text(text)
    return Metadata(info, features, episodes, tasks, files, unfinished)


def is_depth_map(feature: dict[str, Any]) -> bool:
    described = (feature.get(key) for key in ("info", "video_info"))
    return any(
        info.get("is_depth_map") or info.get("video.is_depth_map") for info in described if isinstance(info, dict)
    )


def dimension_names(names: Any) -> list[str]:
    """Flatten a feature's `names`: a list, a list of lists, lists by motor group, or positions by name."""
    if isinstance(names, dict):
        if all(isinstance(position, int) for position in names.values()):
            return sorted(names, key=names.__getitem__)
        return dimension_names(list(names.values()))
    if isinstance(names, list):
        return [name for item in names for name in dimension_names(item)]
    return [] if names is None else [str(names)]


def _is_unfinished(path: Path) -> bool:
    return head(path, 4) == b"PAR1" and not path.read_bytes()[4:].endswith(b"PAR1")


def _rows(path: Path) -> Iterator[dict[str, Any]]:
    if path.suffix == ".parquet":
        with reading(path, "Parquet", pa.ArrowException), pq.ParquetFile(path) as file:
            columns = [name for name in file.schema_arrow.names if not name.startswith("stats")]
            yield from file.read(columns, use_threads=False).to_pylist()
        return
    if path.stat().st_size:
        refuse_placeholder(path)
    for number, line in enumerate(read_lines(path), 1):
        try:
            row = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise LilymixError(f"{path}: entry {number} is not JSON ({error}); the file may be truncated.") from error
        if isinstance(row, dict):
            yield row
