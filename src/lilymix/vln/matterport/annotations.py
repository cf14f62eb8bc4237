"""R2R, R4R, RxR and REVERIE annotations, one `VLNEpisode` for each instruction."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lilymix.errors import LilymixError
from lilymix.textfiles import check_names
from lilymix.vln.matterport.records import (
    ID_KEYS,
    finite_number,
    identifier,
    read_records,
    required,
    viewpoint_sequence,
)

if TYPE_CHECKING:
    from lilymix.hub.stored import StoredDataset

logger = logging.getLogger(__name__)

TASKS = {"r2r": "R2R", "r4r": "R4R", "rxr": "RxR", "reverie": "REVERIE"}
# Copies of a split that other projects saved with token ids or with one record for each instruction, and the endings
# of RxR's own files.
VARIANT_SUFFIXES = ("_enc", "_instr", "_guide", "_public")


@dataclass(frozen=True)
class Query:
    """All that an agent or a ranker is told at evaluation: no goal, no true path and no target object."""

    instr_id: str
    scan: str
    start: str
    heading: float
    instruction: str


@dataclass(frozen=True)
class VLNEpisode:
    instr_id: str
    scan: str
    heading: float
    instruction: str
    path: tuple[str, ...]  # only the start, in a test split
    object_id: str | None = None
    language: str | None = None  # RxR's tag, such as en-IN

    @property
    def query(self) -> Query:
        return Query(self.instr_id, self.scan, self.path[0], self.heading, self.instruction)

    @property
    def has_goal(self) -> bool:
        return len(self.path) > 1 or self.object_id is not None


def optional_ids(episodes: Sequence[VLNEpisode]) -> set[str]:
    """Fifteen R2R paths have a fourth instruction, which the official evaluator does not ask for. R4R's have nine."""
    ids = {episode.instr_id for episode in episodes if episode.object_id is None}
    return {name for name in ids if re.fullmatch(r"[^_]*_3", name) and f"{name[:-1]}4" not in ids}


def in_languages(episodes: list[VLNEpisode], languages: Collection[str], source: object) -> list[VLNEpisode]:
    """Those with no language tag, or with one of these: `en` stands for both `en-IN` and `en-US`."""
    counts = Counter(episode.language for episode in episodes if episode.language)
    others = sorted(tag for tag in counts if tag not in languages and tag.partition("-")[0] not in languages)
    kept = [episode for episode in episodes if episode.language not in others]
    if not kept:
        raise LilymixError(f"{source} has no instruction in {', '.join(languages)}, only in {', '.join(others)}.")
    if others:
        logger.info("%s: leaving out the %d instructions in %s.", source, len(episodes) - len(kept), ", ".join(others))
    return kept


def _episodes(record: dict[str, Any], where: str) -> Iterator[VLNEpisode]:
    scan = identifier(required(record, where, "scan"), "scan", where)
    heading = finite_number(required(record, where, "heading"), "heading", where)
    path = viewpoint_sequence(required(record, where, "path"), where)
    target = record.get("objId", record.get("object_id"))
    object_id = None if target is None else identifier(target, "objId", where)
    texts = required(record, where, "instructions", "instruction")
    if isinstance(texts, str):
        texts = [texts]
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        raise LilymixError(f"{where}: instructions must be a list of texts.")
    language = None if record.get("language") is None else identifier(record["language"], "language", where)
    if record.keys() & ID_KEYS and len(texts) == 1:
        ids = [identifier(required(record, where, *ID_KEYS), "instr_id", where)]
    else:
        stem = identifier(required(record, where, "id", "path_id"), "id", where)
        if record.get("id") is None and object_id is not None:
            stem = f"{stem}_{object_id}"
        ids = [f"{stem}_{number}" for number in range(len(texts))]
    for instr_id, text in zip(ids, texts, strict=True):
        yield VLNEpisode(instr_id, scan, heading, " ".join(text.split()), path, object_id, language)


def read_annotations(path: str | Path, task: str | None = None) -> list[VLNEpisode]:
    """Read a task's published file, or its `_enc`, FGR2R or one-record-per-instruction form."""
    episodes: dict[str, VLNEpisode] = {}
    for where, record in read_records(path, "navigation annotations"):
        for episode in _episodes(record, where):
            if episodes.setdefault(episode.instr_id, episode) is not episode:
                raise LilymixError(f"{where}: instruction {episode.instr_id} appears twice. Keep one.")
    if not episodes:
        raise LilymixError(f"{path} holds paths but no instructions.")
    return _checked(list(episodes.values()), task, path)


def _checked(episodes: list[VLNEpisode], task: str | None, source: str | Path) -> list[VLNEpisode]:
    for episode in episodes:
        if task and episode.has_goal and (episode.object_id is None) == (task == "reverie"):
            has = "no objId" if episode.object_id is None else "an objId"
            raise LilymixError(f"{source}: instruction {episode.instr_id} has {has}, so it is not {TASKS[task]}.")
    return episodes


def find_splits(folder: str | Path, task: str) -> dict[str, Path]:
    """A folder's files by split: R2R_val_seen.json(.gz), or failing that R2R_val_seen_enc.json, is `val_seen`."""
    check_names([task], TASKS, "task", "--task")
    splits: dict[str, Path] = {}
    for prefix in (TASKS[task], f"FG{TASKS[task]}"):
        pattern = re.compile(rf"{prefix}_(.+)(?<!_follower)\.jsonl?(\.gz)?", re.I)
        names = {path: pattern.fullmatch(path.name) for path in Path(folder).glob("*")}
        for split, path in sorted(
            ((m[1], path) for path, m in names.items() if m), key=lambda item: (len(item[0]), item)
        ):
            for suffix in VARIANT_SUFFIXES:
                split = split.removesuffix(suffix)
            splits.setdefault(re.sub(r"\W+", "_", split), path)
    return dict(sorted(splits.items()))


def split_names(source: str | Path, task: str) -> list[str]:
    """Of a folder of published files, or of a built dataset."""
    return list(find_splits(source, task) or open_built(source, task, _file_name(task, "train")).configs["default"])


def load_split(source: str | Path, task: str, split: str) -> list[VLNEpisode]:
    """One split of a folder of published files, or of a built dataset given by its folder or Hub id."""
    if Path(source).is_file():
        raise LilymixError(f"{source} is a file. Give the folder that holds {_file_name(task, split)}.")
    if splits := find_splits(source, task):
        check_names([split], splits, "split", str(source))
        return read_annotations(splits[split], task)
    dataset = open_built(source, task, _file_name(task, split))
    check_names([split], dataset.configs["default"], "split", str(source))
    return episodes_of_rows(dataset.load("default", split).to_list(), task, source)


def episodes_of_rows(rows: Sequence[dict[str, Any]], task: str, source: str | Path) -> list[VLNEpisode]:
    """From the rows of a built dataset."""
    return _checked([VLNEpisode(**{**row, "path": tuple(row["path"])}) for row in rows], task, source)


def open_built(source: str | Path, task: str | None, looked_for: str) -> "StoredDataset":
    """The dataset that `vln annotations` made, where a folder of published files could have been."""
    from lilymix.hub.stored import open_dataset  # `datasets` takes a second to import

    if Path(source).is_dir() and not any(Path(source).rglob("*.parquet")):
        raise LilymixError(f"{source} holds neither {looked_for} nor a built dataset of annotations.")
    return open_dataset(source, task)


def _file_name(task: str, split: str) -> str:
    return f"rxr_{split}_guide.jsonl.gz" if task == "rxr" else f"{TASKS[task]}_{split}.json"
