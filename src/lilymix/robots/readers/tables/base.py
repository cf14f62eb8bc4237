"""Episodes that are rows of Parquet or Arrow files: the common part of LeRobot and plain `datasets` sources."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from lilymix.errors import LilymixError, format_list
from lilymix.robots.keys import CLOCK
from lilymix.robots.readers.base import EmptySourceError, EpisodeRef, Field, Reader, Record
from lilymix.robots.readers.columns import to_numbers
from lilymix.robots.readers.files import refuse_placeholder
from lilymix.robots.readers.frames import MissingFrames
from lilymix.robots.readers.tables import columns as arrow_columns
from lilymix.robots.readers.tables.files import TableFile

_SHUFFLED_BYTES = 500_000_000
_ESSENTIAL = re.compile(r"(actions?|(observation\.)?states?)(\..*)?", re.IGNORECASE)


Signature = frozenset[tuple[str, int]]


@dataclass(frozen=True, slots=True)
class Part:
    """The rows of one file that belong to one episode, in rising order. An episode's location is a tuple of these."""

    file: TableFile
    rows: range | np.ndarray

    @property
    def indices(self) -> np.ndarray:
        return np.arange(self.rows.start, self.rows.stop) if isinstance(self.rows, range) else self.rows


def group_rows(ids: np.ndarray) -> Iterator[tuple[int, range | np.ndarray]]:
    """The rows of each distinct id, in order of first appearance, as (first row, rows)."""
    order = np.argsort(ids, kind="stable")
    groups = np.split(order, np.flatnonzero(ids[order][1:] != ids[order][:-1]) + 1)
    for rows in sorted(groups, key=lambda rows: rows[0]):
        contiguous = rows[-1] - rows[0] + 1 == len(rows)
        yield int(rows[0]), range(rows[0], rows[-1] + 1) if contiguous else rows


class ArrowReader(Reader):
    order_key: str | None = None
    """The column that puts an episode's rows in order."""

    def open_each(self, paths: Iterable[Path], open_file: Callable[[Path], TableFile]) -> list[TableFile]:
        """The files that open. What is wrong with the others is noted."""
        files = []
        for path in paths:
            with self.faults.gather():
                refuse_placeholder(path)
                files.append(open_file(path))
        if not any(files):
            self.faults.raise_all()
        return files

    def use_common_schema(self, files: Sequence[TableFile], declared: Mapping[str, int]) -> list[TableFile]:
        """Take the fields from the files' common schema, and return the files that have it."""
        self.files += [file.path for file in files]
        if empty := [file for file in files if not len(file)]:
            self.findings.append(f"Skipped files with no rows: {format_list(map(self.relative, empty))}.")
        files = [file for file in files if len(file)]
        if not files:
            names = format_list(map(self.relative, empty)) or "none found"
            raise EmptySourceError(f"{self.root} has no steps: its data files are missing or empty ({names}).")
        usual = _usual_signature(files, declared)
        kept = [file for file in files if _signature(file) >= usual]
        if strays := [file for file in files if not _signature(file) >= usual]:
            self.findings.append(f"Skipped files of another schema: {format_list(map(self.relative, strays), 20)}.")
        for file in kept:
            for key, field in file.fields.items():
                # Emptied image bytes look like text.
                known = self.fields.get(key, Field("other")).kind
                if known == "other" or (field.kind, known) == ("image", "text"):
                    self.fields[key] = field
        for key, field in self.fields.items():
            others = (file.fields.get(key) for file in kept)
            shared = all(other and (other.kind, other.width) == (field.kind, field.width) for other in others)
            self.fields[key] = replace(field, shared=shared)
        return kept

    def places(self, part: Part, known: dict[TableFile, np.ndarray]) -> np.ndarray:
        """The order column at a part's rows. `known` keeps the columns that were read."""
        assert self.order_key is not None
        if part.file not in known:
            known[part.file] = part.file.column(self.order_key).to_numpy(zero_copy_only=False)
        return known[part.file][part.indices]

    def relative(self, file: TableFile) -> str:
        return file.path.relative_to(self.root).as_posix()

    def read(self, episodes: Iterable[EpisodeRef], keys: Sequence[str]) -> Iterator[Record]:
        wanted = [*keys, self.order_key] if self.order_key else list(keys)
        blocks: dict[tuple[TableFile, int], dict[str, pa.Array]] = {}
        for episode in episodes:
            pieces = []
            for part in episode.location:
                for block, rows in _by_block(part):
                    if (part.file, block) not in blocks:
                        # Rows in order never return to a block. Shuffled rows do so for every episode.
                        held = sum(column.nbytes for columns in blocks.values() for column in columns.values())
                        if isinstance(part.rows, range) or held > _SHUFFLED_BYTES:
                            blocks.clear()
                        blocks[part.file, block] = part.file.read_block(block, wanted)
                    pieces.append({key: _rows_of(column, rows) for key, column in blocks[part.file, block].items()})
            yield self._record(episode, keys, _join(pieces))

    def _record(self, episode: EpisodeRef, keys: Sequence[str], columns: dict[str, pa.Array]) -> Record:
        where = self.where(episode)
        if self.order_key in columns:
            place = to_numbers(columns[self.order_key], where)[:, 0]
            if (place[1:] < place[:-1]).any():
                if self.order_key not in CLOCK and len(np.unique(place)) < len(place):
                    raise LilymixError(
                        f"{where}: {self.order_key!r} goes back and repeats its values, so two recordings seem to "
                        "share this episode's number. Give each its own."
                    )
                order = np.argsort(place, kind="stable")
                columns = {key: column.take(order) for key, column in columns.items()}
        record = Record(episode.steps or 0)
        for key in keys:
            field: Field = episode.location[0].file.fields.get(key, self.fields[key])
            if key not in columns or field.kind != self.fields[key].kind:
                if self.fields[key].kind == "image":
                    record.frames[key] = MissingFrames(f"{where}: the camera {key!r}", record.steps)
            elif field.kind == "image":
                record.frames[key] = arrow_columns.frames(columns[key], field, self.root, f"{where}: {key!r}")
            else:
                record.columns[key] = columns[key]
        return record


