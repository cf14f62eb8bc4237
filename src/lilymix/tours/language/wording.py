"""Our own wording of a route: a clause for each event, in the order in which they happen."""

import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import TypeVar

from lilymix.tours.labels.landmarks import DECOR
from lilymix.tours.language import phrases
from lilymix.tours.language.route import (
    Enter,
    Event,
    Look,
    Pass,
    Place,
    RoomEvent,
    Route,
    Stairs,
    Start,
    Stop,
    Turn,
    Walk,
)
from lilymix.tours.schema import UNNAMED

Option = TypeVar("Option")

_SHORT_WALK = 1.5
_LONG_WALK = 3.0  # a walk from this length is told even where a door or a landmark follows
_MAX_CLAUSES = 3  # in a sentence

# One is on these rather than in them.
_SURFACES = frozenset({"porch", "balcony", "landing", "patio", "terrace", "deck"})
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


@dataclass(frozen=True)
class Clause:
    """A piece of an instruction, with its capital and its punctuation, and the event that it tells."""

    text: str
    event: Event


class _Draws:
    """An event's random choices. Each has a name, so that other facts in one clause leave the rest as they were."""

    _NAMES = ("verb", "way", "landmark", "sentence")

    def __init__(self, rng: random.Random) -> None:
        self._values = {name: (rng.random(), rng.random()) for name in self._NAMES}

    def pick(self, name: str, options: Sequence[Option]) -> Option:
        return options[int(self._values[name][0] * len(options))]

    def chance(self, name: str, probability: float) -> bool:
        return self._values[name][1] < probability


def write_route(route: Route, seed: int, name_every_room: bool = True) -> str:
    """The instruction. Unless `name_every_room`, a landmark may stand for its room."""
    return " ".join(clause.text for clause in write_clauses(route, seed, name_every_room))


def write_clauses(route: Route, seed: int, name_every_room: bool = True) -> list[Clause]:
    rng = random.Random(seed)
    draws = [_Draws(rng) for _ in route.events]
    sentences: list[list[tuple[str, Event]]] = []
    for index, words in _Narrator(route.events, draws, name_every_room).tell():
        event = route.events[index]
        # A sentence is a turn and the walk that follows it.
        opens = isinstance(event, Turn) or (isinstance(event, Stop) and draws[index].chance("sentence", 0.4))
        if not sentences or opens or len(sentences[-1]) == _MAX_CLAUSES:
            sentences.append([])
        sentences[-1].append((words, event))
    return [clause for sentence in sentences for clause in _punctuate(sentence)]


def turn_words(turn: Turn, previous: Turn | None = None) -> str:
    if turn.direction == "around":
        return phrases.ABOUT_TURN
    if previous and previous.direction == turn.direction:
        return phrases.SAME_TURN.format(turn.direction)
    return (phrases.SLIGHT_TURN if turn.slight else phrases.TURN).format(turn.direction)


def room_noun(place: Place, is_first: bool = False) -> str:
    return "next room" if place.room == UNNAMED and not is_first else place.room


def fit_preposition(before: str, place: Place) -> str:
    """The words before a room's name, with "in the" made "on the" for a porch."""
    return _ENCLOSING.sub(_surface_words, before) if place.room.lower() in _SURFACES else before


