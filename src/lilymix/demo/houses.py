"""Seeded, furnished houses, whose true rooms and positions are known."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.random import Generator
from scipy.sparse.csgraph import shortest_path

from lilymix.demo import fittings as fit
from lilymix.demo import furniture as fur
from lilymix.demo import textures as tx
from lilymix.demo.floor_plans import Area, Doorway, draw_floor_plan
from lilymix.demo.furniture import CEILING, Item, ItemFactory, Style
from lilymix.demo.solids import transform

DOOR_CLEARANCE = 1.0  # metres of free floor in front of a doorway
_BODY_RADIUS = 0.22

# The first piece is what makes the room; the others go in wherever they fit, in this order.
_FURNITURE: dict[str, tuple[ItemFactory, ...]] = {
    "living room": (
        fur.sofa, fur.television, fur.small_sofa, fur.fireplace, fur.small_sofa, fur.armchair, fur.armchair,
        fur.plant, fur.plant, *[fur.curtained_window] * 2, *[fur.picture] * 4,
    ),
    "dining room": (
        fur.dining_set, fur.china_cabinet, *[fur.side_table] * 3, fur.china_cabinet, *[fur.spare_chair] * 6,
        fur.window, *[fur.plate_rack] * 5, *[fur.picture] * 2,
    ),
    "kitchen": (
        fit.stove, fit.kitchen_sink, fit.fridge, *[fit.counter] * 10, *[fit.short_counter] * 8,
    ),
    "bedroom": (
        fur.bed, fur.single_bed, fur.dresser, fur.single_bed, *[fur.curtained_window] * 2, *[fur.picture] * 4,
    ),
    "bathroom": (
        fit.toilet, fit.bathtub, fit.basin, fit.shower, fit.basin, fit.basin, fur.window, *[fit.towel_rail] * 4,
    ),
    "office": (
        *[fur.desk] * 5, fur.bookcase, fur.filing_cabinet, fur.bookcase, fur.filing_cabinet, fur.plant,
        *[fur.window] * 2, *[fur.picture] * 2,
    ),
    "hallway": (fur.picture, *[fur.closed_door] * 4, *[fur.picture] * 4),
}  # fmt: skip
_WOODS = ((150, 106, 68), (104, 70, 46), (184, 146, 102), (78, 56, 44), (132, 82, 52))
_FABRICS = ((140, 142, 148), (200, 188, 166), (84, 104, 132), (112, 128, 108), (150, 108, 80), (92, 92, 98))
_UNITS = (tx.WHITE, (232, 226, 208), (168, 122, 78), (120, 140, 160), (140, 92, 58))


@dataclass(frozen=True, eq=False)
class Room:
    kind: str
    area: Area
    style: Style
    items: tuple[Item, ...]

    def is_free(self, points: np.ndarray) -> np.ndarray:
        """Say for each of (..., 2) points whether a person can stand there."""
        free = self.area.contains(points, -_BODY_RADIUS)
        for footprint in self._footprints():
            free &= ~footprint.contains(points, _BODY_RADIUS)
        return free

    def route(self, start: np.ndarray, end: np.ndarray) -> list[np.ndarray]:
        """Find the corners of the shortest walk round the furniture, with its two ends; empty if there is none."""
        reach = _BODY_RADIUS + 0.12
        corners = [
            (x, y)
            for footprint in self._footprints()
            for x in (footprint.low[0] - reach, footprint.high[0] + reach)
            for y in (footprint.low[1] - reach, footprint.high[1] + reach)
        ]
        points = np.array([start, end, *corners])
        points = points[self.is_free(points) | (np.arange(len(points)) < 2)]
        steps = points[None] - points[:, None]
        clear = self.is_free(points[:, None] + np.linspace(0, 1, 24)[:, None, None, None] * steps).all(axis=0)
        # Each corner costs 0.5 m.
        distances, previous = shortest_path(
            np.where(clear, np.linalg.norm(steps, axis=-1) + 0.5, 0), indices=1, return_predecessors=True
        )
        if np.isinf(distances[0]):
            return []
        order = [0]
        while order[-1] != 1:
            order.append(previous[order[-1]])
        return list(points[order])

    def standing_point(self) -> np.ndarray:
        """The free point nearest to the middle of the room."""
        points = np.stack(np.meshgrid(*np.linspace(self.area.low, self.area.high, 25).T), axis=-1).reshape(-1, 2)
        points = points[self.is_free(points)]
        return points[np.linalg.norm(points - self.area.centre, axis=1).argmin()]

    def _footprints(self) -> list[Area]:
        return [Area(*item.bounds[:, :2]) for item in self.items if item.bounds[0, 2] < 0.3]


@dataclass(frozen=True, eq=False)
class House:
    seed: int
    rooms: tuple[Room, ...]
    doorways: tuple[Doorway, ...]

    def doorways_of(self, room: int) -> list[Doorway]:
        return [doorway for doorway in self.doorways if room in doorway.rooms]

    def doorway_between(self, a: int, b: int) -> Doorway:
        return next(doorway for doorway in self.doorways_of(a) if doorway.other(a) == b)

    def room_at(self, position: np.ndarray) -> int:
        """The room that holds a point; in a doorway, the nearer one."""
        gaps = [np.linalg.norm(position - np.clip(position, room.area.low, room.area.high)) for room in self.rooms]
        return int(np.argmin(gaps))

    def routes(self) -> list[list[int]]:
        """The rooms on the one way from each room to each room, itself included, by start and then by length."""
        routes = [[start] for start in range(len(self.rooms))]
        for route in routes:
            beyond = (doorway.other(route[-1]) for doorway in self.doorways_of(route[-1]))
            routes += [[*route, room] for room in beyond if room not in route]
        return sorted(routes, key=lambda route: route[0])


def make_house(seed: int) -> House:
    """Draw a house of four to eight rooms. Its layout, furniture and colours depend on the seed alone."""
    rng = np.random.default_rng([seed, 0])
    while True:
        kinds, areas, doorways = draw_floor_plan(rng)
        rooms = []
        for index, (kind, area) in enumerate(zip(kinds, areas, strict=True)):
            entrances = [(doorway, index) for doorway in doorways if index in doorway.rooms]
            if room := next(filter(None, (_furnish(kind, area, entrances, rng) for _ in range(6))), None):
                rooms.append(room)
            else:
                break
        else:
            return House(seed, tuple(rooms), tuple(doorways))


def entry_point(doorway: Doorway, room: int, area: Area) -> np.ndarray:
    """Where one stands after stepping into a room. It is always free."""
    return doorway.point(room, min(DOOR_CLEARANCE, (area.high - area.low)[doorway.axis] / 2))


def _furnish(kind: str, area: Area, entrances: list[tuple[Doorway, int]], rng: Generator) -> Room | None:
    """Try one arrangement; None if the main piece does not fit or the way between two doors is blocked."""
    style = Style(*(tx.pick(rng, colours) for colours in (_WOODS, _FABRICS, tx.ACCENTS, _UNITS)))
    taken = []
    for doorway, index in entrances:
        half_width = (doorway.area.high - doorway.area.low) / 2 * (1 - np.eye(2)[doorway.axis]) + 0.08
        ends = np.array([doorway.point(index), doorway.point(index, DOOR_CLEARANCE + _BODY_RADIUS)])
        taken.append(np.array([[*ends.min(axis=0) - half_width, 0], [*ends.max(axis=0) + half_width, CEILING]]))
    items: list[Item] = []
    for make in _FURNITURE[kind]:
        placed = _place(
            make(rng, style),
            area,
            np.array(taken),
            rng,
            free_standing=make is fur.dining_set,
            adjacent=kind == "kitchen",
        )
        if not placed and not items:
            return None
        items += placed
        taken += [item.bounds for item in placed]
    room = Room(kind, area, style, tuple(items))
    stops = [room.standing_point(), *(entry_point(doorway, index, area) for doorway, index in entrances)]
    return room if all(room.route(a, b) for a, b in combinations(stops, 2)) else None


def _place(
    piece: list[Item], area: Area, taken: np.ndarray, rng: Generator, free_standing: bool, adjacent: bool
) -> list[Item]:
    """Move a piece to a random free spot along a wall; give no items if there is none.

    Args:
        taken: (N, 2, 3) boxes that it must stay out of.
        adjacent: put it right next to something, as kitchen units are.
    """
    bounds = np.array([item.bounds for item in piece])
    corners = np.array([area.low, (area.high[0], area.low[1]), area.high, (area.low[0], area.high[1])])
    spots = []
    for turns in range(4):
        if free_standing:
            shifts = area.centre + rng.uniform(-0.6, 0.6, (30, 2))
        else:
            shifts = np.linspace(corners[turns], corners[(turns + 1) % 4], 200)
        boxes = np.sort(transform(bounds, turns, 0, 0), axis=1) + np.pad(shifts, ((0, 0), (0, 1)))[:, None, None]
        low, high = boxes[:, :, None, 0], boxes[:, :, None, 1]
        fits = area.contains(boxes[..., :2], 1e-6).all(axis=(1, 2))
        fits &= ~((low < taken[:, 1]) & (high > taken[:, 0])).all(axis=-1).any(axis=(1, 2))
        if adjacent:
            fits &= ~np.roll(fits, 1)
        spots += [(turns, *shift) for shift in shifts[fits]]
    if not spots:
        return []
    spot = spots[rng.integers(len(spots))]
    return [item.moved(*spot) for item in piece]
