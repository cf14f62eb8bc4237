"""Floor plans for the demo: rooms on a grid, joined by doorways into a tree.

x runs east and y north, in metres. A heading is atan2(dx, dy), as in R2R: 0 is north, and a right turn adds to it.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

WALL = 0.2
DOOR_HEIGHT = 2.15

# Each room in the order in which it is added: how likely a house is to have it, and what it can open off.
_ROOM_RULES = (
    ("dining room", 0.8, ("living room",)),
    ("kitchen", 1.0, ("dining room", "dining room", "living room")),
    ("hallway", 0.6, ("living room", "kitchen", "dining room")),
    ("office", 0.7, ("hallway", "living room", "kitchen", "dining room")),
    ("bedroom", 1.0, ("hallway", "hallway", "living room", "office")),
    ("bathroom", 1.0, ("bedroom", "bedroom", "hallway")),
    ("bedroom", 0.4, ("hallway", "bathroom", "office", "living room")),
)
_OPEN_PLAN = {"living room", "dining room", "kitchen"}
_LARGEST = {"bathroom": 3.9}
_HALLWAY_WIDTH = 1.6
_STEPS = ((0, 1), (1, 0), (0, -1), (-1, 0))


@dataclass(frozen=True, eq=False)
class Area:
    """A rectangle of floor."""

    low: np.ndarray  # (2,)
    high: np.ndarray  # (2,)

    @property
    def centre(self) -> np.ndarray:
        return (self.low + self.high) / 2

    def contains(self, points: np.ndarray, margin: float = 0.0) -> np.ndarray:
        return ((points >= self.low - margin) & (points <= self.high + margin)).all(axis=-1)


@dataclass(frozen=True, eq=False)
class Doorway:
    """A passage through the wall between two rooms. The first room lies at the low end of `axis`."""

    rooms: tuple[int, int]
    axis: int
    area: Area

    def other(self, room: int) -> int:
        return self.rooms[room == self.rooms[0]]

    def inward(self, room: int) -> np.ndarray:
        """The unit vector of walking into one of its rooms."""
        return np.eye(2)[self.axis] * (1 if room == self.rooms[1] else -1)

    def point(self, room: int, depth: float = 0.0) -> np.ndarray:
        """The point `depth` into one of its rooms, on the doorway's centre line."""
        half = (self.area.high - self.area.low)[self.axis] / 2
        return self.area.centre + self.inward(room) * (half + depth)


def bearing(direction: np.ndarray) -> float:
    """The heading of an (x, y) direction, in degrees."""
    return float(np.degrees(np.arctan2(direction[0], direction[1])))


def draw_floor_plan(rng: Generator) -> tuple[list[str], list[Area], list[Doorway]]:
    """Give each room's kind and floor, and the doorways."""
    kinds, cells = ["living room"], [(0, 0)]
    links: list[tuple[int, int]] = []
    for kind, chance, parents in _ROOM_RULES:
        free = [
            (room, cell)
            for room, (x, y) in enumerate(cells)
            for cell in ((x + dx, y + dy) for dx, dy in _STEPS)
            if cell not in cells
        ]
        # A room with many doors has no wall left for its furniture.
        doors = np.bincount(np.ravel(links).astype(int), minlength=len(cells))
        odds = np.array([(parents.count(kinds[room]) + 1e-3) / 6.0 ** doors[room] for room, _ in free])
        for parent, room in links:
            if kinds[room] == "hallway":  # it mostly leads straight on
                beyond = tuple(2 * np.array(cells[room]) - cells[parent])
                odds *= [(20 if cell == beyond else 0.3) if at == room else 1 for at, cell in free]
        if rng.random() < chance:
            room, cell = free[rng.choice(len(free), p=odds / odds.sum())]
            links.append((room, len(cells)))
            kinds.append(kind)
            cells.append(cell)
    grid = np.array(cells) - np.min(cells, axis=0)
    lines = [np.cumsum([0, *rng.uniform(4.6, 5.5, size + 1)]) for size in grid.max(axis=0)]
    areas = []
    for room, (kind, (column, row)) in enumerate(zip(kinds, grid, strict=True)):
        low, high = (np.array([lines[0][column + end], lines[1][row + end]]) for end in (0, 1))
        size = np.minimum(high - low - WALL, _LARGEST.get(kind, np.inf))
        if kind == "hallway":
            parent = next(a for a, b in links if b == room)
            size[int(grid[parent][0] != column)] = _HALLWAY_WIDTH
        areas.append(Area((low + high - size) / 2, (low + high + size) / 2))
    doorways = []
    for link in links:
        axis = int(grid[link[0]][0] == grid[link[1]][0])
        a, b = sorted(link, key=lambda room: grid[room][axis])
        width = rng.uniform(1.4, 1.8) if {kinds[a], kinds[b]} <= _OPEN_PLAN else 1.1
        start = max(areas[a].low[1 - axis], areas[b].low[1 - axis])
        end = min(areas[a].high[1 - axis], areas[b].high[1 - axis])
        # Doors near a corner leave a long wall free, and give a view across the room.
        slack = max((end - start - width) / 2 - 0.7, 0)
        middle = (start + end) / 2 + slack * rng.choice([-1, 1]) * rng.uniform(0.4, 1)
        low, high = np.full(2, middle - width / 2), np.full(2, middle + width / 2)
        low[axis], high[axis] = areas[a].high[axis], areas[b].low[axis]
        doorways.append(Doorway((a, b), axis, Area(low, high)))
    return kinds, areas, doorways
