"""Loose wordings of an instruction, for an agent that must learn from ours to follow people's.

Our plain wording is the easiest to follow. People use other words, say where things stand, and leave steps out.
"""

import random
import re
from collections.abc import Sequence
from functools import lru_cache

from lilymix.tours.language import phrases
from lilymix.tours.language.route import Enter, Event, Look, Pass, Stop, Turn, Walk
from lilymix.tours.language.wording import Clause, turn_words

_SLIGHT_TURNS = (r"make a slight \1", r"take a slight \1", r"keep \1", r"stay to the \1", r"turn \1", r"go slightly \1")
# Each pattern with what may stand for it. \1 is the pattern's group.
SYNONYMS = {
    r"^turn (left|right) again$": (r"turn \1", r"turn \1", r"take another \1", r"make another \1"),
    r"^turn (left|right)$": (
        r"make a \1", r"take a \1", r"take a \1", r"go \1", r"head \1", r"turn to your \1", r"turn to the \1",
        r"go to the \1", r"take the next \1",
    ),
    r"^turn (left|right) slightly$": (*_SLIGHT_TURNS, r"turn slightly \1", r"bear \1", r"veer \1"),
    r"^(?:turn slightly|bear|veer) (left|right)$": _SLIGHT_TURNS,
    r"^turn around$": ("turn all the way around", "turn back", "go the opposite way", "turn around completely"),
    r"^(?:exit|leave) the": ("go out of the", "walk out of the", "walk out of the", "step out of the"),
    r"^(?:enter|go into) the": ("go inside the", "step into the", "continue into the", "go in the", "head into the"),
    r"^(?:walk|go) past the": ("pass the", "continue past the", "walk by the", "move past the"),
    r"^(?:walk|go) through the": ("walk across the", "cross the", "pass through the", "continue through the"),
    r"^(?:walk|go) down the hall": ("follow the hall", "walk along the hall", "continue down the hall"),
    r"^(?:walk|go) up the stairs$": (
        "climb the stairs", "go upstairs", "take the stairs up", "walk up the flight of stairs", "go up the steps",
    ),
    r"^(?:walk|go) down the stairs$": (
        "descend the stairs", "go downstairs", "take the stairs down", "walk down the flight of stairs",
        "go down the steps",
    ),
    r"^walk\b": ("go", "go", "move", "head", "continue", "proceed"),
    r"\b(?:forward|straight)$": ("straight ahead", "ahead", "straight", "forward"),
    r"^(stop|wait) (?:near|by|next to) the": (r"\1 in front of the", r"\1 at the", r"\1 beside the"),
    r"^(stop|wait) in the": (r"\1 just inside the", r"\1 inside the", r"\1 once you are in the"),
    r"^(?:stop|wait)\b": ("stop", "wait", "stand", "stop and wait"),
    r"\bdoor(?:way)?\b": ("door", "doorway", "open door", "entrance", "opening", "archway"),
    r"\bhallway\b": ("hall", "hall", "corridor"),
    r"\bliving room\b": ("living area", "sitting area", "lounge", "family room"),
    r"\bdining room\b": ("dining area",),
    r"\bkitchen\b": ("kitchen area",),
    r"\bpatio\b": ("porch", "deck", "patio outside"),
    r"\bstairs\b": ("staircase", "steps", "stairway"),
    r"\bcouch\b": ("sofa", "couches"),
    r"\bchair\b": ("chairs",),
    r"\btelevision\b": ("TV",),
    r"\brefrigerator\b": ("fridge",),
    r"\boven\b": ("stove",),
    r"\bpainting\b": ("picture", "art"),
    r"\bplant\b": ("potted plant",),
    r"\brug\b": ("carpet",),
    r"\bbathtub\b": ("tub",),
}  # fmt: skip
SYNONYM_RATE = 0.35
# Our set phrases, each with the common ways to say it. One that is listed twice is drawn twice as often.
COMMON_WORDS = {
    r"turn (left|right)": (*[r"turn \1"] * 6, r"take a \1", r"turn to the \1"),
    r"turn (left|right) slightly": (r"turn slightly \1", r"turn slightly \1", r"bear \1", r"veer \1"),
    r"walk forward": ("walk forward", "walk forward", "walk straight", "go straight"),
    r"walk (up|down) the stairs": (r"go \1 the stairs", r"go \1 the stairs", r"walk \1 the stairs"),
    r"(?:exit|leave) the (.*)": (*[r"exit the \1"] * 3, r"walk out of the \1", r"leave the \1"),
}
JOINS = (". ", ". ", ". ", ", ", " and ", " and ", " and ", ", then ", ". Then ", " and then ")
AT_CORNER = ("{turn} at the {landmark}", "at the {landmark} {turn}", "once you reach the {landmark}, {turn}")
TOWARD = ("walk towards the {}", "walk toward the {}", "walk to the {}", "walk straight towards the {}")

