"""A stretch of a tour as a small navigation graph: the walk that was filmed, and decoys that branch off it.

A video shows only the way that was taken. The other ways out of each viewpoint borrow footage from elsewhere.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from lilymix.models.lily.observation_lily import PANORAMA_ELEVATIONS, Observation, Views
from lilymix.models.lily.processing_lily import WHOLE_IMAGE
from lilymix.tours.events.video import route_in_video
from lilymix.tours.language.route import Event, Route, Stop, Turn, Walk
from lilymix.tours.motion.outline import Leg, find_legs, main_legs, track_legs
from lilymix.tours.motion.turns import Entry, wrap
from lilymix.tours.tour import Tour, Visit

# Lengths are seconds of walking, which are about metres. The ranges are those of R2R's paths and graphs.
PATH_LENGTHS = (7.0, 14.0)
EDGE_LENGTH, EDGE_SPREAD = 1.9, 0.35  # the median, and the deviation of its logarithm
REACH = (0.5, 3.0)
NEIGHBOURS = (2, 6)
MIN_DEGREES_APART = 28.0
# The right way must not be told by its shape alone. So it wobbles, and where it ends a decoy often goes straight on.
WOBBLE = 0.35  # metres by which a viewpoint lies off the outline
ONWARD_RATE, ONWARD_DEGREES = 0.75, 18.0
TURNED_START_RATE = 0.6  # a camera starts facing its way, and an agent anywhere
NEARBY_DECOY_RATE = 0.5  # the rest come from anywhere in this video or the other
NEARBY_SECONDS = 8.0
EARLIER_VIEWS, EARLIER_ROWS = 8, 4
# CLIP finds these in any frame, or wrongly.
NO_LANDMARKS = ("wall", "floor", "ceiling", "furniture", "person")
MIN_LANDMARK_PROBABILITY = 0.2
STANDING_PACE = 0.2  # so that footage with no measured motion has a length too


@dataclass(frozen=True, eq=False)
class Footage:
    """The kept frames of a tour, and how far the walk has come at each row."""

    tour: Tour
    objects: Sequence[str]  # the names of `tour.object_probs`

    @cached_property
    def kept(self) -> np.ndarray:
        return np.concatenate([visit.frames for visit in self.tour.visits])

    @cached_property
    def progress(self) -> np.ndarray:
        track = self.tour.track
        return np.cumsum(np.maximum(track.walked, STANDING_PACE * track.seconds))

    @cached_property
    def heights(self) -> np.ndarray:
        rises = np.zeros(len(self.progress))
        rows = [row for flight in self.tour.flights for row in flight.rows]
        rises[rows] = self.tour.track.rises[rows]
        return np.cumsum(rises)

    def landmark(self, row: int) -> str | None:
        """The likeliest object in a frame. It need not be true of the house: it is true of the features."""
        probabilities = self.tour.object_probs[row]
        named = (
            self.objects[index]
            for index in np.argsort(-probabilities)
            if probabilities[index] > MIN_LANDMARK_PROBABILITY
        )
        return next((name for name in named if name not in NO_LANDMARKS), None)

    def kept_from(self, row: float) -> int:
        """The first kept row from there on, or else the last."""
        return int(self.kept[min(int(self.kept.searchsorted(row)), len(self.kept) - 1)])

    def after(self, row: int, length: float) -> int:
        return self.kept_from(self.progress.searchsorted(self.progress[row] + length))

    def facing(self, course: float, first: int, last: int) -> int:
        """Of the kept rows from `first` to `last`, an early one that looks along the course."""
        rows = self.kept[self.kept.searchsorted(first) : self.kept.searchsorted(last, side="right")]
        if not len(rows):
            return self.kept_from(first)
        off_course = np.abs(wrap(self.tour.headings[rows] - course))
        return int(rows[(off_course < off_course.min() + MIN_DEGREES_APART).argmax()])


@dataclass(eq=False)
class _Viewpoint:
    position: list[float]  # x to the right, y ahead at heading zero, z up
    footage: Footage
    view: int  # the row that shows the way here
    row: int  # where the footage has arrived
    course: float  # of the way here, in degrees
    links: list[int] = field(default_factory=list)


class TourGraph:
    """Viewpoints are named by their numbers, and those of `path` come first. Decoys are added as it is explored.

    Attributes:
        route: The events of `path`, for someone who starts facing `heading`, in radians.
    """

    def __init__(self, footage: Footage, other: Footage, rng: np.random.Generator) -> None:
        self._sources = (footage, other)
        self._rng = rng
        self._observations: dict[str, Observation] = {}
        tour = footage.tour
        visits, rows = sample_stretch(footage, rng)
        if not (legs := main_legs(track_legs(tour.track, rows))):
            # Where no motion was measured, the camera is taken to walk where it looks.
            looks = np.diff(footage.progress[rows]) * np.exp(1j * np.radians(tour.headings[rows[1:]], dtype=float))
            legs = find_legs(looks, rows.start)
        heading = rng.uniform(0, 360) if rng.random() < TURNED_START_RATE else float(tour.headings[rows[0]])
        self.heading = math.radians(heading)
        self._viewpoints = [_Viewpoint([0.0, 0.0, 0.0], footage, rows[0], rows[0], heading)]
        for leg in legs:
            self._follow(leg)
        self.path = [str(number) for number in range(len(self._viewpoints))]
        self.route = Route(tuple(map(self._with_landmark, route_in_video(tour, visits, rows, legs, heading).events)))

    def observe(self, name: str) -> Observation:
        if name not in self._observations:
            self._branch(int(name))
            self._observations[name] = self._observation(int(name))
        return self._observations[name]

    def _with_landmark(self, event: Event) -> Event:
        """A walk with what lies ahead, a turn with what was last seen before it, and a stop with what is there."""
        footage = self._sources[0]
        times = footage.tour.timestamps[[viewpoint.row for viewpoint in self._viewpoints]]
        reached = int(times.searchsorted(event.time, side="right")) - 1
        here, ahead = self._viewpoints[reached], self._viewpoints[min(reached + 1, len(times) - 1)]
        if isinstance(event, Walk):
            return replace(event, toward=footage.landmark(ahead.view))
        if isinstance(event, Turn) and reached:
            return replace(event, at=footage.landmark(here.view))
        if isinstance(event, Stop) and not event.landmark:
            return replace(event, landmark=footage.landmark(footage.kept_from(here.row)))
        return event

    def _follow(self, leg: Leg) -> None:
        footage = self._sources[0]
        corner = self._viewpoints[-1]
        length = footage.progress[leg.last] - footage.progress[leg.first]
        before = leg.first
        edges = np.cumsum([self._edge_length() for _ in range(max(1, round(abs(leg.way) / EDGE_LENGTH)))])
        for share in edges / edges[-1]:
            row = min(footage.after(leg.first, share * length), leg.last)
            rise = footage.heights[row] - footage.heights[corner.row]
            position = corner.position + np.array([share * leg.way.imag, share * leg.way.real, rise])
            position[:2] += self._rng.normal(0, WOBBLE if share < 1 else WOBBLE / 3, 2)
            view = footage.facing(leg.course, before, row)
            self._add(len(self._viewpoints) - 1, _Viewpoint(position.tolist(), footage, view, row, leg.course))
            before = row

    def _edge_length(self) -> float:
        return EDGE_LENGTH * self._rng.lognormal(0, EDGE_SPREAD)

    def _add(self, parent: int, viewpoint: _Viewpoint) -> None:
        self._viewpoints.append(viewpoint)
        self._link(parent, len(self._viewpoints) - 1)

    def _link(self, first: int, second: int) -> None:
        self._viewpoints[first].links.append(second)
        self._viewpoints[second].links.append(first)

    def _branch(self, number: int) -> None:
        """Link a viewpoint to those in reach, but never so as to shorten the path, and then give it new decoys."""
        here, rng = self._viewpoints[number], self._rng
        wanted = int(rng.integers(NEIGHBOURS[0], NEIGHBOURS[1] + 1))
        taken = [_course(here, self._viewpoints[link]) for link in here.links]

        def claim(course: float) -> bool:
            is_free = all(abs((course - other + 180) % 360 - 180) >= MIN_DEGREES_APART for other in taken)
            taken.extend([course] * is_free)
            return is_free

        for other, there in enumerate(self._viewpoints):
            is_new = other != number and other not in here.links and max(number, other) >= len(self.path)
            in_reach = REACH[0] < math.dist(here.position, there.position) < REACH[1]
            if is_new and in_reach and len(here.links) < wanted - 1 and claim(_course(here, there)):
                self._link(number, other)
        if rng.random() < ONWARD_RATE and claim(course := rng.normal(here.course, ONWARD_DEGREES)):
            ahead = here.footage.facing(here.footage.tour.headings[here.view], max(here.view, here.row - 1), here.row)
            self._add_decoy(number, course, here.footage, ahead)
        for course in rng.uniform(0, 360, 2 * wanted).tolist():
            if len(here.links) < wanted and claim(course):
                self._add_decoy(number, course, *self._borrow(here))

    def _borrow(self, here: _Viewpoint) -> tuple[Footage, int]:
        """Most ways out of a viewpoint show its own room, so the right one cannot be told by its likeness."""
        if self._rng.random() < NEARBY_DECOY_RATE:
            times = here.footage.tour.timestamps
            time = times[here.row] + self._rng.uniform(-NEARBY_SECONDS, NEARBY_SECONDS)
            return here.footage, here.footage.kept_from(times.searchsorted(time))
        footage = self._sources[self._rng.integers(2)]
        return footage, int(footage.kept[self._rng.integers(len(footage.kept))])

    def _add_decoy(self, parent: int, course: float, footage: Footage, view: int) -> None:
        length = self._edge_length()
        row = footage.after(view, length)
        angle = math.radians(course)
        step = (length * math.sin(angle), length * math.cos(angle), footage.heights[row] - footage.heights[view])
        position = [float(at + change) for at, change in zip(self._viewpoints[parent].position, step, strict=True)]
        self._add(parent, _Viewpoint(position, footage, view, row, course))

    def _observation(self, number: int) -> Observation:
        """The panorama has a view toward each neighbour, and the last frames of the way here in any direction.

        It has no frame from later on, or the way that the camera took would show as the best known.
        """
        here = self._viewpoints[number]
        around = [self._viewpoints[link] for link in here.links]
        footage, rng = here.footage, self._rng
        arrival = footage.kept.searchsorted(footage.kept_from(max(here.view, here.row - 1)))
        earlier = footage.kept[np.maximum(arrival - rng.integers(EARLIER_ROWS, size=EARLIER_VIEWS), 0)]
        toward = np.array([there.footage.tour.features[there.view] for there in around])
        features = np.concatenate([toward, footage.tour.features[earlier]])
        headings, elevations = np.zeros((2, len(features)))
        headings[: len(around)] = np.radians([_course(here, there) for there in around])
        headings[len(around) :] = rng.uniform(0, math.tau, EARLIER_VIEWS)
        elevations[len(around) :] = PANORAMA_ELEVATIONS[rng.integers(len(PANORAMA_ELEVATIONS), size=EARLIER_VIEWS)]
        panorama = Views(features, headings, elevations, np.full((len(features), 4), WHOLE_IMAGE))
        return Observation(
            tuple(map(str, [number, *here.links])),
            np.array([here.position, *(there.position for there in around)]),
            np.concatenate([features.mean(0, np.float32, keepdims=True), toward], dtype=np.float16),
            panorama,
        )


def sample_stretch(footage: Footage, rng: np.random.Generator) -> tuple[Sequence[Visit], range]:
    """The visits and the rows of a walk of about R2R's length. Like R2R's, it starts and stops anywhere in a room."""
    stretches, progress = footage.tour.stretches, footage.progress
    ends = np.array([(stretch[0].frames[0], stretch[-1].frames[-1]) for stretch in stretches])
    lengths = np.diff(progress[ends])[:, 0]
    chosen = rng.choice(len(stretches), p=lengths / lengths.sum())
    start, end = ends[chosen].tolist()
    length = min(rng.uniform(*PATH_LENGTHS), lengths[chosen])
    first = footage.after(start, rng.uniform(0, lengths[chosen] - length))
    first = first if first < end else start
    last = min(max(footage.after(first, length), first + 1), end)
    # A room shows before it is reached, and a walk cannot start in one that was only looked into.
    reached = [visit for visit in stretches[chosen] if visit.frames[0] <= start or visit.arrival.door <= last]
    entered = [visit.arrival.door <= first and visit.arrival.entry is not Entry.LOOKED for visit in reached]
    opening = max((index for index, is_entered in enumerate(entered) if is_entered), default=0)
    later = [visit for visit in reached[opening + 1 :] if visit.arrival.door > first]
    return [reached[opening], *later], range(first, last + 1)


def _course(start: _Viewpoint, end: _Viewpoint) -> float:
    return math.degrees(math.atan2(end.position[0] - start.position[0], end.position[1] - start.position[1]))
