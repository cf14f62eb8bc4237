"""Synthetic youtube-vln frames, for tests that need no video and no CLIP.

A frame's feature is the sum of a vector for its room, one for its object, one for its house and noise. Rooms follow
each other mostly in the order of ROOMS, so that a model can tell a shuffled path from a walked one.
"""

from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa

from lilymix.fingerprints import stable_seed
from lilymix.tours.pipeline.pairs import pairs_table
from lilymix.tours.schema import FRAMES_FEATURES, KIND, PAIRS_FEATURES, cast_to_features

ROOMS = ("entry way", "living room", "dining room", "kitchen", "hallway", "office", "bedroom", "bathroom")
OBJECTS = ("door", "sofa", "table", "counter", "picture", "chair", "bed", "toilet", "wall")
DETECTED = {"living room": "couch", "kitchen": "oven", "bedroom": "bed", "bathroom": "toilet"}
ENCODER = "synthetic"


def seen(name, score=0.99, direction=0.0, size=0.2):
    """An entry of `detections`."""
    return {"name": name, "score": score, "direction": direction, "size": size}


def make_frames(video_id="tour", *, feature_size=16, seed=0, rooms=None, shuffled=False):
    """One video's rows. With `shuffled`, the pictures come in random order, and rooms last about a frame."""
    rng = np.random.default_rng([seed, *video_id.encode()])
    if rooms is None:
        steps = rng.choice([1, 2], size=rng.integers(5, 9), p=[0.8, 0.2])
        rooms = [ROOMS[index % len(ROOMS)] for index in rng.integers(3) + np.cumsum(steps)]
    labels, headings, heading = [], [], 0.0
    for room in rooms:
        length = int(rng.integers(6, 12))
        turn = rng.choice([-90.0, 0.0, 90.0])
        labels += [room] * length
        headings += [heading] * (length - 2) + [heading + turn / 2, heading + turn]
        heading += turn
    if shuffled:
        labels = [labels[index] for index in rng.permutation(len(labels))]
    return frames_table(labels, headings, video_id=video_id, feature_size=feature_size, rng=rng)


def make_pan(video_id="tour"):
    """One room, filmed from one spot. It holds no path."""
    return frames_table(["kitchen"] * 8, video_id=video_id, motion=["standing"] * 8, bearing=[None] * 8)


def frames_table(rooms, headings=None, *, video_id="tour", feature_size=16, rng=None, **columns):
    """Rows at 1 fps for a list of rooms, None if dropped, walking forward. Keywords replace whole columns."""
    rng = rng or np.random.default_rng(0)
    vectors = np.random.default_rng(0).normal(size=(len(ROOMS) + len(OBJECTS), feature_size))
    house = rng.normal(size=feature_size)
    pictures = np.random.default_rng(stable_seed(rooms, house.tolist()))
    rows, visit_id, last = [], -1, None
    for index, room in enumerate(rooms):
        row = {
            "video_id": video_id,
            "timestamp": float(index),
            "heading": 0.0 if headings is None else float(headings[index]),
            "heading_source": "tracking",
            "motion": "moving",
            "bearing": 0.0,
            "stretch_id": 0,
            "picture_hashes": pictures.integers(2**64, size=5, dtype=np.uint64),
            "drop_reason": None if room else "person",
        }
        if room:
            visit_id, last = visit_id + (room != last), room
            room_id = ROOMS.index(room)
            object_id = room_id if rng.random() < 0.8 else len(OBJECTS) - 1
            feature = vectors[room_id] + 0.5 * vectors[len(ROOMS) + object_id] + 0.5 * house
            feature += 0.3 * rng.normal(size=feature_size)
            room_probs = _peaked(room_id, len(ROOMS), rng)
            row |= {
                "room": room,
                "object": OBJECTS[object_id],
                "detections": [seen(DETECTED[room])] if room in DETECTED else [],
                "visit_id": visit_id,
                "entropy": float(-(room_probs * np.log2(room_probs)).sum()),
                "features": (feature / np.linalg.norm(feature)).astype(np.float16),
                "room_probs": room_probs.astype(np.float16),
                "object_probs": _peaked(object_id, len(OBJECTS), rng).astype(np.float16),
            }
        rows.append(row | {name: values[index] for name, values in columns.items()})
    return pa.Table.from_pylist(rows, schema=FRAMES_FEATURES.arrow_schema)


def write_tours(folder, *, videos=8, test_videos=2, feature_size=16, seed=0, shuffled=False, encoder=ENCODER):
    """Store a dataset of `videos` videos, the last `test_videos` of them in the test split."""
    tables = [
        make_frames(f"house{seed}-{index:03}", feature_size=feature_size, seed=seed, shuffled=shuffled)
        for index in range(videos)
    ]
    cut = videos - test_videos
    return write_tables(folder, tables[:cut], tables[cut:], feature_size=feature_size, seed=seed, encoder=encoder)


def write_tables(folder, train, test=(), *, feature_size=16, seed=0, encoder=ENCODER):
    """Store one table of frames per video."""
    from lilymix.hub.cards import RunRecord
    from lilymix.hub.dataset_writer import DatasetWriter
    from lilymix.hub.output import OutputFolder

    with OutputFolder(folder, KIND) as output:
        writer = DatasetWriter(output)
        for split, tables in {"train": train, "test": test}.items():
            if tables:
                features = datasets.Features({name: FRAMES_FEATURES[name] for name in tables[0].column_names})
                writer.add_tables("frames", split, features, tables)
                pairs = [pairs_table(cast_to_features(table), (), seed) for table in tables]
                writer.add_tables("pairs", split, PAIRS_FEATURES, pairs)
        metadata = {
            "encoder": encoder,
            "feature_size": feature_size,
            "rooms": list(ROOMS),
            "objects": list(OBJECTS),
            "templates": [],
            "settings": {"fps": 1.0, "seed": seed},
            "videos": len(train) + len(test),
        }
        writer.commit(metadata=metadata, run=RunRecord(), default_config="pairs", fingerprint=f"synthetic-{seed}")
    return Path(folder)


def _peaked(index, size, rng):
    peak = rng.uniform(0.6, 0.99)
    probs = np.full(size, (1 - peak) / (size - 1))
    probs[index] = peak
    return probs
