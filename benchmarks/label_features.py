"""Stand-in features for Matterport3D's buildings, made from labels because the images need a signed agreement."""

import zlib
from pathlib import Path

import h5py
import numpy as np

from lilymix.models.lily.observation_lily import angle_between
from lilymix.textfiles import read_json, read_lines
from lilymix.vln.matterport.graphs import Graphs
from lilymix.vln.matterport.objects import BoundingBoxes
from lilymix.vln.matterport.views import VIEW_HEADINGS, VIEW_STEP, box_direction

NAME_WIDTH = 64


def write_room_views(data: Path, path: Path) -> None:
    """A view is the one-hot room label of the neighbour in its direction, or the viewpoint's own if there is none."""
    graphs = Graphs(data / "connectivity")
    labels = read_json(data / "room_labels" / "house_panos_gt.json")
    one_hot = np.eye(len(read_lines(data / "room_labels" / "region_label.txt")), dtype=np.float16)
    with h5py.File(path, "w") as file:
        file.attrs["encoder"] = "room-labels"
        for scan in graphs.files:
            graph = graphs[scan]
            rooms = np.array([labels.get(scan, {}).get(name, len(one_hot) - 1) for name in graph.viewpoints])
            for node, (name, neighbours) in enumerate(zip(graph.viewpoints, graph.neighbours, strict=True)):
                seen = np.full(len(VIEW_HEADINGS), node)
                if len(neighbours):
                    headings = [graph.direction(node, other)[0] for other in neighbours]
                    angles = np.array([angle_between(VIEW_HEADINGS, heading) for heading in headings])
                    seen = np.where(angles.min(0) <= VIEW_STEP / 2, neighbours[angles.argmin(0)], node)
                file[f"{scan}_{name}"] = one_hot[rooms[seen]]


def write_named_objects(data: Path, path: Path) -> None:
    """An object is a fixed random vector for its annotated name, with its true direction and size."""
    graphs, boxes = Graphs(data / "connectivity"), BoundingBoxes(data / "reverie_v1" / "BBox")
    vectors: dict[str, np.ndarray] = {}
    with h5py.File(path, "w") as file:
        file.attrs["encoder"] = "object-names"
        for scan in graphs.files:
            for viewpoint in graphs[scan].viewpoints:
                if not (objects := boxes.visible(scan, viewpoint)):
                    continue
                for name in {thing.name for thing in objects.values()} - vectors.keys():
                    vectors[name] = np.random.default_rng(zlib.crc32(name.encode())).normal(size=NAME_WIDTH)
                features = np.array([vectors[thing.name] for thing in objects.values()], dtype=np.float16)
                array = file.create_dataset(f"{scan}_{viewpoint}", data=features)
                largest = [thing.largest_box for thing in objects.values()]
                array.attrs["obj_ids"] = list(objects)
                array.attrs["directions"] = [box_direction(view, box) for view, box in largest]
                array.attrs["sizes"] = [box[2:] for _, box in largest]