class _Narrator:
    """Tells the events one after another, and remembers where the listener is."""

    def __init__(self, events: Sequence[Event], draws: Sequence[_Draws], name_every_room: bool) -> None:
        assert isinstance(events[0], Start)
        self._events = events
        self._draws = draws
        self._name_every_room = name_every_room
        self._here = events[0].place  # the last place that was walked into
        self._inside = True  # whether the listener is known to be in it still
        self._start_unsaid = False  # the first room is best named on the way through it or out of it
        self._has_walked = False  # whether a clause since the last turn has moved the listener on
        self._climbed: str | None = None  # the way of the last stairs, until the walk goes on from their end
        self._left_stairs = False
        self._last_turn: Turn | None = None

    def tell(self) -> Iterator[tuple[int, str]]:
        """Each clause's words, after the index of its event."""
        for index, event in enumerate(self._events):
            for words in self._clauses(event, self._events[index + 1 :], self._draws[index]):
                self._has_walked = not isinstance(event, Start | Turn)
                yield index, words

    def _clauses(self, event: Event, later: Sequence[Event], draws: _Draws) -> Iterator[str]:
        match event:
            case Start():
                yield from self._start(later, draws)
            case Turn():
                yield turn_words(event, self._last_turn)
                self._last_turn = event
            case Walk():
                yield from self._walk(event, later[0], draws)
            case Pass():
                yield draws.pick("verb", phrases.PASSES).format(event.landmark)
            case Stairs():
                if self._start_unsaid:
                    yield self._name_start(self._ways_through(), draws)
                self._climbed = event.direction
                self._left_stairs = False
                yield draws.pick("verb", phrases.CLIMBS[event.direction])
            case Enter():
                yield from self._enter(event, later, draws)
            case Look():
                self._inside = False
                self._climbed = None
                where = draws.pick("way", phrases.WHERE).format(event.side) if event.side else ""
                verb = draws.pick("verb", phrases.STAIRS_LOOKS if event.place.is_stairs else phrases.LOOKS)
                yield _fill(verb, event.place, room_noun(event.place)) + where
            case Stop():
                yield self._stop(event, draws)

    def _start(self, later: Sequence[Event], draws: _Draws) -> Iterator[str]:
        """A follower takes "start in the kitchen" for its goal, so that is said only if nothing better will be."""
        following = next((event for event in later if isinstance(event, RoomEvent)), None)
        if self._here.is_stairs:
            if following and not _climbs_next(later):
                yield draws.pick("verb", phrases.STARTS_OUTSIDE).format(self._here.room)
        elif following is None or (isinstance(following, Enter) and following.sure):
            self._start_unsaid = self._here.room != UNNAMED
        elif self._here.room != UNNAMED:
            yield _fill(draws.pick("verb", phrases.STARTS), self._here, self._here.room)

    def _walk(self, walk: Walk, following: Event, draws: _Draws) -> Iterator[str]:
        if self._left_stairs:
            self._climbed = None
        if self._start_unsaid and (walk.length >= _LONG_WALK or isinstance(following, Stop)):
            yield self._name_start(self._ways_through(), draws)
        elif walk.length >= _LONG_WALK or (isinstance(following, Turn | Stop | Look) and not self._has_walked):
            onward = phrases.STRAIGHT if walk.straight else phrases.ONWARD
            yield draws.pick("verb", phrases.FEW_STEPS if walk.length < _SHORT_WALK else onward)
        if walk.straight:
            yield from (words for length, words in phrases.FURTHER.items() if walk.length >= length)

    def _enter(self, event: Enter, later: Sequence[Event], draws: _Draws) -> Iterator[str]:
        if self._start_unsaid:
            yield self._name_start(phrases.CORRIDOR_EXITS if self._here.is_corridor else phrases.EXITS, draws)
        place = event.place
        through_door = self._inside and (place.is_enclosed or self._here.is_enclosed)
        self._here = place
        self._inside = event.sure
        self._climbed = None if self._left_stairs else self._climbed
        self._left_stairs = not place.is_stairs
        landmark = draws.pick("landmark", place.landmarks[:2]).name if place.landmarks else None
        noun = room_noun(place)
        if place.is_stairs:
            if not self._climbed and not _climbs_next(later):
                yield draws.pick("verb", phrases.ARRIVALS).format(noun)
        elif place.is_corridor and event.sure and any(isinstance(each, Enter) for each in later):
            yield draws.pick("verb", phrases.CORRIDOR_WALKS).format(noun)
        elif landmark and not self._name_every_room and draws.chance("landmark", 0.1):
            yield draws.pick("verb", phrases.APPROACHES).format(landmark)
        else:
            if landmark and draws.chance("landmark", 0.8) and place.room == UNNAMED:
                noun += f" with the {landmark}"
            verbs = phrases.DOORWAY_ENTRIES if through_door and draws.chance("way", 0.15) else phrases.ENTRIES
            yield _fill(draws.pick("verb", verbs if event.sure else phrases.ARRIVALS), place, noun)

    def _stop(self, stop: Stop, draws: _Draws) -> str:
        after_stairs = self._climbed and (self._left_stairs or self._here.is_stairs)
        if stop.landmark and not (after_stairs and stop.landmark in DECOR):
            sights = phrases.STOPS_NEAR if stop.near else phrases.STOPS_IN_SIGHT
            where = _fill(" in the {}", self._here, self._here.room) if self._start_unsaid else ""
            return draws.pick("verb", sights).format(stop.landmark) + where
        if self._climbed and self._left_stairs:
            return draws.pick("verb", phrases.STOPS_AFTER_STAIRS[self._climbed])
        if not self._inside or self._here.room == UNNAMED:
            return draws.pick("verb", phrases.STOPS)
        at_stairs = phrases.STOPS_ON_STAIRS if self._climbed else phrases.STOPS_AT_STAIRS
        verbs = at_stairs if self._here.is_stairs else phrases.STOPS_IN_ROOM
        return _fill(draws.pick("verb", verbs), self._here, self._here.room)

    def _ways_through(self) -> Sequence[str]:
        return phrases.CORRIDOR_WALKS if self._here.is_corridor else phrases.CROSSINGS

    def _name_start(self, verbs: Sequence[str], draws: _Draws) -> str:
        self._start_unsaid = False
        return _fill(draws.pick("way", verbs), self._here, self._here.room)


def _climbs_next(later: Sequence[Event]) -> bool:
    """Whether stairs are taken before the walk comes to another place."""
    return any(isinstance(event, Stairs) for event in takewhile(lambda each: not isinstance(each, RoomEvent), later))


def _punctuate(sentence: Sequence[tuple[str, Event]]) -> Iterator[Clause]:
    for index, (words, event) in enumerate(sentence):
        left = len(sentence) - index - 1
        lead = words[0].upper() + words[1:] if not index else words if left else f"and {words}"
        yield Clause(lead + ("," if left > 1 else "" if left else "."), event)


def _surface_words(enclosing: re.Match[str]) -> str:
    words = _SURFACE_WORDS[enclosing[0].lower()]
    return words.capitalize() if enclosing[0][0].isupper() else words


def _fill(clause: str, place: Place, noun: str) -> str:
    before, _, after = clause.partition("{}")
    return fit_preposition(before, place) + noun + after
