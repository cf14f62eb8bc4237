"""A tiny R2R and REVERIE task in the published formats, which a tiny Lily learns in seconds.

Each building is a hub with four arms of two viewpoints, 4 m apart. Each arm is one kind of room, in an order that
differs between buildings, and its end holds two objects.
"""

import gzip
import itertools
import json
import math
import shutil

import h5py
import numpy as np
from PIL import Image

from lilymix.vln.environment import Environment
from lilymix.vln.features.store import open_features
from lilymix.vln.matterport.annotations import read_annotations
from lilymix.vln.matterport.graphs import Graphs
from lilymix.vln.task_data import FinetuningData
from tests.support.lily import save_tiny_lily
from tests.support.vilbert import CONFIG, save_checkpoint

ROOMS = ("kitchen", "bedroom", "office", "bathroom")
THINGS = ("lamp", "chair")
WORDS = (*ROOMS, *THINGS, "walk", "to", "the", "and", "find")
ENCODER, WIDTH = "one-hot", 16
ARMS = {"n": (0, 1), "e": (1, 0), "s": (0, -1), "w": (-1, 0)}
ORDERS = list(itertools.permutations(range(4)))
HELD_OUT = {"val_unseen": ORDERS[1:14:12], "test": ORDERS[2:3]}
# All the other orders train. With only a few, an agent learns each building by heart and fails in a new one by chance.
BUILDINGS = {"train": [o for o in ORDERS if not any(o in held for held in HELD_OUT.values())], **HELD_OUT}
POSITIONS = {"hub": (0, 0, 0)} | {f"{a}{k}": (4 * k * x, 4 * k * y, 0) for a, (x, y) in ARMS.items() for k in (1, 2)}
EDGES = [edge for arm in ARMS for edge in (("hub", f"{arm}1"), (f"{arm}1", f"{arm}2"))]


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def write_graph(folder, scan, positions=POSITIONS, edges=EDGES, excluded=()):
    records = [
        {
            "image_id": name,
            # Upright as in Matterport3D: the camera's y axis points down, and its z axis north.
            "pose": [1, 0, 0, x, 0, 0, 1, y, 0, -1, 0, z, 0, 0, 0, 1],
            "included": name not in excluded,
            "unobstructed": [(name, other) in edges or (other, name) in edges for other in positions],
        }
        for name, (x, y, z) in positions.items()
    ]
    return write_json(folder / f"{scan}_connectivity.json", records)