def _usual_signature(files: Sequence[TableFile], declared: Mapping[str, int]) -> Signature:
    """The most files, the most rows and the `declared` widths each have a vote, since any of them may mislead."""
    counts, rows = Counter[Signature](), Counter[Signature]()
    for file in files:
        counts[_signature(file)] += 1
        rows[_signature(file)] += len(file)
    candidates = [known for known in counts if any(_ESSENTIAL.fullmatch(key) for key, _ in known)] or list(counts)
    scores = {known: (len(known & declared.items()), counts[known], rows[known]) for known in candidates}
    best = np.max(list(scores.values()), axis=0)
    return max(candidates, key=lambda known: ((best == scores[known]).sum(), scores[known]))


def _signature(file: TableFile) -> Signature:
    """Actions and states with their widths or, where neither has a usual name, all the vectors."""
    vectors = {key: field.width for key, field in file.fields.items() if field.kind == "number"}
    essential = {key: width for key, width in vectors.items() if _ESSENTIAL.fullmatch(key)}
    # Beside a whole state, `observation.state.force` is an extra that an episode may lack.
    extras = tuple(f"{key}." for key in essential)
    essential = {key: width for key, width in essential.items() if not key.startswith(extras)}
    return frozenset((essential or {key: width for key, width in vectors.items() if width > 1}).items())


def _by_block(part: Part) -> Iterator[tuple[int, range | np.ndarray]]:
    """The part's rows in each block that has some, counted from the block's first."""
    bounds, rows = part.file.bounds, part.rows
    first, last = (bounds.searchsorted((rows[0], rows[-1]), "right") - 1).tolist()
    for block in range(first, last + 1):
        start, stop = bounds[block : block + 2].tolist()
        if isinstance(rows, range):
            yield block, range(max(rows.start, start) - start, min(rows.stop, stop) - start)
        elif len(inside := rows[(rows >= start) & (rows < stop)]):
            yield block, inside - start


def _rows_of(column: pa.Array, rows: range | np.ndarray) -> pa.Array:
    """A copy, since a slice would keep its whole block in memory."""
    return pa.concat_arrays([column.slice(rows.start, len(rows))]) if isinstance(rows, range) else column.take(rows)


def _join(pieces: list[dict[str, pa.Array]]) -> dict[str, pa.Array]:
    if len(pieces) == 1:
        return pieces[0]
    shared = [key for key in pieces[0] if all(key in piece for piece in pieces)]
    tables = [pa.table({key: piece[key] for key in shared}) for piece in pieces]
    joined = pa.concat_tables(tables, promote_options="permissive")
    return {key: joined[key].combine_chunks() for key in shared}
