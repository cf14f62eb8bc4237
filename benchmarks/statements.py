"""Check every statement of an instruction against what is known of its footage."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lilymix.hub.stored import open_dataset
from lilymix.tours.language import checking
from lilymix.tours.language.route import Look, RoomEvent, Turn
from lilymix.tours.motion.turns import wrap
from lilymix.tours.pipeline.pairs import Pair, draw_pairs
from lilymix.tours.schema import KIND, UNNAMED

SIMPLIFIED_METRES = 0.5
BIG_TURN, LEAST_TURN = 60.0, 25.0  # degrees: one that should be said, and one that may be
AROUND_FROM, SIDE_UNTIL = 110.0, 160.0  # between these, "turn around" and the side are both right
SLACK_SECONDS = 2.0
STRAIGHT_METRES = 1.0  # a straight walk strays no further from its line


@dataclass(frozen=True)
class TrueTurn:
    start: float  # seconds; it takes time to turn on the spot
    end: float
    degrees: float

    def fits(self, direction: str, time: float) -> bool:
        if not self.start - SLACK_SECONDS <= time <= self.end + SLACK_SECONDS:
            return False
        if direction == "around":
            return abs(self.degrees) > AROUND_FROM
        return LEAST_TURN <= self.degrees * (1 if direction == "right" else -1) < SIDE_UNTIL


@dataclass(frozen=True)
class TruePoses:
    times: np.ndarray  # (N,) seconds
    positions: np.ndarray  # (N, 2) metres, to the right and ahead
    headings: np.ndarray  # (N,) degrees

    def between(self, start: float, end: float) -> "TruePoses":
        kept = (self.times >= start - 1e-6) & (self.times <= end + 1e-6)
        return TruePoses(self.times[kept], self.positions[kept], self.headings[kept])

    @property
    def length(self) -> float:
        return float(np.linalg.norm(np.diff(self.positions, axis=0), axis=1).sum())

    def turns(self) -> list[TrueTurn]:
        """The opening turn, and the corners of the outline when that is simplified to within half a metre."""
        corners = cv2.approxPolyDP(self.positions.astype(np.float32), SIMPLIFIED_METRES, closed=False)[:, 0]
        found, heading, since = [], self.headings[0], 0
        for corner, following in pairwise(corners):
            there = np.linalg.norm(self.positions - corner, axis=1) < 0.05
            since += int(there[since:].argmax())
            until = since + int(np.append(there[since:], False).argmin()) - 1
            course = np.degrees(np.arctan2(*(following - corner)))
            found.append(TrueTurn(self.times[since], self.times[until], float(wrap(course - heading))))
            heading = course
        return found

    def turn_around(self, time: float, metres: float = 1.5) -> TrueTurn:
        """From the way of the last metres before a moment to the way of the next ones."""
        travelled = np.append(0, np.cumsum(np.linalg.norm(np.diff(self.positions, axis=0), axis=1)))
        now = np.interp(time, self.times, travelled)
        points = np.column_stack([np.interp([now - metres, now, now + metres], travelled, x) for x in self.positions.T])
        before, after = np.degrees(np.arctan2(*np.diff(points, axis=0).T))
        return TrueTurn(time, time, float(wrap(after - (before if now > 0.3 else self.headings[0]))))

    def is_straight(self) -> bool:
        return len(cv2.approxPolyDP(self.positions.astype(np.float32), STRAIGHT_METRES, closed=False)) <= 2


@dataclass(frozen=True)
class Truth:
    """What is known of one video. A statement that it can neither confirm nor refute is not counted."""

    rooms: dict[int, Sequence[str]]  # by second, the names that are right
    has_object: Callable[[str, str, range], bool | None]  # given its name, and the room and the seconds of a visit
    poses: TruePoses | None = None
    door_turns: dict[float, str] = field(default_factory=dict)  # where there are no poses
    flights: Sequence[tuple[float, float, str]] = ()
    edits: Sequence[float] = ()
    outdoors: Sequence[tuple[float, float]] = ()
    exact_rooms: bool = False  # whether `rooms` says where the camera stands, and not what it shows


@dataclass(frozen=True)
class Statement:
    kind: str
    words: str
    time: float
    true: bool


def stored_pairs(folder: Path) -> dict[str, list[Pair]]:
    """A dataset's pairs by video, drawn again from its frames, so that each clause comes with its event."""
    stored, pairs = open_dataset(folder, KIND), {}
    frames = pa.concat_tables(stored.load("frames", split).data.table for split in stored.configs["frames"])
    for video_id in frames["video_id"].unique().to_pylist():
        rows = frames.filter(pc.field("video_id") == video_id)
        pairs[video_id] = draw_pairs(rows, stored.metadata["templates"], stored.metadata["settings"]["seed"])
    texts = [text for split in stored.configs.get("pairs", ()) for text in stored.load("pairs", split)["instruction"]]
    assert Counter(texts) == Counter(pair.instruction for drawn in pairs.values() for pair in drawn)
    return pairs


