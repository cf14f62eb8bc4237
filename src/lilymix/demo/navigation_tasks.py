"""A demo house's navigation graph, and its R2R and REVERIE annotations, in the published forms."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.random import Generator

from lilymix.demo.floor_plans import bearing
from lilymix.demo.houses import House, Room
from lilymix.demo.rendering import EYE_HEIGHT
from lilymix.tours.events import graph
from lilymix.tours.instructions import describe_route
from lilymix.tours.templates import TemplateBank

JsonRecord = dict[str, Any]

MAX_ROOMS = 4  # seven viewpoints, as in R2R's longest paths
INSTRUCTIONS_PER_PATH = 3
_OBJECTS_PER_PATH = 2
_REVERIE_TEMPLATES = (
    "Go to the {room} and clean the {item}.",
    "Find the {item} in the {room}.",
    "Go into the {room} and check the {item}.",
    "Dust the {item} in the {room}.",
    "Head to the {room} and tell me the colour of the {item}.",
    "Walk to the {room} and touch the {item}.",
    "In the {room}, wipe down the {item}.",
    "Take a photo of the {item} in the {room}.",
)


@dataclass(frozen=True)
class Viewpoint:
    name: str
    position: tuple[float, float, float]
    rooms: tuple[int, ...]  # one in the middle of a room, two in a doorway


def scan_name(house: House) -> str:
    return f"house{house.seed:04}"


def viewpoints(house: House) -> list[Viewpoint]:
    """One for each room, in the order of `house.rooms`, then one for each doorway."""
    places: list[tuple[np.ndarray, tuple[int, ...]]] = [
        (room.standing_point(), (index,)) for index, room in enumerate(house.rooms)
    ]
    places += [(doorway.area.centre, doorway.rooms) for doorway in house.doorways]
    return [
        Viewpoint(f"{scan_name(house)}v{number:02}", (round(float(x), 3), round(float(y), 3), EYE_HEIGHT), rooms)
        for number, ((x, y), rooms) in enumerate(places)
    ]


def connectivity(points: list[Viewpoint]) -> list[JsonRecord]:
    """The records of SCAN_connectivity.json: a doorway is joined to its two rooms."""
    records = []
    for point in points:
        joined = [set(point.rooms) < set(other.rooms) or set(other.rooms) < set(point.rooms) for other in points]
        pose = np.eye(4)
        pose[:3, 3] = point.position
        records.append(
            {
                "image_id": point.name,
                "pose": pose.ravel().tolist(),
                "included": True,
                "visible": joined,
                "unobstructed": joined,
                "height": EYE_HEIGHT,
            }
        )
    return records


def r2r_record(
    house: House, points: list[Viewpoint], route: list[int], path_id: int, templates: TemplateBank, rng: Generator
) -> JsonRecord:
    """A path with instructions whose rooms, objects and turns are the true ones."""
    doorways = [house.doorway_between(a, b) for a, b in pairwise(route)]
    start = bearing(doorways[0].inward(route[1])) + rng.choice([-90, 0, 90]) + rng.uniform(-10, 10)
    path = [points[route[0]]]
    for doorway, index in zip(doorways, route[1:], strict=True):
        path += [points[len(house.rooms) + house.doorways.index(doorway)], points[index]]
    # A doorway counts as part of the room that it leads to.
    rooms = [house.rooms[route[(number + 1) // 2]] for number in range(len(path))]
    events = graph.route_on_graph([_seen_from(point, room) for point, room in zip(path, rooms, strict=True)], start)
    return {
        "distance": round(float(np.linalg.norm(np.diff([p.position for p in path], axis=0), axis=1).sum()), 2),
        "scan": scan_name(house),
        "path_id": path_id,
        "path": [point.name for point in path],
        "heading": round(float(np.radians(start % 360)), 3),
        "instructions": [describe_route(events, templates, rng).text for _ in range(INSTRUCTIONS_PER_PATH)],
    }


def _seen_from(point: Viewpoint, room: Room) -> graph.Viewpoint:
    """A room's main piece of furniture is its landmark. From within the room it spans several views."""
    item = room.items[0]
    sighting = item.name, bearing(item.bounds.mean(axis=0)[:2] - point.position[:2])
    return graph.Viewpoint(point.position, room.kind, [sighting] * (4 if len(point.rooms) == 1 else 1))


def reverie_records(
    house: House, goal: int, r2r: JsonRecord, visible: Mapping[int, str], rng: Generator
) -> Iterator[JsonRecord]:
    """REVERIE instructions along an R2R path, each naming one object of the house and no other.

    Args:
        goal: the room where the path ends.
        visible: the names of that room's objects that show at the path's end, by id.
    """
    kind = house.rooms[goal].kind
    counts = Counter(item.name for room in house.rooms if room.kind == kind for item in room.items)
    unique = [object_id for object_id, name in visible.items() if counts[name] == 1]
    for object_id in rng.permutation(unique)[:_OBJECTS_PER_PATH].tolist():
        templates = rng.choice(_REVERIE_TEMPLATES, INSTRUCTIONS_PER_PATH, replace=False).tolist()
        yield r2r | {
            "id": f"{r2r['path_id']}_{object_id}",
            "objId": object_id,
            "instructions": [template.format(room=kind, item=visible[object_id]) for template in templates],
        }
