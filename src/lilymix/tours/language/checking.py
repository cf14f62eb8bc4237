"""Check an instruction that someone else wrote against the facts of its route."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from lilymix.tours.labels.landmarks import LANDMARKS
from lilymix.tours.labels.vocabulary import OBJECTS, PAPER_ROOMS, ROOMS
from lilymix.tours.language.route import Look, Pass, RoomEvent, Route, Stairs, Stop, Turn, Walk
from lilymix.tours.schema import UNNAMED

MAX_WORDS = 200

ROOM, OBJECT, TURN, SIDE, CLIMB = "room", "object", "turn", "side", "climb"
_SYNONYMS = {
    "hall": "hallway", "corridor": "hallway", "passage": "hallway", "foyer": "hallway", "entryway": "hallway",
    "entry way": "hallway", "lounge": "living room", "family room": "living room", "sitting room": "living room",
    "living area": "living room", "dining area": "dining room", "staircase": "stairs", "stairway": "stairs",
    "restroom": "bathroom", "washroom": "bathroom", "study": "office", "laundry": "laundry room",
    "sofa": "couch", "fridge": "refrigerator", "tv": "television", "tv monitor": "television", "stove": "oven",
}  # fmt: skip
_OTHER_PLACES = (
    "garden", "yard", "patio", "balcony", "terrace", "deck", "pool", "outside", "outdoors", "street", "basement",
    "attic", "pantry", "library", "lobby", "elevator",
)  # fmt: skip
_OTHER_OBJECTS = ("desk", "lamp", "rug", "carpet", "painting", "shelf", "bookcase", "dresser", "piano", "tub", "island")
_EVERYWHERE = ("wall", "floor", "ceiling", "door", "furniture")
_SIDE = r"(?P<{}>left|right)\b(?! (?:there|here|away|next|beside|by|in front|before|after)\b)"
_TURNING = "(?:turn|go|head|walk|move|veer|bear|angle|continue)(?:s|ing)?(?: slightly| sharply)? to (?:your|the)"
# The first that fits counts: "turn to your left" is a turn, and "the sink to your left" a side.
_DIRECTIONS = (
    rf"{_TURNING} {_SIDE.format('toward')}|(?:on|to) (?:your|the) {_SIDE.format('side')}|{_SIDE.format('turn')}"
    r"|(?P<around>turn(?:ing)?(?: all the way)? (?:around|round|back)|u-turn|double back)"
    r"|(?P<straight>straight|forwards?)"
    r"|(?P<up>upstairs|(?:up|climb|ascend)(?= the (?:stair|steps))|(?<=stairs )up)"
    r"|(?P<down>downstairs|(?:down|descend)(?= the (?:stair|steps))|(?<=stairs )down)"
)
_NEGATION = re.compile(r"\b(?:not|never|no|without|instead)\b|n['\u2019]t\b", re.IGNORECASE)


@dataclass(frozen=True)
class Claim:
    """Something that a text says, in our word for it, and where it says so."""

    kind: str
    value: str
    start: int
    end: int


def find_claims(text: str, rooms: Iterable[str] = ()) -> Iterator[Claim]:
    """The rooms, objects and directions of a text, in order. `rooms` are names to know beside the usual ones."""
    things = (*OBJECTS.labels, *_OTHER_OBJECTS, *(word for word, _ in LANDMARKS.values()))
    kinds = {_our_word(name): OBJECT for name in things if name not in _EVERYWHERE}
    places = (*ROOMS.labels, *PAPER_ROOMS.labels, *_OTHER_PLACES, *rooms)
    kinds |= {_our_word(name): ROOM for name in places if name != UNNAMED}
    nouns = "|".join(map(re.escape, sorted({*kinds, *_SYNONYMS}, key=lambda noun: (-len(noun), noun))))
    for match in re.finditer(rf"(?<!\w)(?:(?P<noun>{nouns})s?|{_DIRECTIONS})(?!\w)", text, re.IGNORECASE):
        group = str(match.lastgroup)
        word = _our_word(match[group])
        if group == "noun":
            kind, value = kinds.get(word, OBJECT), word
        elif group in ("side", "turn", "toward"):
            kind, value = SIDE if group == "side" else TURN, word
        else:
            kind, value = CLIMB if group in ("up", "down") else TURN, group
        yield Claim(kind, value, *match.span(group))


def contradiction(text: str, route: Route) -> str | None:
    """Why the text cannot stand for the route; None if it can. What the facts do not bear out counts as false."""
    if not 0 < len(text.split()) <= MAX_WORDS:
        return "empty or too long"
    if _NEGATION.search(text):
        return "a negation, which cannot be checked"
    rooms = [_our_word(place.room) for place in route.places]
    claims = list(find_claims(text, (place.room for place in route.places)))
    moment = 0  # the index of an event
    turns_said: set[int] = set()
    for claim in claims:
        possible = _moments(claim, route) - (turns_said if claim.kind == TURN else set())
        if not (later := {other for other in possible if other >= moment}):
            return f"a {claim.kind} out of order" if possible else _UNFOUNDED[claim.kind]
        moment = min(later)
        if claim.kind == TURN and claim.value != "straight":
            turns_said.add(moment)
    goal = route.places[-1].room
    named = [claim.value for claim in claims if claim.kind == ROOM and claim.value in rooms]
    if goal != UNNAMED and _our_word(goal) not in named[-1:]:
        return "no goal"
    return None if claims else "no goal"


_UNFOUNDED = {
    ROOM: "a room that is not on the path",
    OBJECT: "an object that was not detected",
    TURN: "a turn that was not measured",
    SIDE: "a side that was not measured",
    CLIMB: "stairs that were not taken",
}


def _moments(claim: Claim, route: Route) -> set[int]:
    """The events at which a claim is true. A room can be named until it has been left, and "straight" until a turn."""
    found = set()
    here: set[tuple[str, str | None]] = set()
    onward: set[tuple[str, str | None]] = set()
    stairs: set[tuple[str, str | None]] = set()  # once they have been taken
    for index, event in enumerate(route.events):
        facts = set(here)
        match event:
            case RoomEvent(place=place):
                there = {(ROOM, _our_word(place.room)), *((OBJECT, _our_word(mark.name)) for mark in place.landmarks)}
                facts |= there
                if isinstance(event, Look):
                    facts.add((SIDE, event.side))
                else:
                    here = set(there)
            case Turn():
                facts.add((TURN, event.direction))
                onward = set()
            case Walk():
                onward = {(TURN, "straight")} if event.straight else set()
            case Stairs():
                facts.add((CLIMB, event.direction))
                stairs = {(ROOM, "stairs")}
            case Pass():
                facts |= {(OBJECT, _our_word(event.landmark)), (SIDE, event.side)}
            case Stop():
                facts.add((OBJECT, event.landmark and _our_word(event.landmark)))
        if (claim.kind, claim.value) in facts | onward | stairs:
            found.add(index)
    return found


def _our_word(name: str) -> str:
    return _SYNONYMS.get(name.lower(), name.lower())
