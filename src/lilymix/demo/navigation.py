"""Export the demo's houses as R2R and REVERIE tasks, so that fine-tuning runs with no licensed data."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import h5py
import numpy as np
from scipy.ndimage import find_objects
from tqdm.auto import tqdm

from lilymix.demo import navigation_tasks as tasks
from lilymix.demo.houses import House, make_house
from lilymix.demo.navigation_tasks import JsonRecord, Viewpoint
from lilymix.demo.rendering import Camera, Renderer
from lilymix.errors import LilymixError
from lilymix.fingerprints import digest
from lilymix.hub.output import OutputFolder
from lilymix.tours.encoder import DEFAULT_ENCODER, ImageEncoder
from lilymix.tours.templates import TemplateBank
from lilymix.vln.matterport.views import FOCAL_LENGTH, VIEW_ELEVATIONS, VIEW_HEADINGS, VIEW_HEIGHT, VIEW_WIDTH

TASKS = ("r2r", "reverie")
SPLITS = ("train", "val_seen", "val_unseen")
FORMAT_VERSION = 1

_SCALE = 2  # views are drawn at half of Matterport's size, which is still more than CLIP takes in
_CAMERA = Camera(
    VIEW_WIDTH // _SCALE, VIEW_HEIGHT // _SCALE, math.degrees(2 * math.atan(VIEW_WIDTH / 2 / FOCAL_LENGTH))
)
_VIEWS = list(zip(np.degrees(VIEW_HEADINGS), np.degrees(VIEW_ELEVATIONS), strict=True))
_MAX_OBJECT_DISTANCE = 3.0  # metres within which REVERIE counts an object as visible
_MIN_OBJECT_PIXELS = 100
_VAL_SEEN_SHARE = 0.15


@dataclass
class NavigationFiles:
    """Where the exported files are."""

    folder: Path

    def __post_init__(self) -> None:
        self.connectivity = self.folder / "connectivity"
        self.bboxes = self.folder / "BBoxes.json"
        self.view_features = self.folder / "views.hdf5"
        self.object_features = self.folder / "objects.hdf5"

    def annotations(self, task: str, split: str) -> Path:
        return self.folder / f"{task.upper()}_{split}.json"


@dataclass(frozen=True)
class _Detection:
    view: int
    box: tuple[int, int, int, int]  # left, top, width, height, in rendered pixels
    pixels: int


def export_navigation(
    output_dir: str | Path,
    train_houses: Sequence[int] = range(100, 104),
    unseen_houses: Sequence[int] = range(104, 106),
    encoder: str | ImageEncoder = DEFAULT_ENCODER,
    level_views_only: bool = False,
    seed: int = 0,
) -> NavigationFiles:
    """Write simulated houses as R2R and REVERIE tasks, with their features. A rerun reuses them.

    ```python
    from lilymix import export_navigation

    print(export_navigation("houses", train_houses=[0], unseen_houses=[1], level_views_only=True).view_features)
    ```

    Args:
        train_houses: seeds of the houses whose paths make `train` and `val_seen`.
        unseen_houses: seeds of those that make `val_unseen`.
        level_views_only: embed only the 12 level views of a viewpoint, and store them for the 24 tilted ones too.
            It takes about a third of the time.
    """
    seeds = [*train_houses, *unseen_houses]
    if not train_houses or not unseen_houses or len(set(seeds)) < len(seeds):
        raise LilymixError("Give at least one training house and one unseen house, and no house twice.")
    encoder = ImageEncoder(encoder) if isinstance(encoder, str) else encoder
    inputs = (list(train_houses), list(unseen_houses), encoder.name, encoder.revision, level_views_only, seed)
    fingerprint = digest(FORMAT_VERSION, *inputs)
    final = NavigationFiles(Path(output_dir))
    names = [final.annotations(task, split).name for task in TASKS for split in SPLITS]
    names += [final.bboxes.name, final.view_features.name, final.object_features.name]
    with OutputFolder(output_dir, "demo-navigation", writes=names) as output:
        if not output.is_current(fingerprint):
            _write(NavigationFiles(output.stage), seeds, set(unseen_houses), encoder, level_views_only, seed)
            output.commit(fingerprint)
    return final


def _write(
    files: NavigationFiles, seeds: list[int], unseen: set[int], encoder: ImageEncoder, level_only: bool, seed: int
) -> None:
    files.connectivity.mkdir()
    templates = TemplateBank()
    records: dict[tuple[str, str], list[JsonRecord]] = {(task, split): [] for task in TASKS for split in SPLITS}
    boxes = {}
    path_id = 0
    with h5py.File(files.view_features, "w") as views, h5py.File(files.object_features, "w") as objects:
        for file in (views, objects):
            file.attrs.update(encoder=encoder.name, format_version=FORMAT_VERSION)
        views.attrs["level_views_only"] = level_only
        for house in map(make_house, tqdm(seeds, desc="Exporting houses", unit="house")):
            scan, points, renderer = tasks.scan_name(house), tasks.viewpoints(house), Renderer(house, _CAMERA)
            (files.connectivity / f"{scan}_connectivity.json").write_text(json.dumps(tasks.connectivity(points)))
            detections = {point: _detections(renderer, point) for point in points}
            item_features = _embed_items(renderer, detections, encoder)
            for point, seen in detections.items():
                key, position = f"{scan}_{point.name}", np.array(point.position)
                angles = _VIEWS[12:24] if level_only else _VIEWS
                features = encoder.embed([renderer.render(position, *angle) for angle in angles])
                views[key] = np.tile(features, (len(_VIEWS) // len(angles), 1))
                boxes[key] = {str(item): _box_record(renderer.items[item][1].name, seen[item]) for item in seen}
                if seen:
                    objects[key] = np.stack([item_features[item] for item in seen])
                    objects[key].attrs.update(_object_attributes(renderer, position, seen))
            rng = np.random.default_rng([house.seed, 4, seed])
            for route, split in _split_routes(house, house.seed in unseen, rng):
                path_id += 1
                record = tasks.r2r_record(house, points, route, path_id, templates, rng)
                goal = route[-1]
                visible = {item: renderer.items[item][1].name for item in detections[points[goal]]}
                records["r2r", split].append(record)
                records["reverie", split] += tasks.reverie_records(house, goal, record, visible, rng)
    files.bboxes.write_text(json.dumps(boxes))
    for (task, split), rows in records.items():
        files.annotations(task, split).write_text(json.dumps(rows, indent=1))


def _split_routes(house: House, unseen: bool, rng: np.random.Generator) -> list[tuple[list[int], str]]:
    routes = [route for route in house.routes() if 2 <= len(route) <= tasks.MAX_ROOMS]
    held_out = rng.permutation(len(routes)) < _VAL_SEEN_SHARE * len(routes)
    splits = ["val_unseen" if unseen else "val_seen" if held else "train" for held in held_out]
    return list(zip(routes, splits, strict=True))


def _detections(renderer: Renderer, point: Viewpoint) -> dict[int, list[_Detection]]:
    """Find the views that show each item within reach, of the rooms that the viewpoint is in."""
    position = np.array(point.position)
    near = [
        number
        for number, (room, item) in enumerate(renderer.items)
        if room in point.rooms
        and np.linalg.norm((position - np.clip(position, *item.bounds))[:2]) < _MAX_OBJECT_DISTANCE
    ]
    seen = defaultdict(list)
    for view, angle in enumerate(_VIEWS):
        labels = renderer.item_map(position, *angle) + 1
        spans = find_objects(labels, max_label=len(renderer.items))
        for item in near:
            if spans[item] and (pixels := int((labels[spans[item]] == item + 1).sum())) >= _MIN_OBJECT_PIXELS:
                rows, columns = spans[item]
                box = (columns.start, rows.start, columns.stop - columns.start, rows.stop - rows.start)
                seen[item].append(_Detection(view, box, pixels))
    return dict(sorted(seen.items()))


def _embed_items(
    renderer: Renderer, detections: dict[Viewpoint, dict[int, list[_Detection]]], encoder: ImageEncoder
) -> dict[int, np.ndarray]:
    """Embed each item once, from the view that shows most of it."""
    best: dict[int, tuple[Viewpoint, _Detection]] = {}
    for point, seen in detections.items():
        for item, detection in ((item, _largest(views)) for item, views in seen.items()):
            if item not in best or detection.pixels > best[item][1].pixels:
                best[item] = point, detection
    crops = []
    for point, detection in best.values():
        left, top, width, height = detection.box
        image = renderer.render(np.array(point.position), *_VIEWS[detection.view])
        # Square, because the encoder would cut the ends off a long object.
        crops.append(cv2.resize(image[top : top + height, left : left + width], (224, 224)))
    return dict(zip(best, encoder.embed(crops), strict=True))


def _largest(detections: list[_Detection]) -> _Detection:
    return max(detections, key=lambda detection: detection.pixels)


def _box_record(name: str, detections: list[_Detection]) -> JsonRecord:
    return {
        "name": name.replace(" ", "#"),  # as REVERIE spells a name of several words
        "visible_pos": [detection.view for detection in detections],
        "bbox2d": [[_SCALE * value for value in detection.box] for detection in detections],
    }


def _object_attributes(renderer: Renderer, position: np.ndarray, seen: dict[int, list[_Detection]]) -> JsonRecord:
    x, y, z = np.array([renderer.items[item][1].bounds.mean(axis=0) - position for item in seen]).T
    return {
        "obj_ids": [str(item) for item in seen],
        "directions": np.column_stack([np.arctan2(x, y) % (2 * np.pi), np.arctan2(z, np.hypot(x, y))]),
        "sizes": np.array([_largest(views).box[2:] for views in seen.values()]) * _SCALE,
    }