def span(pair: Pair) -> tuple[float, float]:
    return pair.trajectory.route.events[0].time, pair.trajectory.route.events[-1].time


def statements(pair: Pair, truth: Truth) -> Iterator[Statement]:
    start, end = span(pair)
    yield Statement("path", "no edit", start, not any(start < edit <= end for edit in truth.edits))
    yield Statement("path", "indoors", start, not any(start <= last and end >= first for first, last in truth.outdoors))
    yield from _rooms(pair, truth)
    poses = truth.poses and truth.poses.between(start, end)
    turns = {second: turn for second, turn in truth.door_turns.items() if start <= second <= end and turn != "unclear"}
    events = pair.trajectory.route.events
    for clause in pair.wording.clauses:
        time = clause.event.time
        for claim in checking.find_claims(clause.text):
            if claim.kind == checking.CLIMB:
                true = any(
                    way == claim.value and first - 2 * SLACK_SECONDS <= time <= last
                    for first, last, way in truth.flights
                )
            elif claim.kind == checking.TURN and claim.value == "straight":
                until = next(event.time for event in events[events.index(clause.event) + 1 :] if event.time > time)
                true = poses and poses.between(time, until).is_straight()
            elif claim.kind == checking.TURN:
                true = _is_true_turn(claim.value, time, poses, turns)
            elif claim.kind == checking.OBJECT:
                visits = [visit for visit in pair.trajectory.visits if claim.value in (m.name for m in visit.landmarks)]
                known = [truth.has_object(claim.value, visit.room, _seconds(pair, visit.frames)) for visit in visits]
                true = None if None in known else any(known)
            else:
                continue
            if true is not None:
                yield Statement("straight" if claim.value == "straight" else claim.kind, claim.value, time, bool(true))


def turns_said(pair: Pair, wanted: Sequence[TrueTurn]) -> list[bool]:
    """For each of these turns, whether the instruction says it, after the one before."""
    said = [event for event in pair.trajectory.route.events if isinstance(event, Turn)]
    found = []
    for turn in wanted:
        index = next((index for index, event in enumerate(said) if turn.fits(event.direction, event.time)), None)
        found.append(index is not None)
        said = said if index is None else said[index + 1 :]
    return found


def _is_true_turn(direction: str, time: float, poses: TruePoses | None, door_turns: dict[float, str]) -> bool | None:
    if poses:
        return any(turn.fits(direction, time) for turn in [*poses.turns(), poses.turn_around(time)])
    near = {turn for second, turn in door_turns.items() if abs(second - time) <= 1}
    # A turn about is made to one side or the other.
    return bool(near & {direction, "around"}) if near else None


def _rooms(pair: Pair, truth: Truth) -> Iterator[Statement]:
    """A room's name must fit half of the labelled seconds that the path spends in it."""
    events = [event for event in pair.trajectory.route.events if isinstance(event, RoomEvent)]
    start, end = span(pair)
    for index, (visit, event) in enumerate(zip(pair.trajectory.visits, events, strict=True)):
        seconds = [second for second in _seconds(pair, visit.frames) if start <= second <= end]
        labelled = [truth.rooms[second] for second in seconds if second in truth.rooms]
        if not truth.exact_rooms:
            if labelled and visit.room != UNNAMED:
                yield Statement(
                    "room", visit.room, event.time, 2 * sum(visit.room in x for x in labelled) >= len(labelled)
                )
            continue
        # A room shows through its door before the camera stands in it.
        soon = range(seconds[0], seconds[-1] + int(SLACK_SECONDS) + 1)
        stands_in = [name for name, _ in groupby(truth.rooms[second][0] for second in soon if second in truth.rooms)]
        named = {each.place.room for each in events[max(index - 1, 0) : index + 2]}
        exists = visit.room in stands_in or (visit.room == UNNAMED and bool(set(stands_in) - named))
        yield Statement("room", visit.room, event.time, exists)
        if exists and isinstance(event, Look):
            inside = sum(visit.room in names for names in labelled)
            yield Statement("look", visit.room, event.time, inside <= SLACK_SECONDS)


def _seconds(pair: Pair, rows: Sequence[int]) -> range:
    return range(round(pair.tour.timestamps[rows[0]]), round(pair.tour.timestamps[rows[-1]]) + 1)
