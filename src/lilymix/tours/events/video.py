"""The events of a path through a video, from the measured motion and the labels."""

from collections.abc import Iterator, Sequence

import numpy as np

from lilymix.tours.events.legs import leg_events
from lilymix.tours.labels.landmarks import DECOR, NEAR_SIZE, Landmark
from lilymix.tours.language.route import SIDES, Enter, Event, Look, Pass, Place, Route, Stairs, Start, Stop
from lilymix.tours.motion.outline import Leg
from lilymix.tours.motion.turns import ABOUT_TURN_DEGREES, CameraTrack, Entry, wrap
from lilymix.tours.tour import Tour, Visit

_PASSING_DEGREES = 20.0
_ASIDE_DEGREES = 30.0
_ONWARD = 1.0  # seconds of walking after its last sighting, for a landmark to have been passed


def route_in_video(
    tour: Tour, visits: Sequence[Visit], rows: range, legs: Sequence[Leg], heading: float | None = None
) -> Route:
    """What may be said of consecutive visits, from the first of `rows` to the last. `legs` are their outline.

    `heading` is where the listener faces at the start; by default where the camera does.
    """
    times = tour.timestamps
    places: list[Event] = [Start(float(times[rows[0]]), _place(visits[0]))]
    places += [_arrival(tour.track, visit, rows, legs) for visit in visits[1:]]
    for flight in tour.flights:
        if steps := [row for row in flight.rows if row in rows[1:]]:
            places.append(Stairs(float(times[steps[0] - 1]), flight.direction))
    landmarks = [mark for visit in visits if visit.arrival.entry is not Entry.LOOKED for mark in visit.landmarks[:2]]
    stop = _stop(visits[-1], rows[-1], float(times[rows[-1]]))
    doors = [event.time for event in places[1:]]
    walks = leg_events(legs, float(tour.headings[rows[0]]) if heading is None else heading, times, doors)
    passes = (event for event in _passes(tour.track, landmarks, legs) if event.landmark not in {stop.landmark, *DECOR})
    return Route.in_order([*places, *walks, *passes, stop])


def _place(visit: Visit) -> Place:
    return Place(visit.room, visit.landmarks)


def _arrival(track: CameraTrack, visit: Visit, rows: range, legs: Sequence[Leg]) -> Event:
    time = float(track.timestamps[min(visit.arrival.door, rows[-1])])
    if visit.arrival.entry is not Entry.LOOKED:
        return Enter(time, _place(visit), sure=visit.arrival.entry is not Entry.UNKNOWN)
    # The side is that of someone who has followed the instruction so far.
    walked = [leg for leg in legs if track.timestamps[leg.first] <= time]
    since, facing = (walked[-1].first, walked[-1].course) if walked else (rows[0], track.headings[rows[0]])
    angle = float(wrap(track.headings[visit.key] - facing))
    is_aside = _ASIDE_DEGREES < abs(angle) < ABOUT_TURN_DEGREES and track.is_measured(since, visit.key)
    return Look(time, _place(visit), SIDES[angle > 0] if is_aside else None)


def _stop(visit: Visit, row: int, time: float) -> Stop:
    """By the landmark that fills most of the last frame, but by decor only where nothing else is near."""
    shown = [(seen.size, mark.name) for mark in visit.landmarks for seen in mark.sightings if seen.row == row]
    if not shown:
        return Stop(time)
    size, name = max(shown, key=lambda seen: (seen[0] >= NEAR_SIZE and seen[1] not in DECOR, seen))
    return Stop(time, name, near=size >= NEAR_SIZE and visit.arrival.entry is not Entry.LOOKED)


def _passes(track: CameraTrack, landmarks: Sequence[Landmark], legs: Sequence[Leg]) -> Iterator[Pass]:
    """A landmark is passed if it keeps to one side of a leg and drifts out of view, and the leg goes on."""
    for landmark in landmarks:
        last = landmark.sightings[-1].row
        for leg in legs:
            seen = [sighting for sighting in landmark.sightings if leg.first <= sighting.row < leg.last]
            if len(seen) < 2 or seen[-1].row != last or track.walked[last + 1 : leg.last + 1].sum() < _ONWARD:
                continue
            angles = wrap(np.array([sighting.heading for sighting in seen]) - leg.course)
            one_side = (angles * np.sign(angles[-1]) > 0).all()
            looks_ahead = abs(wrap(track.headings[last + 1] - leg.course)) < 2 * _ASIDE_DEGREES
            if one_side and looks_ahead and abs(angles[-1]) >= max(_PASSING_DEGREES, abs(angles[0])):
                yield Pass(float(track.timestamps[last]), landmark.name, SIDES[int(angles[-1] > 0)])
