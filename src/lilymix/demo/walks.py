"""Walk through a demo house with a camera, and write the walk as an ordinary video."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import av
import cv2
import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter1d

from lilymix.demo.floor_plans import bearing
from lilymix.demo.houses import House, entry_point
from lilymix.demo.rendering import EYE_HEIGHT, Camera, Renderer
from lilymix.demo.writers import write_h264
from lilymix.tours.motion.turns import angle_to_action, net_angle, wrap

FPS = 5
_WALKING_SPEED = 0.9  # m/s
_TURNING_SPEED = 55.0  # degrees/s
_ELEVATION = -11.0
_TICK = 0.05  # s
_VISITS = 6
_BACKING_OUT, _SIDESTEPPING = 0.6, 0.4  # how often, where there is a choice


@dataclass(frozen=True)
class GroundTruthVisit:
    room: str
    start: float  # s
    end: float
    heading: float  # the direction of travel through the door, whichever way the camera faces


@dataclass(frozen=True, eq=False)
class GroundTruthWalk:
    """The ground truth of a tour. Arrays have one row per video frame."""

    times: np.ndarray  # (T,) s
    positions: np.ndarray  # (T, 3) m
    headings: np.ndarray  # (T,) degrees from +y, right positive, unwrapped
    elevations: np.ndarray  # (T,) degrees
    rooms: tuple[str, ...]  # where the camera stands
    visits: tuple[GroundTruthVisit, ...]

    @property
    def actions(self) -> tuple[int, ...]:
        """The turn from walking into each room to walking into the next: 0 forward, 1 left, 2 right."""
        return tuple(angle_to_action(net_angle(b.heading - a.heading)) for a, b in pairwise(self.visits))


def write_tour(
    house: House, path: str | Path, seed: int = 0, fps: int = FPS, camera: Camera | None = None
) -> GroundTruthWalk:
    """Film a walk through the house as H.264, and give its ground truth."""
    walk, renderer = plan_walk(house, seed, fps), Renderer(house, camera)
    poses = zip(walk.positions, walk.headings, walk.elevations, strict=True)
    planes = (cv2.cvtColor(renderer.render(*pose), cv2.COLOR_RGB2YUV_I420) for pose in poses)
    frames = (av.VideoFrame.from_ndarray(image, format="yuv420p") for image in planes)
    write_h264(Path(path), frames, (renderer.camera.height, renderer.camera.width), fps, "superfast")
    return walk


def plan_walk(house: House, seed: int = 0, fps: int = FPS) -> GroundTruthWalk:
    """Plan a tour without drawing it.

    In each room the camera steps in and looks round, sometimes in a full circle. Like a person, it then often backs
    out of a side room, and crosses a room sideways with the furniture still in view.
    """
    rng = np.random.default_rng([house.seed, 3, seed])
    route = _route(house, rng)
    entrance = house.doorways_of(route[0])[0]
    position = entrance.point(route[0], 0.1)
    walker = _Walker(position, bearing(entrance.inward(route[0])))
    arrivals = []
    for room, following in zip(route, [*route[1:], None], strict=True):
        arrivals.append(walker.course)
        walker.walk_to(entry_point(entrance, room, house.rooms[room].area), walker.course - walker.heading)
        _look_around(walker, house, room, room in route[: len(arrivals) - 1], rng)
        if following is not None:
            came_by, entrance, here = entrance, house.doorway_between(room, following), house.rooms[room]
            for point in here.route(walker.position, entry_point(entrance, room, here.area)):
                aside = walker.angle_to(point)
                sidesteps = 45 < abs(aside) < 120 and rng.random() < _SIDESTEPPING
                walker.walk_to(point, aside if sidesteps else 0.0)
            backs_out = entrance is came_by and len(arrivals) > 1 and rng.random() < _BACKING_OUT
            walker.walk_to(entrance.point(following), 180.0 if backs_out else 0.0)
    stops = np.array(walker.stops)
    ticks = np.arange(0, stops[-1, 0], _TICK)
    times = np.arange(int(ticks[-1] * fps) + 1) / fps
    x, y, headings = (
        np.interp(times, ticks, gaussian_filter1d(np.interp(ticks, stops[:, 0], values), 0.2 / _TICK, mode="nearest"))
        for values in stops.T[1:]
    )
    # A hand-held camera sways.
    sway = np.sin(times[:, None] * rng.uniform(2, 5, 3) + rng.uniform(0, 6, 3)).T
    positions = np.column_stack([x, y, EYE_HEIGHT + 0.012 * sway[0]])
    indices = np.array([house.room_at(point[:2]) for point in positions])
    edges = [0.0, *times[1:][np.diff(indices) != 0], len(times) / fps]
    visits = tuple(
        GroundTruthVisit(house.rooms[room].kind, float(start), float(end), heading)
        for room, (start, end), heading in zip(route, pairwise(edges), arrivals, strict=True)
    )
    rooms = tuple(house.rooms[index].kind for index in indices)
    return GroundTruthWalk(times, positions, headings + 0.8 * sway[1], _ELEVATION + 0.6 * sway[2], rooms, visits)


class _Walker:
    """Records (time, x, y, heading) at the end of each move."""

    def __init__(self, position: np.ndarray, heading: float) -> None:
        self.position, self.heading, self.course = position, heading, heading
        self.stops = [(0.0, *position, heading)]

    def wait(self, seconds: float) -> None:
        self.stops.append((self.stops[-1][0] + seconds, *self.position, self.heading))

    def turn(self, degrees: float) -> None:
        self.heading += degrees
        self.wait(abs(degrees) / _TURNING_SPEED)

    def angle_to(self, point: np.ndarray) -> float:
        return float(wrap(bearing(point - self.position) - self.heading))

    def face(self, point: np.ndarray, offset: float = 0.0) -> None:
        self.turn(float(wrap(self.angle_to(point) - offset)))

    def walk_to(self, point: np.ndarray, offset: float = 0.0) -> None:
        """`offset` is the direction of travel, in degrees to the right of where the camera looks."""
        distance = float(np.linalg.norm(point - self.position))
        if distance > 1e-6:
            self.face(point, offset)
            self.position, self.course = point, self.heading + offset
            self.wait(distance / _WALKING_SPEED)


def _route(house: House, rng: Generator) -> list[int]:
    """Take one of the longest ways through the house, and step into side rooms if it is short."""
    longest = max(map(len, house.routes()))
    routes = [route for route in house.routes() if len(route) == longest]
    # Tours tend to start in the living rooms, which a floor plan lists first.
    odds = np.array([4.0 if route[0] < route[-1] else 1.0 for route in routes])
    route = routes[rng.choice(len(routes), p=odds / odds.sum())]
    for room in rng.permutation(route).tolist():
        for side in (doorway.other(room) for doorway in house.doorways_of(room)):
            if side not in route and len(route) < _VISITS:
                after = route.index(room) + 1
                route[after:after] = [side, room]
    return route


def _look_around(walker: _Walker, house: House, index: int, seen: bool, rng: Generator) -> None:
    room = house.rooms[index]
    if room.kind == "hallway":
        along = np.eye(2)[(room.area.high - room.area.low).argmax()]
        walker.face(walker.position + along * np.copysign(1, along @ (room.area.centre - walker.position)))
        walker.wait(1.5)
        return
    walker.face(room.items[0].bounds.mean(axis=0)[:2])
    walker.wait(0.6 if seen else 1.5)
    if not seen:
        towards_middle = walker.angle_to(room.area.centre)
        walker.turn(float(np.copysign(360 if rng.random() < 0.15 else rng.uniform(30, 60), towards_middle)))
        walker.wait(0.8)
