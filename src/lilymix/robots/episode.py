"""The one record that every step works on: read, check, decide and write."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from lilymix.robots import keys
from lilymix.robots.readers.columns import innermost, to_numbers
from lilymix.robots.readers.frames import Frames


@dataclass(frozen=True)
class Episode:
    """One demonstration, under its source's own keys. Its length is 0 if it is empty or a preset leaves it out."""

    source: str
    """The name of its source."""
    number: int
    """The source's own number for it."""
    file: str
    """Relative to the source."""
    held_out: bool
    """In the source's own validation or test split."""
    recorded_steps: int
    kept: np.ndarray = field(default_factory=lambda: np.arange(0))
    """(T,): the recorded step, and so the frame, of each row. A lower rate or a preset leaves steps out."""
    columns: dict[str, pa.Array] = field(default_factory=dict)
    """The columns that were read, with T rows each, in the types and shapes of the source."""
    cameras: dict[str, Frames] = field(default_factory=dict)
    """Nothing is decoded until it is asked for, by recorded step."""
    action: np.ndarray = field(default_factory=lambda: np.empty((0, 0), np.float32))
    """(T, A) float32: the columns that are the action, side by side."""
    state: np.ndarray = field(default_factory=lambda: np.empty((0, 0), np.float32))
    """(T, S) float32: the same for the state."""
    tasks: list[str] = field(default_factory=list)
    """One text for each row."""
    notes: dict[str, Any] = field(default_factory=dict)
    """What the source records once for the episode."""
    success: bool | None = None
    """None where the source does not say."""
    success_from: str | None = None
    """The key that says so, or the folder, as in `failure/`."""
    group: str = ""
    """The label of its domain under `--split_by`."""

    def __len__(self) -> int:
        return len(self.kept)

    def numbers(self, key: str) -> np.ndarray:
        """(T, W) a column of numbers."""
        return to_numbers(self.columns[key], f"{self.file}: {key!r}")

    def at(self, rows: np.ndarray) -> Self:
        """The episode with only these rows, which must rise."""
        if len(rows) == len(self):
            return self
        tasks = [self.tasks[row] for row in rows.tolist()]
        columns = take_rows(self.columns, rows)
        return replace(
            self, kept=self.kept[rows], columns=columns, action=self.action[rows], state=self.state[rows], tasks=tasks
        )

    def with_next_actions(self, action_keys: Sequence[str]) -> Self:
        """Each step with the action of the one after it."""
        following = np.minimum(np.arange(1, len(self) + 1), len(self) - 1)
        shifted = {key: self.columns[key].take(following) for key in action_keys}
        return replace(self, columns=self.columns | shifted, action=self.action[following])


def take_rows(columns: dict[str, pa.Array], rows: np.ndarray) -> dict[str, pa.Array]:
    """The columns at `rows`. A mark of the episode's start, end or outcome moves to the nearest row that is left."""
    taken = {}
    for key, column in columns.items():
        chosen = rows
        if key in keys.FIRST_FLAG:
            chosen = np.append(0, rows[1:])
        elif key in keys.END_MARK and pa.types.is_primitive(innermost(column.type)) and not column.null_count:
            is_set = to_numbers(column[rows[-1] :], key).any(axis=1)
            chosen = np.append(rows[:-1], rows[-1] + is_set.argmax())
        taken[key] = column.take(chosen)
    return taken
