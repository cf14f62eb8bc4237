"""The demo's houses as an R2R task with a caption of each view. Nothing is rendered, so it takes seconds."""

import json
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lilymix.demo import navigation_tasks as tasks
from lilymix.demo.houses import House, make_house
from lilymix.demo.navigation_tasks import JsonRecord, Viewpoint
from lilymix.models.lily.observation_lily import angle_between
from lilymix.tours.templates import TemplateBank
from lilymix.vln.matterport.views import VIEW_HEADINGS, VIEW_STEP


def write_captioned_houses(folder: Path, train_houses: Sequence[int], unseen_houses: Sequence[int], seed: int) -> None:
    """Write R2R/, connectivity/ and captions/ for the houses of these seeds."""
    for name in ("R2R", "connectivity", "captions"):
        (folder / name).mkdir()
    templates, path_id = TemplateBank(), 0
    for split, seeds in {"train": train_houses, "val_unseen": unseen_houses}.items():
        records = []
        for house in map(make_house, seeds):
            scan, points, rng = (
                tasks.scan_name(house),
                tasks.viewpoints(house),
                np.random.default_rng([house.seed, seed]),
            )
            (folder / "connectivity" / f"{scan}_connectivity.json").write_text(json.dumps(tasks.connectivity(points)))
            captions = {point.name: _captions(house, points, point) for point in points}
            (folder / "captions" / f"{scan}.json").write_text(json.dumps(captions))
            for route in house.routes():
                if 2 <= len(route) <= tasks.MAX_ROOMS:
                    path_id += 1
                    records.append(tasks.r2r_record(house, points, route, path_id, templates, rng))
        (folder / "R2R" / f"R2R_{split}.json").write_text(json.dumps(records, indent=1))


def _captions(house: House, points: Sequence[Viewpoint], here: Viewpoint) -> list[JsonRecord]:
    """A view shows the room beyond a doorway that it faces, or else the one that it stands in, with what lies ahead."""

    def angles(position: Sequence[float]) -> np.ndarray:
        return angle_between(VIEW_HEADINGS, math.atan2(position[0] - here.position[0], position[1] - here.position[1]))

    shown = np.array(here.rooms)[np.argmin([angles(house.rooms[room].area.centre.tolist()) for room in here.rooms], 0)]
    for door in points:
        if set(here.rooms) < set(door.rooms):
            (beyond,) = set(door.rooms) - set(here.rooms)
            shown[angles(door.position) <= VIEW_STEP / 2] = beyond
    items = {
        room: [(item.name, angles(item.bounds.mean(0).tolist())) for item in house.rooms[room].items]
        for room in set(shown.tolist())
    }
    return [
        {"caption": house.rooms[room].kind, "objects": [name for name, off in items[room] if off[view] < VIEW_STEP]}
        for view, room in enumerate(shown.tolist())
    ]