def _views(viewpoint, order):
    """Column r marks room r, and column 8 + k a viewpoint k steps from the hub."""
    views = np.zeros((36, WIDTH), np.float32)
    if viewpoint == "hub":
        views[np.arange(36), [order[(view % 12 + 1) // 3 % 4] for view in range(36)]] = 1
    else:
        views[:, [order[list(ARMS).index(viewpoint[0])], 8 + int(viewpoint[1])]] = 1
    return views


def write_task(folder):
    boxes, path_ids = {}, itertools.count(1)
    with h5py.File(folder / "views.hdf5", "w") as views, h5py.File(folder / "objects.hdf5", "w") as objects:
        views.attrs["encoder"] = objects.attrs["encoder"] = ENCODER
        for split, orders in BUILDINGS.items():
            r2r, reverie = [], []
            for order in orders:
                scan = "house" + "".join(map(str, order))
                write_graph(folder / "connectivity", scan)
                for viewpoint in POSITIONS:
                    views[f"{scan}_{viewpoint}"] = _views(viewpoint, order)
                for number, (arm, room) in enumerate(zip(ARMS, order, strict=True)):
                    key, ids = f"{scan}_{arm}2", [10 * number + 1, 10 * number + 2]
                    shelf = [0, 1] if room % 2 else [1, 0]
                    objects[key] = np.eye(2, 6, dtype=np.float32)[shelf]
                    objects[key].attrs.update(obj_ids=[str(ids[i]) for i in shelf], directions=[[0, 0]] * 2)
                    objects[key].attrs["sizes"] = [[64, 48]] * 2
                    boxes[key] = {i: {"name": "x", "visible_pos": [12], "bbox2d": [[0, 0, 64, 48]]} for i in ids}
                    path_id, path = next(path_ids), ["hub", f"{arm}1", f"{arm}2"][: 1 if split == "test" else 3]
                    record = {"scan": scan, "path": path, "heading": path_id % 5 * math.tau / 5}
                    r2r.append(record | {"path_id": path_id, "instructions": [f"Walk to the {ROOMS[room]}."]})
                    for object_id, thing in zip(ids, THINGS, strict=True):
                        target = {} if split == "test" else {"path_id": path_id, "objId": object_id}
                        text = f"Walk to the {ROOMS[room]} and find the {thing}."
                        reverie.append(record | target | {"id": f"{path_id}_{object_id}", "instructions": [text]})
            write_json(folder / f"R2R_{split}.json", r2r)
            write_json(folder / f"REVERIE_{split}.json", reverie)
    write_json(folder / "BBoxes.json", boxes)
    save_tiny_lily(folder / "lily", WORDS, encoder_name=ENCODER, visual_num_hidden_layers=1)
    return folder


def write_rxr(task, folder):
    """RxR's guide files. Each path first goes a step north and back, and is described in two languages."""
    for split in ("train", "val_unseen"):
        lines = []
        for record in json.loads((task / f"R2R_{split}.json").read_text()):
            (text,), path = record.pop("instructions"), record["path"]
            record |= {"path": ["hub", "n1", *path], "split": split, "timed_instruction": [{"word": "Walk"}]}
            for number, (language, words) in enumerate({"en-IN": text, "te-IN": "వంటగదికి వెళ్ళు"}.items()):
                own = {"instruction_id": 2 * record["path_id"] + number, "language": language, "instruction": words}
                lines.append(json.dumps(record | own))
        (folder / f"rxr_{split}_guide.jsonl.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
        (folder / f"rxr_{split}_follower.jsonl.gz").write_bytes(gzip.compress(b'{"demonstration_id": 1}'))
    return folder


def write_maze(folder, width=WIDTH, encoder=ENCODER):
    """One building with loops, uneven edges and random views, three objects a viewpoint, and a `val_unseen`."""
    rng = np.random.RandomState(0)
    cells = {f"v{x}{y}": np.array([x, y, 0]) for x in range(4) for y in range(4)}
    positions = {name: (4 * cell + rng.uniform(-1, 1, 3)).tolist() for name, cell in cells.items()}
    edges = [(a, b) for a, b in itertools.combinations(cells, 2) if np.abs(cells[a] - cells[b]).sum() == 1]
    write_graph(folder / "connectivity", "maze", positions, edges)
    with h5py.File(folder / "views.hdf5", "w") as views:
        views.attrs["encoder"] = encoder
        for name in cells:
            views[f"maze_{name}"] = rng.randn(36, width).astype(np.float32)
    records = [
        {"scan": "maze", "path_id": n, "path": edge, "heading": n, "instructions": [f"Walk to the {ROOMS[n % 4]}."]}
        for n, edge in enumerate(edges[::2])
    ]
    write_json(folder / "R2R_val_unseen.json", records)
    with h5py.File(folder / "objects.hdf5", "w") as objects:
        objects.attrs["encoder"] = encoder
        for name in cells:
            objects[f"maze_{name}"] = rng.randn(3, 6).astype(np.float32)
            geometry = {"directions": rng.uniform(0, 1, (3, 2)), "sizes": rng.uniform(10, 400, (3, 2))}
            objects[f"maze_{name}"].attrs.update(obj_ids=["1", "2", "3"], **geometry)
    box = {"name": "x", "visible_pos": [12], "bbox2d": [[0, 0, 64, 48]]}
    write_json(folder / "BBoxes.json", {f"maze_{name}": dict.fromkeys("123", box) for name in cells})
    write_json(folder / "REVERIE_val_unseen.json", [r | {"id": f"{r['path_id']}_1", "objId": 1} for r in records])
    return folder


def open_environment(task, objects=False):
    stores = [open_features(task / name) for name in ("views.hdf5", "objects.hdf5")[: 1 + objects]]
    return Environment(Graphs(task / "connectivity"), *stores)


def step_through(navigator, env, query):
    """Play the simulator for a `Navigator`. Gives the walk and each decision."""
    graph, walk, decisions = env.graphs[query.scan], [query.start], []
    navigator.reset(query.instruction, query.heading)
    while not decisions or not decisions[-1].stop:
        here, objects = graph.index[walk[-1]], None
        neighbours = {graph.viewpoints[node]: graph.positions[node] for node in graph.neighbours[here][::-1]}
        if env.objects is not None:
            seen = env.objects.at(query.scan, walk[-1])
            rows = zip(seen.object_ids, seen.features, seen.headings, seen.elevations, seen.boxes, strict=True)
            objects = {
                name: {"features": features, "direction": angles, "size": (box[2:] - box[:2]) * (640, 480)}
                for name, features, *angles, box in rows
            }
        views = env.views.at(query.scan, walk[-1]).features
        decisions.append(navigator.step(walk[-1], graph.positions[here], views, neighbours, objects))
        walk += decisions[-1].route
    return walk, decisions


def task_values(task, name="r2r"):
    values = {"task": name, "annotations": task, "connectivity": task / "connectivity", "features": task / "views.hdf5"}
    if name == "reverie":
        values |= {"object_features": task / "objects.hdf5", "bboxes": task / "BBoxes.json"}
    return {key: str(value) for key, value in values.items()}


def task_data(folder, **changes):
    return FinetuningData(**task_values(folder) | changes)


def task_flags(task, name="r2r"):
    return [word for key, value in task_values(task, name).items() for word in (f"--{key}", value)]


def write_example_inputs(folder, artefacts):
    """Add the files that the docstrings' examples read, beside a copy of `artefacts`."""
    houses = artefacts / "sources" / "navigation"
    shutil.copytree(houses, folder / "annotations", ignore=lambda _, names: [n for n in names if "R2R_" not in n])
    shutil.copytree(houses / "connectivity", folder / "connectivity")
    shutil.copy(houses / "views.hdf5", folder)

    write_graph(folder / "connectivity", "room", {"a": (0, 0, 0)}, [])
    (folder / "scans" / "room").mkdir(parents=True)
    Image.new("RGB", (6 * 16, 16)).save(folder / "scans" / "room" / "a_skybox_small.jpg")

    for scan in Graphs(houses / "connectivity").files:
        viewpoints = Graphs(houses / "connectivity")[scan].viewpoints
        write_json(folder / "captions" / f"{scan}.json", dict.fromkeys(viewpoints, ["a kitchen with a sink"] * 36))

    episodes = read_annotations(houses / "R2R_val_unseen.json")
    write_json(folder / "predictions.json", [{"instr_id": e.instr_id, "trajectory": e.path} for e in episodes])
    save_checkpoint(folder / "checkpoint.bin")
    write_json(folder / "bert_config.json", CONFIG)
