"""The demo's furniture. A maker gives the items of one arrangement, centred on x = 0 against the wall y = 0."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator

from lilymix.demo import textures as tx
from lilymix.demo.solids import Solid, Span, box, cushion, lathe
from lilymix.demo.textures import BLACK, STEEL, WHITE, Colour, dim

CEILING = 2.6


@dataclass(frozen=True)
class Style:
    wood: Colour
    fabric: Colour
    accent: Colour
    units: Colour  # of cupboards


@dataclass(frozen=True, eq=False)
class Item:
    """One object. Its solids do not cut each other, which lets the renderer sort them."""

    name: str
    solids: list[Solid]

    @cached_property
    def bounds(self) -> np.ndarray:
        corners = np.concatenate([solid.bounds for solid in self.solids])
        return np.stack([corners.min(axis=0), corners.max(axis=0)])

    def moved(self, quarter_turns: int, x: float, y: float) -> "Item":
        return Item(self.name, [solid.moved(quarter_turns, x, y) for solid in self.solids])


ItemFactory = Callable[[Generator, Style], list[Item]]


def across(width: float, centre: float = 0.0) -> Span:
    return (centre - width / 2, centre + width / 2)


def legs(x: Span, y: Span, height: float, colour: Colour, size: float = 0.05) -> list[Solid]:
    return [
        box((left, left + size), (back, back + size), (0, height), colour)
        for left in (x[0], x[1] - size)
        for back in (y[0], y[1] - size)
    ]


def table(rng: Generator, x: Span, y: Span, height: float, colour: Colour) -> Item:
    top = box(x, y, (height - 0.05, height), colour, top=tx.wood(rng, x[1] - x[0], y[1] - y[0], colour))
    return Item("table", [top, *legs((x[0] + 0.04, x[1] - 0.04), (y[0] + 0.04, y[1] - 0.04), height - 0.05, colour)])


def cupboard(rng: Generator, x: Span, depth: float, z: Span, colour: Colour, rows: int = 1) -> Solid:
    width = x[1] - x[0]
    front = tx.panels(rng, width, z[1] - z[0], colour, max(round(width / 0.48), 1), rows)
    return box(x, (0, depth), z, colour, front)


def lamp(x: float, y: float, base: float, height: float) -> Item:
    stem = lathe(x, y, [(base + height, 0.015), (base, 0.05)], (150, 130, 100), sides=6)
    return Item("lamp", [stem, lathe(x, y, [(base + height + 0.25, 0.1), (base + height, 0.18)], (300, 280, 226))])


def vase(rng: Generator, x: float, y: float, base: float) -> Item:
    body = lathe(x, y, [(base + 0.2, 0.03), (base + 0.08, 0.065), (base, 0.04)], WHITE, sides=6)
    blooms = lathe(x, y, [(base + 0.4, 0.05), (base + 0.33, 0.12), (base + 0.2, 0.02)], tx.pick(rng, tx.ACCENTS))
    return Item("vase", [body, blooms])


def picture(rng: Generator, style: Style) -> list[Item]:
    width, height = rng.uniform(0.5, 1.0), rng.uniform(0.5, 0.7)
    front = tx.painting(rng, width, height)
    return [Item("picture", [box(across(width), (0, 0.03), (1.35, 1.35 + height), BLACK, front)])]


def window(rng: Generator, style: Style) -> list[Item]:
    return [Item("window", [box(across(1.1), (0, 0.03), (1.15, 2.2), WHITE, tx.daylight(rng, 1.1, 1.05))])]


def curtained_window(rng: Generator, style: Style) -> list[Item]:
    drapes = [
        box(across(0.35, side), (0, 0.07), (0.95, 2.35), style.fabric, tx.folds(rng, 0.35, 1.4, style.fabric))
        for side in (-0.73, 0.73)
    ]
    return [*window(rng, style), Item("curtain", [*drapes, box(across(1.9), (0, 0.05), (2.35, 2.38), BLACK)])]


def plant(rng: Generator, style: Style) -> list[Item]:
    solids = [lathe(0, 0.3, [(0.35, 0.17), (0, 0.12)], tx.pick(rng, [WHITE, (176, 104, 72)]))]
    solids.append(box(across(0.02), across(0.02, 0.3), (0.35, 0.55), (80, 60, 40)))
    for z in np.arange(0.55, 1.4, 0.085):
        x, y = rng.uniform(-0.11, 0.11, 2)
        green = dim((66, 124, 58), rng.uniform(0.7, 1.3))
        solids.append(lathe(x, 0.3 + y, [(z + 0.085, 0.03), (z, 0.16)], green, (1, rng.uniform(0.5, 1)), sides=6))
    return [Item("plant", solids)]


def bed(rng: Generator, style: Style) -> list[Item]:
    linen = tx.pick(rng, [WHITE, (226, 222, 212), (200, 210, 222)])
    solids = [
        box(across(1.7), (0, 0.08), (0, 1.25), style.wood, tx.panels(rng, 1.7, 1.25, style.wood, 1)),
        box(across(1.64), (0.08, 2.08), (0.04, 0.24), style.wood),
        cushion(across(1.62), (0.08, 0.75), (0.24, 0.58), WHITE),
        cushion(across(1.7), (0.75, 1.5), (0.24, 0.63), linen),
        cushion(across(1.73), (1.5, 2.12), (0.24, 0.65), style.accent),
        *(cushion(across(0.7, side), (0.08, 0.32), (0.58, 0.98), WHITE, 0.1) for side in (-0.39, 0.39)),
        *(cushion(across(0.46, side), (0.32, 0.52), (0.58, 0.88), style.accent, 0.08) for side in (-0.3, 0.3)),
    ]
    items = [Item("bed", solids)]
    for side in (-1.12, 1.12):
        items.append(Item("nightstand", [cupboard(rng, across(0.45, side), 0.42, (0, 0.55), style.wood, rows=2)]))
        items.append(lamp(side, 0.21, 0.55, 0.25))
    return items


def single_bed(rng: Generator, style: Style) -> list[Item]:
    """It stands along the wall."""
    solids = [
        box((-1.05, -0.98), (0.02, 1.02), (0, 1.05), style.wood),
        box((0.98, 1.05), (0.02, 1.02), (0, 0.65), style.wood),
        box(across(1.96), (0.04, 1.0), (0.1, 0.26), style.wood),
        cushion((-0.98, -0.35), (0.04, 1.0), (0.26, 0.54), WHITE),
        cushion((-0.35, 0.98), (0.02, 1.04), (0.26, 0.59), style.accent),
        cushion((-0.98, -0.56), (0.16, 0.88), (0.54, 0.75), WHITE, 0.09),
    ]
    return [Item("bed", solids)]


def dresser(rng: Generator, style: Style) -> list[Item]:
    mirror = box(across(0.7), (0, 0.03), (1.0, 1.8), style.wood, tx.glass(rng, 0.7, 0.8, (186, 196, 202), style.wood))
    chest = cupboard(rng, across(1.05), 0.48, (0, 0.9), style.wood, rows=3)
    return [Item("chest of drawers", [chest]), Item("mirror", [mirror])]


def _seat(style: Style, places: int) -> list[Solid]:
    width = 0.66 * places
    solids = [
        box(across(width), (0.08, 0.9), (0.06, 0.26), dim(style.fabric, 0.85)),
        *(cushion(across(0.2, side * (width / 2 + 0.1)), (0.08, 0.94), (0.05, 0.64), style.fabric) for side in (-1, 1)),
    ]
    for place, x in enumerate((np.arange(places) - (places - 1) / 2) * 0.66):
        solids.append(cushion(across(0.66, x), (0.08, 0.34), (0.26, 0.92), style.fabric, 0.07))
        solids.append(cushion(across(0.66, x), (0.34, 0.96), (0.26, 0.47), style.fabric))
        if place in (0, places - 1):
            solids.append(cushion(across(0.4, x), (0.34, 0.5), (0.47, 0.82), style.accent, 0.07))
    return solids


def sofa(rng: Generator, style: Style) -> list[Item]:
    low_table = table(rng, across(1.1), (1.3, 1.85), 0.42, style.wood)
    return [Item("sofa", _seat(style, 3)), low_table, vase(rng, 0.2, 1.58, 0.42)]


def small_sofa(rng: Generator, style: Style) -> list[Item]:
    return [Item("sofa", _seat(style, 2))]


def armchair(rng: Generator, style: Style) -> list[Item]:
    return [Item("armchair", _seat(style, 1)), lamp(0.75, 0.27, 0, 1.3)]


def television(rng: Generator, style: Style) -> list[Item]:
    screen = box(across(1.2), (0.15, 0.2), (0.56, 1.26), BLACK, tx.glass(rng, 1.2, 0.7, (26, 30, 38), BLACK))
    stand = cupboard(rng, across(1.5), 0.42, (0, 0.48), style.wood)
    return [Item("cabinet", [stand]), Item("television", [screen, box(across(0.3), (0.1, 0.3), (0.48, 0.56), BLACK)])]


def fireplace(rng: Generator, style: Style) -> list[Item]:
    front = tx.tiles(rng, 1.3, 1.1, (206, 196, 182), 0.24, 0.1)
    tx.patch(front, 0.28, 0.38, 1.02, 1.04)[:] = BLACK
    flames = tx.patch(front, 0.42, 0.76, 0.88, 1.0)
    flames[:] = (
        np.linspace(0.1, 1, len(flames))[:, None, None] * rng.uniform(0.5, 1, (flames.shape[1], 1)) * (290, 160, 50)
    )
    solids = [box(across(1.3), (0, 0.3), (0, 1.1), WHITE, front), box(across(1.5), (0, 0.38), (1.1, 1.17), WHITE)]
    return [Item("fireplace", solids)]


def _chair(style: Style) -> Item:
    x = across(0.44)
    back = [box(across(0.04, side), (-0.22, -0.18), (0.48, 0.86), style.wood) for side in (-0.2, -0.07, 0.07, 0.2)]
    rail = box(x, (-0.22, -0.18), (0.86, 0.98), style.wood)
    return Item("chair", [*legs(x, x, 0.42, style.wood, 0.04), box(x, x, (0.42, 0.48), style.fabric), *back, rail])


def dining_set(rng: Generator, style: Style) -> list[Item]:
    """It stands free, centred on the origin."""
    top, chair = table(rng, across(1.8), across(0.9), 0.76, style.wood), _chair(style)
    items = [top, vase(rng, 0, 0, 0.76)]
    for turns, side in ((0, -1), (2, 1)):
        for x in (-0.58, 0, 0.58):
            items.append(chair.moved(turns, x, side * 0.68))
            top.solids.append(lathe(x, side * 0.28, [(0.78, 0.13), (0.76, 0.09)], WHITE))
    shade = lathe(0, 0, [(1.98, 0.1), (1.72, 0.3)], (300, 280, 226))
    return [*items, Item("lamp", [shade, box(across(0.015), across(0.015), (1.98, CEILING), BLACK)])]


def side_table(rng: Generator, style: Style) -> list[Item]:
    """A small dining table against the wall, with a chair at each end."""
    top, chair = table(rng, across(0.9), (0.08, 0.88), 0.76, style.wood), _chair(style)
    top.solids.extend(lathe(x, 0.48, [(0.78, 0.13), (0.76, 0.09)], WHITE) for x in (-0.27, 0.27))
    return [top, chair.moved(3, -0.68, 0.48), chair.moved(1, 0.68, 0.48), vase(rng, 0, 0.3, 0.76)]


def spare_chair(rng: Generator, style: Style) -> list[Item]:
    return [_chair(style).moved(0, 0, 0.26)]


def plate_rack(rng: Generator, style: Style) -> list[Item]:
    front = tx.crockery(rng, 0.84, 0.64, style.wood, style.accent)
    return [Item("plate rack", [box(across(0.84), (0, 0.1), (1.2, 1.84), style.wood, front)])]


def china_cabinet(rng: Generator, style: Style) -> list[Item]:
    rack = box(across(1.1), (0, 0.28), (0.88, 1.84), style.wood, tx.crockery(rng, 1.1, 0.96, style.wood, style.accent))
    return [Item("cabinet", [cupboard(rng, across(1.1), 0.42, (0, 0.88), style.wood), rack])]


def desk(rng: Generator, style: Style) -> list[Item]:
    top = table(rng, across(1.5), (0.04, 0.76), 0.75, tx.pick(rng, [style.wood, WHITE]))
    top.solids.append(
        box(across(0.44), (0.48, 0.63), (0.75, 0.77), BLACK, top=tx.tiles(rng, 0.44, 0.15, STEEL, 0.03, 0.03))
    )
    top.solids.append(box((0.42, 0.63), (0.4, 0.7), (0.75, 0.78), WHITE))
    screens = []
    for x in (-0.3, 0.3):
        page = tx.mottled(rng, 0.56, 0.34, (70, 120, 190), 0.1, 0.2)
        tx.patch(page, 0.1, 0.06, 0.42, 0.28)[:] = 236
        tx.patch(page, 0.13, 0.09, 0.38, 0.26)[::3] = 130
        screens.append(box(across(0.56, x), (0.18, 0.22), (0.88, 1.22), BLACK, tx.framed(page, BLACK, 0.02)))
        screens.append(box(across(0.06, x), (0.16, 0.21), (0.75, 0.88), BLACK))
    dark = (52, 54, 60)
    chair = [
        box(across(0.56), across(0.05, 1.05), (0.02, 0.06), BLACK),
        box(across(0.05), across(0.56, 1.05), (0.06, 0.1), BLACK),
        box(across(0.05), across(0.05, 1.05), (0.1, 0.42), STEEL),
        cushion(across(0.48), (0.8, 1.26), (0.42, 0.52), dark, 0.04),
        cushion(across(0.46), (1.26, 1.35), (0.52, 1.05), dark, 0.04),
        *(box(across(0.04, side), (0.92, 1.25), (0.65, 0.68), BLACK) for side in (-0.27, 0.27)),
    ]
    return [Item("desk", top.solids), Item("monitor", screens), Item("chair", chair)]


def bookcase(rng: Generator, style: Style) -> list[Item]:
    front = tx.shelves(rng, 0.85, 1.86, style.wood, [*tx.ACCENTS, WHITE, BLACK])
    return [Item("bookcase", [box(across(0.85), (0, 0.32), (0, 1.86), style.wood, front)])]


def filing_cabinet(rng: Generator, style: Style) -> list[Item]:
    printer = box(across(0.42), (0.08, 0.46), (1.05, 1.27), (70, 72, 78))
    return [Item("cabinet", [cupboard(rng, across(0.5), 0.55, (0, 1.05), STEEL, rows=3), printer])]


def closed_door(rng: Generator, style: Style) -> list[Item]:
    front = tx.framed(tx.framed(tx.panels(rng, 0.95, 2.1, WHITE, 1), (170, 168, 164), 0.08), WHITE, 0.07)
    return [Item("door", [box(across(0.95), (0, 0.03), (0, 2.1), WHITE, front)])]
