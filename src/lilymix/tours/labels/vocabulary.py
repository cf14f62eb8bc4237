"""The room and object names that frames are labelled with."""

import re
from dataclasses import dataclass

from lilymix.errors import LilymixError
from lilymix.textfiles import StrPath, read_lines

MAX_LABELS = 2000
MAX_LABEL_LENGTH = 60
_COMMENT = re.compile(r"^#|\s#(?!\d)")


@dataclass(frozen=True)
class Vocabulary:
    """Labels in the order of their probabilities. Labels with equal `kinds` are names for the same thing."""

    labels: tuple[str, ...]
    kinds: tuple[int, ...]

    @classmethod
    def from_lines(cls, lines: list[str], where: str = "The vocabulary") -> "Vocabulary":
        """One kind a line; commas separate its synonyms, and # starts a comment, though not in "room #2"."""
        kinds: dict[str, int] = {}
        for kind, line in enumerate(filter(None, (_COMMENT.split(line.strip())[0] for line in lines))):
            for label in filter(None, (" ".join(name.split()) for name in line.split(","))):
                if len(label) > MAX_LABEL_LENGTH:
                    raise LilymixError(
                        f"{where} has a label of over {MAX_LABEL_LENGTH} characters, {label[:30]!r}... "
                        "Write one short name a line."
                    )
                if label in kinds:
                    raise LilymixError(f"{where} lists {label!r} twice. Remove one.")
                kinds[label] = kind
        if len(set(kinds.values())) < 2:
            raise LilymixError(f"{where} needs at least two lines, one label a line; commas separate synonyms.")
        if len(kinds) > MAX_LABELS:
            raise LilymixError(f"{where} has {len(kinds)} labels, over the limit of {MAX_LABELS}. Shorten it.")
        return cls(tuple(kinds), tuple(kinds.values()))

    @classmethod
    def from_file(cls, path: StrPath) -> "Vocabulary":
        return cls.from_lines(read_lines(path), str(path))


# The rooms that R2R's instructions name most, each with what the encoder is asked. A bare "laundry room" or "closet"
# would claim every white wall and door.
ROOM_DESCRIPTIONS = {
    "hallway": ["a hallway", "a narrow corridor with doors", "an entrance hall"],
    "bedroom": ["a bedroom", "a bedroom with a bed"],
    "bathroom": ["a bathroom", "a bathroom with a toilet, a sink and a shower"],
    "kitchen": ["a kitchen", "a kitchen with a stove and cabinets"],
    "living room": ["a living room", "a living room with a sofa", "a family room"],
    "dining room": ["a dining room", "a dining room with a table and chairs"],
    "office": ["a home office", "an office with a desk"],
    "stairs": ["a staircase", "a flight of stairs"],
    "closet": ["a walk-in closet with clothes on hangers", "a closet with shelves and hanging rods"],
    "laundry room": ["a washing machine and a dryer", "a laundry room with a washing machine"],
    "garage": ["a garage with a car", "the inside of a garage with a concrete floor"],
    "gym": ["a home gym with exercise machines"],
}
ROOMS = Vocabulary.from_lines(list(ROOM_DESCRIPTIONS))
RARE_ROOMS = ("closet", "laundry room", "garage", "gym")
STAIRS = ("stairs", "staircase", "stairway")
CORRIDORS = ("hallway", "hall", "corridor", "aisle")
# These have walls and a door in any house, where a kitchen may open into a dining room.
ENCLOSED = ("bedroom", "bathroom", "closet", "laundry room", "garage")

# The labels of Lin et al. Three of their rooms are one kind here: the camera does not walk from one to another.
PAPER_ROOMS = Vocabulary.from_lines(
    [
        "office", "lounge, family room, living room", "entry way", "dining room", "stairs", "kitchen", "porch",
        "bathroom", "bedroom", "hallway",
    ]
)  # fmt: skip
OBJECTS = Vocabulary.from_lines(
    [
        "wall", "floor", "chair", "door", "table", "picture", "cabinet", "cushion", "window", "sofa", "bed", "curtain",
        "chest of drawers", "plant", "sink", "stairs", "ceiling", "toilet", "stool", "towel", "mirror", "tv monitor",
        "shower", "column", "bathtub", "counter", "fireplace", "lighting", "beam", "railing", "shelving", "blinds",
        "gym equipment", "seating", "board panel", "furniture", "appliances", "clothes", "person",
    ]
)  # fmt: skip
