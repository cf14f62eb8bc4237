"""Fill a template with a path's rooms, objects and turns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from lilymix.tours.schema import FORWARD, LEFT, RIGHT
from lilymix.tours.templates import SLOT, TemplateBank
from lilymix.tours.trajectories import Trajectory

TURN_PHRASES: dict[int | None, tuple[str, ...]] = {
    FORWARD: ("go straight", "walk straight", "continue straight", "head straight", "go forward", "walk forward"),
    LEFT: ("turn left", "turn left", "turn left", "take a left", "make a left", "go left"),
    RIGHT: ("turn right", "turn right", "turn right", "take a right", "make a right", "go right"),
    None: ("proceed", "keep moving"),
}

# Every room has these, or they will have moved by the time that anyone follows the instruction.
NOT_LANDMARKS = frozenset({"wall", "floor", "ceiling", "person"})

# One is on these rather than in them.
_SURFACES = frozenset({"stairs", "staircase", "porch", "balcony", "landing", "patio", "terrace", "deck"})
_SURFACE_WORDS = {
    "in": "on",
    "inside": "on",
    "just inside": "on",
    "into": "onto",
    "enter": "step onto",
    "entering": "stepping onto",
    "out of": "off",
    "through": "along",
}
_ENCLOSING = re.compile(rf"\b({'|'.join(_SURFACE_WORDS)})(?= the $)", re.IGNORECASE)


class Wording(Enum):
    ROOM = "room"
    ROOM_WITH_OBJECT = "room with object"
    OBJECT = "object"


@dataclass(frozen=True)
class Place:
    room: str
    landmark: str | None


@dataclass(frozen=True)
class Instruction:
    """A template with what goes into its slots. `turns[i]` is said between `places[i]` and `places[i + 1]`."""

    template: str
    places: tuple[Place, ...]
    wordings: tuple[Wording, ...]
    turns: tuple[str, ...]

    @property
    def text(self) -> str:
        pieces = SLOT.split(self.template)
        text = ""
        for index, before in enumerate(pieces[:-1:2]):
            if index % 2:
                words = self.turns[index // 2]
            else:
                before, words = _mention(before, self.places[index // 2], self.wordings[index // 2])
            text += before
            starts_sentence = text.rstrip()[-1:] in ("", ".", "!", "?")
            text += words[:1].upper() + words[1:] if starts_sentence else words
        return text + pieces[-1]

    def shuffle_rooms(self, rng: np.random.Generator) -> "Instruction | None":
        """Say the same with the rooms in a wrong order; None if no order of them says anything else."""
        count, text = len(self.places), self.text
        rooms = [place.room for place in self.places]
        if len(set(rooms)) == 1:
            return None
        # Eight random orders are tried, then every swap of two rooms, for when most rooms are alike.
        for attempt in range(8 + count * count):
            if attempt < 8:
                order = rng.permutation(count).tolist()
            else:
                order = list(range(count))
                i, j = divmod(attempt - 8, count)
                order[i], order[j] = j, i
            if [rooms[index] for index in order] != rooms:
                shuffled = replace(self, places=tuple(self.places[index] for index in order))
                if shuffled.text != text:
                    return shuffled
        return None


def draw_instruction(
    trajectory: Trajectory, templates: TemplateBank, rng: np.random.Generator, name_every_room: bool = False
) -> Instruction:
    return describe_route(trajectory.rooms, trajectory.objects, trajectory.actions, templates, rng, name_every_room)


def describe_route(
    rooms: Sequence[str],
    objects: Sequence[str | None],
    actions: Sequence[int | None],
    templates: TemplateBank,
    rng: np.random.Generator,
    name_every_room: bool = False,
) -> Instruction:
    """Draw a wording. A place is its room, "room with the object" or, unless `name_every_room`, the object alone."""
    template = templates.draw(len(rooms), rng)
    excluded = NOT_LANDMARKS | {room.lower() for room in rooms}
    places = tuple(
        Place(room, item if item and item.lower() not in excluded else None)
        for room, item in zip(rooms, objects, strict=True)
    )
    wordings = []
    for slot in SLOT.findall(template)[::2]:
        options = [Wording.ROOM, Wording.ROOM, Wording.ROOM_WITH_OBJECT]
        if slot == "landmark" and not name_every_room:
            options.append(Wording.OBJECT)
        wordings.append(options[rng.integers(len(options))])
    return Instruction(template, places, tuple(wordings), tuple(turn_to_words(action, rng) for action in actions))


def turn_to_words(action: int | None, rng: np.random.Generator) -> str:
    """A random phrase for forward, left or right. An unknown turn gets one that names no direction."""
    return TURN_PHRASES[action][rng.integers(len(TURN_PHRASES[action]))]


def _mention(before: str, place: Place, wording: Wording) -> tuple[str, str]:
    """Give the words that lead up to a place, with a preposition that fits it, and its noun phrase."""
    if place.landmark is not None and wording is Wording.OBJECT:
        return before, place.landmark
    before = re.sub(r"\bat(?= the $)", "in", before)
    if place.room.lower() in _SURFACES:
        before = _ENCLOSING.sub(_surface_words, before)
    plain = place.landmark is None or wording is Wording.ROOM
    return before, place.room if plain else f"{place.room} with the {place.landmark}"


def _surface_words(enclosing: re.Match[str]) -> str:
    words = _SURFACE_WORDS[enclosing[0].lower()]
    return words.capitalize() if enclosing[0][0].isupper() else words
