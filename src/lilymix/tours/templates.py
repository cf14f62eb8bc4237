"""Instruction templates: their form, and the files in which a user gives them in place of our own wording.

A template names R places and the R - 1 turns between them, strictly in turn:

    Leave the {room}, {turn} and stop by the {landmark}.

`{room}` takes a room, `{landmark}` a room or an object in it, and `{turn}` a whole command such as "turn left".
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from lilymix.errors import LilymixError
from lilymix.textfiles import read_lines
from lilymix.tours.template_mining import mine_r2r_file
from lilymix.tours.trajectories import MAX_ROOMS

SLOT = re.compile(r"\{(room|landmark|turn)\}")
DIRECTION_WORD = re.compile(r"\b(left|right|straight|forwards?)\b", re.IGNORECASE)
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
