"""Walks over Matterport3D's graphs, stored as a tour dataset. They stand in for videos, and are not YouTube's.

A frame has only what a build gets from a video: the view ahead, a room label, detections, the heading and the time.
"""

import math
from collections.abc import Sequence
from itertools import groupby, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from lilymix.hub.cards import RunRecord
from lilymix.hub.dataset_writer import DatasetWriter
from lilymix.hub.output import OutputFolder
from lilymix.models.lily.observation_lily import nearest_view
from lilymix.textfiles import read_json
from lilymix.tours.encoder import entropy_bits
from lilymix.tours.labels.vocabulary import OBJECTS, ROOMS
from lilymix.tours.motion.turns import wrap
from lilymix.tours.pipeline.pairs import pairs_table
from lilymix.tours.schema import FRAMES_FEATURES, KIND, MOVING, PAIRS_FEATURES, STANDING, TRACKING, UNNAMED
from lilymix.vln.environment import Environment
from lilymix.vln.features.caption_labels import room_of, rooms_in
from lilymix.vln.features.captions import read_captions
from lilymix.vln.matterport.graphs import Graph

VIDEOS_PER_BUILDING = 7
VIEWPOINTS_PER_VIDEO = 100
PACES = (0.8, 1.3)  # metres a second. The dataset does not say which
STOP_TO_TURN_DEGREES = 45.0
TEST_BUILDINGS = 1


def wander(graph: Graph, rng: np.random.Generator) -> list[int]:
    """Shortest ways from one far goal to the next, as someone who shows a house takes."""
    walk = [graph.index[rng.choice(graph.linked_viewpoints)]]
    while len(walk) < VIEWPOINTS_PER_VIDEO:
        distances = np.nan_to_num(graph.distances[walk[-1]], posinf=0)
        walk += graph.shortest_path(walk[-1], rng.choice(len(distances), p=distances / distances.sum()))[1:]
    return walk


def film(graph: Graph, walk: Sequence[int], pace: float) -> list[tuple[int, float, float | None]]:
    """A frame a second: the nearest viewpoint, the heading, and the climb in degrees or None while standing."""
    heading = math.degrees(graph.direction(*walk[:2])[0])
    frames: list[tuple[int, float, float | None]] = [(walk[0], heading, None)]
    for start, end in pairwise(walk):
        course, climb = np.degrees(graph.direction(start, end)).tolist()
        turn = float(wrap(course - heading))
        heading += turn
        if abs(turn) > STOP_TO_TURN_DEGREES:
            frames.append((start, heading, None))
        seconds = max(1, round(graph.distances[start, end] / pace))
        frames += [(end if 2 * second > seconds else start, heading, climb) for second in range(1, seconds + 1)]
    return frames


def _probabilities(labels: Sequence[str], named: Sequence[str]) -> np.ndarray:
    weights = np.array([named.count(label) for label in labels]) + 0.02
    return weights / weights.sum()


def frames_table(env: Environment, scan: str, captions: Path, video: int) -> pa.Table:
    graph, rng = env.graphs[scan], np.random.default_rng([video, *scan.encode()])
    texts, records = read_captions(captions / f"{scan}.json", graph), read_json(captions / f"{scan}.json")
    rooms = {name: room if (room := room_of(views)) in ROOMS.labels else UNNAMED for name, views in texts.items()}
    frames = film(graph, wander(graph, rng), rng.uniform(*PACES))
    rows: list[dict] = []
    for visit, (room, stay) in enumerate(groupby(frames, key=lambda frame: rooms[graph.viewpoints[frame[0]]])):
        for node, heading, climb in stay:
            name = graph.viewpoints[node]
            views = {aside: nearest_view(math.radians(heading + aside), 0) for aside in (-30, 0, 30)}
            text = texts[name][views[0]]
            room_probs = _probabilities(ROOMS.labels, [room, room, *rooms_in(text)])
            object_probs = _probabilities(OBJECTS.labels, text.split())
            detections = [
                {"name": thing, "score": 1.0, "direction": aside, "size": 0.1}
                for aside, view in views.items()
                for thing in sorted(set(records[name][view]["objects"]))
            ]
            rows.append(
                {
                    "video_id": f"{scan}-{video}",
                    "timestamp": len(rows),
                    "room": room,
                    "object": OBJECTS.labels[object_probs.argmax()],
                    "entropy": float(entropy_bits(room_probs[None])[0]),
                    "heading": heading - frames[0][1],
                    "heading_source": TRACKING,
                    "bearing": None if climb is None else 0.0,
                    "climb": climb,
                    "motion": STANDING if climb is None else MOVING,
                    "detections": detections,
                    "features": env.views.at(scan, name).features[views[0]],
                    "room_probs": room_probs.astype(np.float16),
                    "object_probs": object_probs.astype(np.float16),
                    "visit_id": visit,
                    "stretch_id": 0,
                }
            )
    return pa.Table.from_pylist(rows, schema=FRAMES_FEATURES.arrow_schema)


def write_graph_tours(folder: Path, env: Environment, captions: Path, scans: Sequence[str]) -> Path:
    """The same walks for every seed of training. A finished dataset is reused."""
    with OutputFolder(folder, KIND) as output:
        if not output.is_current(fingerprint := " ".join(scans)):
            writer = DatasetWriter(output)
            for split, buildings in {"train": scans[TEST_BUILDINGS:], "test": scans[:TEST_BUILDINGS]}.items():
                tables = [
                    frames_table(env, s, captions, video) for s in buildings for video in range(VIDEOS_PER_BUILDING)
                ]
                writer.add_tables("frames", split, FRAMES_FEATURES, tables)
                writer.add_tables("pairs", split, PAIRS_FEATURES, (pairs_table(table, (), 0) for table in tables))
            metadata = {
                "encoder": env.views.encoder,
                "feature_size": env.views.feature_size,
                "rooms": ROOMS.labels,
                "objects": OBJECTS.labels,
                "templates": [],
                "settings": {"fps": 1.0},
                "videos": len(scans) * VIDEOS_PER_BUILDING,
            }
            writer.commit(metadata, RunRecord(), "pairs", fingerprint)
    return folder
