"""The objects that an instruction may name: those that the detector is sure of in several frames of a visit."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lilymix.tours.motion.turns import CameraTrack

MIN_SCORE = 0.9
MIN_FRAMES, MIN_SECONDS = 2, 1.0  # from the first sighting to the last
NEAR_SIZE = 0.08  # of the frame

_LOUNGES = ("living room", "lounge", "family room")
# By COCO class: the word for it, and the rooms that it can be in. In any other room it is a false detection, such as a
# white door taken for a refrigerator, or stands in the next room and shows through a door.
LANDMARKS: dict[str, tuple[str, tuple[str, ...] | None]] = {
    "bed": ("bed", ("bedroom",)),
    "toilet": ("toilet", ("bathroom",)),
    "sink": ("sink", ("bathroom", "kitchen", "laundry room")),
    "oven": ("oven", ("kitchen",)),
    "microwave": ("microwave", ("kitchen",)),
    "refrigerator": ("refrigerator", ("kitchen",)),
    "couch": ("couch", _LOUNGES),
    "tv": ("television", (*_LOUNGES, "bedroom")),
    "dining table": ("table", ("dining room", "kitchen")),
    "chair": ("chair", (*_LOUNGES, "dining room", "kitchen", "office", "bedroom")),
    "car": ("car", ("garage",)),
    "bicycle": ("bicycle", ("garage",)),
    "potted plant": ("plant", None),
    "vase": ("vase", None),
    "clock": ("clock", None),
}
# These stand in any room, and often in several, so they say little about the way.
DECOR = frozenset(word for word, rooms in LANDMARKS.values() if rooms is None)
# By room, the classes of which one at least is usually found in it.
FURNISHED_ROOMS = {
    "bedroom": {"bed"},
    "bathroom": {"toilet", "sink"},
    "kitchen": {"oven", "microwave", "refrigerator", "sink"},
    "living room": {"couch", "tv", "chair"},
    "dining room": {"dining table", "chair"},
}
# Detectors that keep Pascal VOC's spellings.
SPELLINGS = {"sofa": "couch", "tvmonitor": "tv", "diningtable": "dining table", "pottedplant": "potted plant"}

Detections = Sequence[Mapping[str, Any]] | None  # one frame's


class Sighting(NamedTuple):
    row: int
    heading: float  # degrees, on the scale of the camera's
    size: float  # its share of the frame


@dataclass(frozen=True)
class Landmark:
    name: str
    sightings: tuple[Sighting, ...] = field(default=(), repr=False)  # in a video, in order of time


def landmark_word(coco_class: str, room: str) -> str | None:
    """What an instruction calls an object of this class; None if it is no landmark, or does not belong in the room."""
    word, rooms = LANDMARKS.get(coco_class, (None, ()))
    return word if rooms is None or room.lower() in rooms else None


def find_landmarks(
    room: str, rows: Sequence[int], detections: Sequence[Detections], track: CameraTrack
) -> tuple[Landmark, ...]:
    """A visit's landmarks, the most prominent first.

    Args:
        rows: The visit's, less those that repeat a held frame.
        detections: For every row of the video.
    """
    sightings: dict[str, list[Sighting]] = defaultdict(list)
    for row in rows:
        for found in detections[row] or ():
            if found["score"] >= MIN_SCORE and (word := landmark_word(found["name"], room)):
                sightings[word].append(Sighting(row, float(track.headings[row]) + found["direction"], found["size"]))
    landmarks = []
    for word, seen in sorted(sightings.items(), key=lambda item: -sum(sighting.size for sighting in item[1])):
        times = np.unique(track.timestamps[[sighting.row for sighting in seen]])
        if len(times) >= MIN_FRAMES and np.ptp(times) >= MIN_SECONDS - 1e-6:
            landmarks.append(Landmark(word, tuple(seen)))
    return tuple(landmarks)
