"""A path's instruction, and the false ones that pre-training ranks it against."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Protocol, Self

import numpy as np

from lilymix.tours.language import checking
from lilymix.tours.language.route import SIDES, Event, Route, Turn, swap_sides
from lilymix.tours.language.wording import Clause, write_clauses
from lilymix.tours.templates import TemplateBank, fill_template, fits_templates
from lilymix.tours.trajectories import Trajectory

_RANDOM_ORDERS = 8


class AnyInstruction(Protocol):
    """What pre-training needs of an instruction. A negative is None if the instruction allows none of its kind."""

    @property
    def text(self) -> str: ...

    def shuffle_rooms(self, rng: np.random.Generator) -> Self | None: ...

    def flip_turn(self, rng: np.random.Generator) -> Self | None: ...


@dataclass(frozen=True)
class Instruction:
    """A route in words. The seed fixes the wording, so a negative differs only in what was changed."""

    route: Route
    seed: int
    template: str | None = None  # by default, our own wording
    name_every_room: bool = True

    @cached_property
    def clauses(self) -> list[Clause]:
        if self.template is None:
            return write_clauses(self.route, self.seed, self.name_every_room)
        return fill_template(self.template, self.route, self.seed, self.name_every_room)

    @cached_property
    def text(self) -> str:
        return " ".join(clause.text for clause in self.clauses)

    def shuffle_rooms(self, rng: np.random.Generator) -> "Instruction | None":
        """Say the same with the rooms in a wrong order."""
        places = self.route.places
        for order in _wrong_orders([place.room for place in places], rng):
            shuffled = replace(self, route=self.route.with_places([places[index] for index in order]))
            if shuffled.text != self.text:
                return shuffled
        return None

    def flip_turn(self, rng: np.random.Generator) -> "Instruction | None":
        """Say the same with one left turn made a right one, or the reverse."""
        turns = [event for event in self.route.events if isinstance(event, Turn) and event.direction in SIDES]
        if not turns:
            return None
        flipped = turns[rng.integers(len(turns))]
        return self.mirrored(lambda event: event is flipped)

    def mirrored(self, where: Callable[[Event], bool] = lambda event: True) -> "Instruction":
        return replace(self, route=self.route.mirrored(where))


@dataclass(frozen=True)
class DescribedInstruction:
    """A describer's text, whose negatives are made by exchanging its words."""

    text: str
    rooms: tuple[str, ...]

    def shuffle_rooms(self, rng: np.random.Generator) -> "DescribedInstruction | None":
        named = self._claims(checking.ROOM)
        orders = _wrong_orders([claim.value for claim in named], rng)
        words = [self.text[claim.start : claim.end] for claim in named]
        return self._with(named, [words[new] for new in orders[0]]) if orders else None

    def flip_turn(self, rng: np.random.Generator) -> "DescribedInstruction | None":
        turns = [claim for claim in self._claims(checking.TURN) if claim.value in SIDES]
        if not turns:
            return None
        turn = turns[rng.integers(len(turns))]
        return self._with([turn], [swap_sides(turn.value)])

    def _claims(self, kind: str) -> list[checking.Claim]:
        return [claim for claim in checking.find_claims(self.text, self.rooms) if claim.kind == kind]

    def _with(self, claims: Sequence[checking.Claim], words: Sequence[str]) -> "DescribedInstruction":
        text = self.text
        for claim, word in reversed(list(zip(claims, words, strict=True))):
            text = text[: claim.start] + word + text[claim.end :]
        return replace(self, text=text)


def draw_instruction(
    trajectory: Trajectory, templates: TemplateBank, rng: np.random.Generator, name_every_room: bool = False
) -> Instruction:
    """Draw a wording of a path through a video. Unless `name_every_room`, a landmark may stand for its room."""
    return describe_route(trajectory.route, templates, rng, name_every_room)


def describe_route(
    route: Route, templates: TemplateBank, rng: np.random.Generator, name_every_room: bool = False
) -> Instruction:
    """Draw a wording of any route, such as one on a graph."""
    template = templates.draw(len(route.places), rng) if fits_templates(route) else None
    return Instruction(route, int(rng.integers(2**63)), template, name_every_room)


def _wrong_orders(rooms: Sequence[str], rng: np.random.Generator) -> list[list[int]]:
    """Orders that change the sequence of rooms: random ones, then every swap of two, for when most rooms are alike."""
    orders = [rng.permutation(len(rooms)).tolist() for _ in range(_RANDOM_ORDERS)]
    for i, j in combinations(range(len(rooms)), 2):
        orders.append([{i: j, j: i}.get(index, index) for index in range(len(rooms))])
    return [order for order in orders if [rooms[index] for index in order] != list(rooms)]
