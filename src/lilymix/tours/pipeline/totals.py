"""Count what a build found."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lilymix.tours.schema import ACTION_NAMES, TEMPLATE, UNKNOWN


@dataclass
class Totals:
    videos: int = 0
    frames: int = 0
    pairs: int = 0
    visits: int = 0
    stretches: int = 0  # those with a kept frame
    rooms: dict[str, int] = field(default_factory=Counter)  # kept frames
    drop_reasons: dict[str, int] = field(default_factory=Counter)
    actions: dict[str, int] = field(default_factory=Counter)  # room-to-room steps of the pairs
    action_sources: dict[str, int] = field(default_factory=Counter)
    instruction_sources: dict[str, int] = field(default_factory=Counter)
    rejections: dict[str, int] = field(default_factory=Counter)  # the describer's texts that were not used, by fault

    @property
    def kept(self) -> int:
        return sum(self.rooms.values())

    @classmethod
    def of_video(cls, frames: pa.Table, pairs: pa.Table, rejections: Iterable[str | None] = ()) -> "Totals":
        kept = frames.select(["room", "visit_id", "stretch_id"]).drop_null()
        return cls(
            videos=1,
            frames=len(frames),
            pairs=len(pairs),
            visits=len(kept["visit_id"].unique()),
            stretches=len(kept["stretch_id"].unique()),
            rooms=Counter(kept["room"].to_pylist()),
            drop_reasons=Counter(frames["drop_reason"].drop_null().to_pylist()),
            actions=Counter(map(action_name, pc.list_flatten(pairs["actions"]).to_pylist())),
            action_sources=Counter(pc.list_flatten(pairs["action_sources"]).to_pylist()),
            instruction_sources=Counter(pairs["instruction_source"].fill_null(TEMPLATE).to_pylist()),
            rejections=Counter(filter(None, rejections)),
        )

    def video_record(self, video_id: str, split: str) -> dict[str, Any]:
        """One video's entry in the metadata."""
        return {"video_id": video_id, "split": split, "frames": self.frames, "pairs": self.pairs}

    def add(self, other: "Totals") -> None:
        for name, value in vars(other).items():
            mine = getattr(self, name)
            setattr(self, name, mine + value if isinstance(value, int) else _by_count(Counter(mine) + Counter(value)))

    def why_no_path(self) -> str | None:
        """Why there are no pairs; None if there are some."""
        if self.pairs:
            return None
        dropped = ", ".join(f"{count} {reason}" for reason, count in _by_count(self.drop_reasons).items())
        if not self.kept:
            return f"Every frame was dropped ({dropped}). A path needs indoor footage without people."
        also = f" {self.frames - self.kept} of {self.frames} frames were dropped ({dropped})." if dropped else ""
        return f"The camera neither walks for three seconds nor reaches another room within one uncut stretch.{also}"


def action_name(action: int | None) -> str:
    return UNKNOWN if action is None else ACTION_NAMES[action]


def _by_count(counts: dict[str, int]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))