_SYNONYMS = [(re.compile(pattern), others) for pattern, others in SYNONYMS.items()]
_COMMON_WORDS = [(re.compile(pattern), others) for pattern, others in COMMON_WORDS.items()]


def paraphrase(clauses: Sequence[Clause], seed: int) -> str:
    """The clauses of our own wording in other words. Some are left out; none says more than its event bears out."""
    rng = random.Random(seed)
    kept = [clause for clause in clauses if rng.random() >= _omission_rate(clause.event)]
    text = ""
    for clause in kept:
        words = _with_landmark(_bare(clause), clause.event, rng)
        text += rng.choice(JOINS) + words if text else words
    return re.sub(r"(^|\. )(\w)", lambda start: start[1] + start[2].upper(), text) + "."


def in_common_words(clauses: Sequence[Clause], seed: int) -> list[Clause]:
    """The clauses with one for each walk, and each set phrase drawn from the ways in which people say it.

    People seldom tell how far to walk or that a turn comes again, so an agent must not learn to count on that.
    """
    rng, common = random.Random(seed), []
    for clause, before in zip(clauses, [None, *clauses], strict=False):
        if before and before.event is clause.event and isinstance(clause.event, Walk):
            continue
        words = _bare(clause)
        if isinstance(clause.event, Turn):
            words = turn_words(clause.event)
        elif isinstance(clause.event, Enter) and words.endswith("down the hallway"):
            words = rng.choice(phrases.ENTRIES).format("hallway")
        elif words == "cross the hallway":
            words = rng.choice(phrases.CORRIDOR_WALKS).format("hallway")
        for pattern, others in _COMMON_WORDS:
            if pattern.fullmatch(words):
                # Matching again is faster than the match's `expand`, which parses its template at every call.
                words = pattern.sub(rng.choice(others), words, count=1)
                break
        common.append(Clause(words, clause.event))
    return common


def _bare(clause: Clause) -> str:
    """Without what joins it to its sentence."""
    words = clause.text.rstrip(",.").removeprefix("and ")
    return words[0].lower() + words[1:]


def _omission_rate(event: Event) -> float:
    match event:
        case Stop():
            return 0.0
        case Turn():
            return 0.5 if event.slight else 0.15
        case Pass() | Look() | Walk():
            return 0.25
        case Enter():
            return 0.15
    return 0.05


def _with_landmark(words: str, event: Event, rng: random.Random) -> str:
    """The words, or synonyms of them, and at times what the event knows of the things around it."""
    tells_more = rng.random() < 0.4
    if isinstance(event, Walk) and event.toward and tells_more:
        words = rng.choice(TOWARD).format(event.toward)
    words = _with_synonyms(words, rng)
    if isinstance(event, Turn) and event.at and tells_more:
        return rng.choice(AT_CORNER).format(turn=words, landmark=_with_synonyms(event.at, rng))
    if isinstance(event, Pass) and tells_more:
        return words + rng.choice(phrases.WHERE).format(event.side)
    return words


def _with_synonyms(words: str, rng: random.Random) -> str:
    index = -1
    while (index := _next_match(words, index)) < len(_SYNONYMS):
        if rng.random() < SYNONYM_RATE:
            pattern, others = _SYNONYMS[index]
            words = pattern.sub(rng.choice(others), words, count=1)
    return words


@lru_cache(maxsize=2**16)
def _next_match(words: str, after: int) -> int:
    """The index of the next pattern that the words hold, or else the number of patterns. Few clauses are new."""
    end = len(_SYNONYMS)
    return next((index for index in range(after + 1, end) if _SYNONYMS[index][0].search(words)), end)
