"""The room that a viewpoint lies in and the landmarks around it, as far as the captions of its views tell them."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from lilymix.tours.events.graph import Viewpoint
from lilymix.tours.labels.landmarks import LANDMARKS
from lilymix.tours.schema import UNNAMED
from lilymix.vln.matterport.views import VIEW_HEADINGS

# For each room, the words of a caption that show it, and how many of a viewpoint's 36 views must have one.
ROOM_WORDS = {
    "hallway": ("hallway|corridor|hall", 5),
    "bedroom": ("bedroom", 4),
    "bathroom": ("bathroom", 10),
    "kitchen": ("kitchen", 8),
    "living room": ("living room", 13),
    "dining room": ("dining room", 6),
    "stairs": ("stairs|staircase|stair case|stairway|stairwell", 8),
    "office": ("office|desk", 5),
    "closet": ("closet", 4),
    "laundry room": ("laundry room|washer|washing machine", 4),
    "garage": ("garage", 6),
    "gym": ("gym|exercise", 5),
    "patio": ("patio|porch|deck|backyard", 8),
    "balcony": ("balcony", 8),
}
# Landmarks that captions name and a detector of COCO's classes does not, each with its other names.
CAPTION_LANDMARKS = {
    "bar": "bar", "bathtub": "bathtub|bath tub|tub", "bench": "bench", "cabinet": "cabinet", "counter": "counter",
    "bookshelf": "bookshelf|book shelf|bookcase", "curtain": "curtain", "desk": "desk", "dresser": "dresser",
    "fireplace": "fireplace|fire place", "flowers": "flowers", "glass door": "glass door", "lamp": "lamp",
    "mirror": "mirror", "painting": "painting|picture hanging|pictures", "piano": "piano", "pillar": "pillar|column",
    "pool table": "pool table", "pool": "pool", "railing": "railing", "rug": "rug", "shelf": "shelf|shelves",
    "shower": "shower", "sign": "sign", "statue": "statue|sculpture", "stool": "stool", "table": "table",
    "stairs": "stairs|staircase|stair case", "window": "window", "door": "door|doorway",
    **{word: f"{word}|{name}" for name, (word, _) in LANDMARKS.items() if word != "table"},
}  # fmt: skip
LOWER_VIEWS = 24  # those that look down or level. The rest show the ceiling

_ROOM_OF = {word: room for room, (words, _) in ROOM_WORDS.items() for word in words.split("|")}
_ROOM = re.compile(rf"\b(?:{'|'.join(_ROOM_OF)})\b")
_LANDMARK_OF = {name: landmark for landmark, names in CAPTION_LANDMARKS.items() for name in names.split("|")}
_LANDMARK = re.compile(rf"\b({'|'.join(sorted(_LANDMARK_OF, key=len, reverse=True))})(?:e?s)?\b")


@lru_cache(maxsize=2**16)
def rooms_in(text: str) -> tuple[str, ...]:
    named = {_ROOM_OF[word] for word in _ROOM.findall(text.lower())}
    return tuple(room for room in ROOM_WORDS if room in named)


@lru_cache(maxsize=2**16)
def landmarks_in(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_LANDMARK_OF[name] for name in _LANDMARK.findall(text.lower())))


def room_of(texts: Sequence[str]) -> str:
    """The room that most exceeds its count of views. A few views show the next room through a door."""
    counts = Counter(room for text in texts for room in rooms_in(text))
    shares = {room: count / ROOM_WORDS[room][1] for room, count in counts.items()}
    return max((room for room, share in shares.items() if share >= 1), key=shares.__getitem__, default=UNNAMED)


def captioned_viewpoint(position: Sequence[float], texts: Sequence[str]) -> Viewpoint:
    """From the texts of its 36 views."""
    sightings = [
        (landmark, math.degrees(heading))
        for text, heading in zip(texts[:LOWER_VIEWS], VIEW_HEADINGS, strict=False)
        for landmark in landmarks_in(text)
    ]
    return Viewpoint(position, room_of(texts), sightings)
