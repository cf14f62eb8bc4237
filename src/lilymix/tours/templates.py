"""Instruction templates: their form, and the files in which a user gives them in place of our own wording.

A template names R places and the R - 1 turns between them, strictly in turn:

    Leave the {room}, {turn} and stop by the {landmark}.

`{room}` takes a room, `{landmark}` a room or an object in it, and `{turn}` a whole command such as "turn left". Where
a walk turns more than once between two places, the command is "turn left, then turn right".
"""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from lilymix.errors import LilymixError
from lilymix.textfiles import read_lines
from lilymix.tours.language import phrases
from lilymix.tours.language.route import Event, Look, RoomEvent, Route, Stairs, Turn, Walk
from lilymix.tours.language.wording import Clause, fit_preposition, room_noun, turn_words
from lilymix.tours.template_mining import mine_r2r_file
from lilymix.tours.trajectories import MAX_ROOMS

SLOT = re.compile(r"\{(room|landmark|turn)\}")
DIRECTION_WORD = re.compile(r"\b(left|right|straight|forwards?)\b", re.IGNORECASE)
_NO_DIRECTION = ("proceed", "keep moving")
_MIN_MINED_PER_LENGTH = 50  # of one length; with fewer, all paths of that length would sound alike


class TemplateBank:
    """Templates by the number of rooms that they name."""

    def __init__(self, templates: Iterable[str] = ()) -> None:
        self._by_length: dict[int, list[str]] = defaultdict(list)
        for template in templates:
            self._by_length[room_count(template)].append(template)

    def draw(self, rooms: int, rng: np.random.Generator) -> str | None:
        """None if there is no template of that length."""
        templates = self._by_length.get(rooms)
        return templates[rng.integers(len(templates))] if templates else None


def fits_templates(route: Route) -> bool:
    """A template walks into every place, which is false of stairs and of a room that is only looked into."""
    walks_in = not any(isinstance(event, Look | Stairs) for event in route.events)
    return walks_in and not any(place.is_stairs for place in route.places)


def fill_template(template: str, route: Route, seed: int, name_every_room: bool) -> list[Clause]:
    """A place is its room, "room with the object" or, in a `{landmark}` and unless `name_every_room`, the object.

    There is a clause for each place, and one for the turns in the last room, which the template has no slot for.
    """
    rng = random.Random(seed)
    pieces = SLOT.split(template)
    arrivals = [index for index, event in enumerate(route.events) if isinstance(event, RoomEvent)]
    text, ends = "", []
    for number, (before, slot) in enumerate(zip(pieces[::2], pieces[1::2], strict=False)):
        draw = rng.random()
        place = route.places[number // 2]
        if slot == "turn":
            words = _commands(route.events[arrivals[number // 2] : arrivals[number // 2 + 1]], draw)
        elif place.landmarks and slot == "landmark" and not name_every_room and draw < 0.25:
            words = place.landmarks[0].name
        else:
            before = fit_preposition(re.sub(r"\bat(?= the $)", "in", before), place)
            words = room_noun(place, is_first=not number)
            words += f" with the {place.landmarks[0].name}" if place.landmarks and draw > 0.7 else ""
        text += before
        starts_sentence = text.rstrip()[-1:] in ("", ".", "!", "?")
        text += words[:1].upper() + words[1:] if starts_sentence else words
        ends += [len(text)] * (slot != "turn")
    text += pieces[-1]
    # A clause takes the punctuation after its place along.
    cuts = [0, *(text.find(" ", end) % (len(text) + 1) for end in ends[:-1]), len(text)]
    clauses = [
        Clause(text[start:end].strip(), route.events[index])
        for (start, end), index in zip(pairwise(cuts), arrivals, strict=True)
    ]
    if last_turns := [event for event in route.events[arrivals[-1] :] if isinstance(event, Turn)]:
        clauses.append(Clause(f"In there, {_commands(last_turns, rng.random())} before you stop.", last_turns[0]))
    return [clause for clause in clauses if clause.text]


def _commands(events: Sequence[Event], draw: float) -> str:
    """The turns among these events, or that there is none."""
    turns = [turn_words(event) for event in events if isinstance(event, Turn)]
    walks = [event for event in events if isinstance(event, Walk)]
    onward = phrases.STRAIGHT if walks and all(walk.straight for walk in walks) else _NO_DIRECTION
    return ", then ".join(turns) or onward[int(draw * len(onward))]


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


def load_templates(path: str | Path) -> list[str]:
    """Give the templates mined from an R2R file (.json), or those of a text file with one a line."""
    if Path(path).name.lower().endswith((".json", ".json.gz")):
        mined = [template for template in mine_r2r_file(path) if not template_error(template)]
        if not mined:
            raise LilymixError(
                f"No instruction of {path} gives a template. Use an English file such as R2R_train.json."
            )
        counts = Counter(map(room_count, mined))
        enough = min(_MIN_MINED_PER_LENGTH, max(counts.values()))
        return [template for template in mined if counts[room_count(template)] >= enough]
    templates = [" ".join(line.split()) for line in read_lines(path)]
    if not templates:
        raise LilymixError(f"{path} holds no template. Write one a line, or give an R2R annotation file.")
    for template in templates:
        if problem := template_error(template):
            raise LilymixError(f"{path}: the template {template[:200]!r} cannot be used: {problem}.")
    return list(dict.fromkeys(templates))
