"""Instruction templates: their form, our own set, and the files that a user can give instead.

A template names R places and the R - 1 turns between them, strictly in turn:

    Leave the {room}, {turn} and stop by the {landmark}.

`{room}` takes a room, `{landmark}` a room or an object in it, and `{turn}` a whole command such as "turn left".
"""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np

from lilymix.errors import LilymixError
from lilymix.textfiles import read_lines
from lilymix.tours.template_mining import mine_r2r_file
from lilymix.tours.trajectories import MAX_ROOMS, MIN_ROOMS

SLOT = re.compile(r"\{(room|landmark|turn)\}")
DIRECTION_WORD = re.compile(r"\b(left|right|straight|forwards?)\b", re.IGNORECASE)
TEMPLATES_PER_LENGTH = 200
_MIN_MINED_PER_LENGTH = 50  # of one length; with fewer, all paths of that length would sound alike

_OPENINGS = (
    "Leave the {room}",
    "Exit the {room}",
    "Walk out of the {room}",
    "Head out of the {room}",
    "Start in the {room}",
    "Begin at the {landmark}",
    "Go through the {room}",
    "Cross the {room}",
    "Walk past the {landmark}",
    "Make your way through the {room}",
    "Move away from the {landmark}",
    "Set off from the {room}",
)
_STEPS = (
    "{turn} into the {room}",
    "{turn} and enter the {room}",
    "{turn} and walk into the {room}",
    "{turn} and go through the {room}",
    "{turn} and cross the {room}",
    "{turn} and pass the {landmark}",
    "{turn} and walk past the {landmark}",
    "{turn} and head for the {landmark}",
    "{turn} towards the {landmark}",
    "{turn} to reach the {room}",
    "{turn} to get to the {landmark}",
    "{turn} until you come to the {landmark}",
)
_ENDINGS = (
    "{turn} and stop in the {room}",
    "{turn} and wait in the {room}",
    "{turn} and stop just inside the {room}",
    "{turn} and finish in the {room}",
    "{turn} and stop at the {landmark}",
    "{turn} and wait by the {landmark}",
    "{turn} and stop when you reach the {landmark}",
    "{turn} into the {room} and stop",
    "{turn} into the {room} and wait there",
    "{turn}, enter the {room} and stop there",
    "{turn} to find the {landmark}, and stay there",
    "{turn}. Your goal is the {room}",
)
_CONNECTIVES = (". ", ". ", ". ", ", then ", ", then ", ". Then ", ". Next, ", ". From there, ", ". After that, ")
_LAST_CONNECTIVES = (*_CONNECTIVES, ". Finally, ")


class TemplateBank:
    """Templates by the number of rooms that they name."""

    def __init__(self, templates: Iterable[str]) -> None:
        self._by_length: dict[int, list[str]] = defaultdict(list)
        for template in fill_missing_lengths(list(templates), at_least=1):
            self._by_length[room_count(template)].append(template)

    def draw(self, rooms: int, rng: np.random.Generator) -> str:
        templates = self._by_length[rooms]
        return templates[rng.integers(len(templates))]


def room_count(template: str) -> int:
    return template.count("{turn}") + 1


def template_error(template: str) -> str | None:
    """Say why a template could give a false or broken instruction, if it could."""
    words = SLOT.sub(" ", template)
    if "{" in words or "}" in words:
        return "its only slots can be {room}, {landmark} and {turn}"
    if not re.fullmatch("P(TP)+", "".join("T" if slot == "turn" else "P" for slot in SLOT.findall(template))):
        return "it must start and end with a {room} or {landmark}, and have one {turn} between each two of them"
    if room_count(template) > MAX_ROOMS:
        return f"a path has at most {MAX_ROOMS} rooms"
    if direction := DIRECTION_WORD.search(words):
        return f"the word {direction.group()!r} would be said of every path; write {{turn}} instead"
    return None


@cache
def default_templates() -> tuple[str, ...]:
    """Our own templates: 200 for each number of rooms, put together from clauses."""
    rng = random.Random(0)
    templates: list[str] = []
    for rooms in range(MIN_ROOMS, MAX_ROOMS + 1):
        found: set[str] = set()
        while len(found) < TEMPLATES_PER_LENGTH:
            steps = "".join(rng.choice(_CONNECTIVES) + step for step in rng.sample(_STEPS, rooms - 2))
            found.add(f"{rng.choice(_OPENINGS)}{steps}{rng.choice(_LAST_CONNECTIVES)}{rng.choice(_ENDINGS)}.")
        templates += sorted(found)
    return tuple(templates)


def fill_missing_lengths(templates: list[str], at_least: int) -> list[str]:
    """Add our own templates for each number of rooms that has too few."""
    counts = Counter(map(room_count, templates))
    return templates + [template for template in default_templates() if counts[room_count(template)] < at_least]


def load_templates(path: str | Path | None = None) -> list[str]:
    """Give our own templates, or those mined from an R2R file (.json), or those of a text file with one a line."""
    if path is None:
        return list(default_templates())
    if Path(path).name.lower().endswith((".json", ".json.gz")):
        mined = [template for template in mine_r2r_file(path) if not template_error(template)]
        if not mined:
            raise LilymixError(
                f"No instruction of {path} gives a template. Use an English file such as R2R_train.json."
            )
        return fill_missing_lengths(mined, at_least=_MIN_MINED_PER_LENGTH)
    templates = [" ".join(line.split()) for line in read_lines(path)]
    if not templates:
        raise LilymixError(f"{path} holds no template. Write one a line, or give an R2R annotation file.")
    for template in templates:
        if problem := template_error(template):
            raise LilymixError(f"{path}: the template {template[:200]!r} cannot be used: {problem}.")
    return fill_missing_lengths(list(dict.fromkeys(templates)), at_least=1)
