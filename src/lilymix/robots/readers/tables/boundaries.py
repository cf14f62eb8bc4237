"""Where the episodes of a plain table begin and end."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from lilymix.robots.keys import FIRST_FLAG, LAST_FLAG
from lilymix.robots.readers.tables.base import Part, group_rows
from lilymix.robots.readers.tables.files import TableFile

# Shuffled or interleaved rows come in shorter runs than this.
_ORDERLY_RUN = 3


def marking_flags(files: Sequence[TableFile]) -> list[str]:
    """The flags that part episodes: those for starts, or else all for ends. Many writers never set some of them."""

    def is_used(key: str) -> bool:
        return all(file.has_number(key) for file in files) and any(_flags(file, [key]).any() for file in files)

    first, last = (list(filter(is_used, names.among(files[0].fields))) for names in (FIRST_FLAG, LAST_FLAG))
    return first or last


def ids_from_flags(files: Sequence[TableFile], keys: Sequence[str]) -> Iterator[np.ndarray]:
    """For each file, the episode of each row. An episode may go on in the next file."""
    marks_start = "first" in keys[0].lower() or "start" in keys[0].lower()
    earlier = 0
    for file in files:
        flags = _flags(file, keys)
        yield earlier + np.cumsum(flags) - (1 if marks_start else flags)
        earlier += int(flags.sum())


def files_are_episodes(files: Sequence[TableFile], ids: Iterable[np.ndarray], counter: str | None, named: bool) -> bool:
    """Whether nothing parts episodes but the ends of the files, as where a recorder saves each on its own.

    Args:
        ids: For each file, the episode of each row.
        counter: A column that counts an episode's steps. It must start afresh in each file.
        named: The ids come from a column. If they differ between files, they are right as they are.
    """
    seen = set()
    for own in ids if len(files) > 1 else ():
        seen.add(own[0])
        if (own != own[0]).any() or (named and len(seen) > 1):
            return False
    starts = (file.column(counter)[0].as_py() for file in files) if counter else [0]
    return len(files) > 1 and len(set(starts)) == 1


def split_reused_ids(
    parts: Sequence[Part], places: np.ndarray | None, starts: Mapping[TableFile, int]
) -> list[tuple[Part, ...]]:
    """The rows that share an id are one episode, unless it was used again, as where each session counts from zero.

    Args:
        places: The order column at the parts' rows, if there is one.
        starts: The number of rows before each file.
    """
    rows = [part.indices for part in parts]
    cuts = np.diff(np.concatenate([starts[part.file] + own for part, own in zip(parts, rows, strict=True)])) != 1
    breaks = cuts
    if places is not None:
        if places.dtype.kind in "iu" and np.array_equal(np.sort(places), places.min() + np.arange(len(places))):
            return [tuple(parts)]
        falls = places[1:] < places[:-1]
        # A clock may jitter backwards; only a return to the start is a new episode.
        breaks, cuts = cuts | falls, cuts | (falls & (places[1:] <= places[:2].max()))
    if not cuts.any() or np.median(np.bincount(np.append(0, np.cumsum(breaks)))) < _ORDERLY_RUN:
        return [tuple(parts)]
    found: dict[int, list[Part]] = {}
    numbers = np.split(np.append(0, np.cumsum(cuts)), np.cumsum([len(own) for own in rows])[:-1])
    for part, own, number in zip(parts, rows, numbers, strict=True):
        for first, run in group_rows(number):
            found.setdefault(int(number[first]), []).append(Part(part.file, range(own[first], own[first] + len(run))))
    return [tuple(recording) for recording in found.values()]


def _flags(file: TableFile, keys: Sequence[str]) -> np.ndarray:
    return np.logical_or.reduce([file.column(key).to_numpy(zero_copy_only=False).astype(bool) for key in keys])
