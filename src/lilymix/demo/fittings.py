"""The fittings of the demo's kitchens and bathrooms, made in the same way as the furniture."""

from numpy.random import Generator

from lilymix.demo import textures as tx
from lilymix.demo.furniture import Item, Style, across, cupboard
from lilymix.demo.solids import Solid, box, cushion, lathe
from lilymix.demo.textures import BLACK, STEEL, WHITE

_STONE = (92, 90, 92)
_WATER = (176, 196, 208)


def _tap(y: float, base: float, height: float) -> list[Solid]:
    top = base + height
    return [
        box(across(0.035), (y, y + 0.035), (base, top), STEEL),
        box(across(0.035), (y, y + 0.18), (top, top + 0.03), STEEL),
    ]


def _counter(rng: Generator, style: Style, width: float, sink: bool = False) -> list[Item]:
    x, top = across(width), tx.mottled(rng, width, 0.63, _STONE, 0.2, 0.02)
    if sink:
        tx.patch(top, width / 2 - 0.32, 0.14, width / 2 + 0.32, 0.56)[:] = 214
        tx.patch(top, width / 2 - 0.28, 0.18, width / 2 + 0.28, 0.52)[:] = 140
    solids = [
        box(x, (0, 0.54), (0, 0.1), BLACK),
        cupboard(rng, x, 0.6, (0.1, 0.87), style.units, rows=1 if sink else int(rng.choice([1, 3]))),
        box(x, (0, 0.63), (0.87, 0.91), _STONE, top=top),
        box(x, (0, 0.01), (0.91, 1.42), WHITE, tx.tiles(rng, width, 0.51, (226, 224, 216), 0.18, 0.09)),
    ]
    return [Item("counter", solids), Item("cabinet", [cupboard(rng, x, 0.34, (1.42, 2.2), style.units)])]


def counter(rng: Generator, style: Style) -> list[Item]:
    items = _counter(rng, style, 0.95)
    colour = tx.pick(rng, [STEEL, style.accent, WHITE])
    items[0].solids.append(lathe(rng.uniform(-0.3, 0.3), 0.25, [(1.12, 0.05), (1.0, 0.09), (0.91, 0.09)], colour))
    return items


def short_counter(rng: Generator, style: Style) -> list[Item]:
    return _counter(rng, style, 0.48)


def kitchen_sink(rng: Generator, style: Style) -> list[Item]:
    return [*_counter(rng, style, 1.0, sink=True), Item("sink", _tap(0.07, 0.91, 0.28))]


def stove(rng: Generator, style: Style) -> list[Item]:
    front, hob = tx.mottled(rng, 0.76, 0.9, STEEL), tx.mottled(rng, 0.76, 0.62, (44, 44, 48))
    tx.patch(front, 0.09, 0.3, 0.67, 0.66)[:] = BLACK
    tx.patch(front, 0.06, 0.19, 0.7, 0.22)[:] = 90
    for left in (0.08, 0.22, 0.48, 0.62):
        tx.patch(front, left, 0.05, left + 0.05, 0.1)[:] = BLACK
    x = across(0.76)
    solids = [
        box(x, (0, 0.62), (0, 0.9), STEEL, front, hob),
        *(lathe(a, b, [(0.92, 0.09), (0.9, 0.1)], (100, 100, 104)) for a in (-0.19, 0.19) for b in (0.18, 0.45)),
        lathe(0.19, 0.45, [(1.06, 0.11), (0.92, 0.11)], STEEL),
        box(x, (0, 0.48), (1.55, 1.66), STEEL),
        box(across(0.3), (0, 0.3), (1.66, 2.2), STEEL),
    ]
    return [Item("stove", solids)]


def fridge(rng: Generator, style: Style) -> list[Item]:
    front = tx.glass(rng, 0.85, 1.85, STEEL, STEEL)
    tx.patch(front, 0.42, 0, 0.43, 1.2)[:] = tx.patch(front, 0, 1.2, 0.85, 1.22)[:] = 60
    tx.patch(front, 0.35, 0.45, 0.37, 1.05)[:] = tx.patch(front, 0.48, 0.45, 0.5, 1.05)[:] = 90
    tx.patch(front, 0.1, 0.6, 0.28, 0.9)[:] = BLACK
    return [Item("fridge", [box(across(0.85), (0, 0.7), (0, 1.85), STEEL, front)])]


def toilet(rng: Generator, style: Style) -> list[Item]:
    solids = [
        cushion(across(0.44), (0.02, 0.22), (0.38, 0.82), WHITE, 0.03),
        lathe(0, 0.46, [(0.4, 0.19), (0.28, 0.18), (0, 0.1)], WHITE, (1, 1.25), sides=12),
        lathe(0, 0.46, [(0.44, 0.19), (0.4, 0.2)], (262, 262, 260), (1, 1.2), sides=12),
        lathe(0, 0.48, [(0.443, 0.11), (0.44, 0.12)], _WATER, (1, 1.3)),
        box(across(0.11, 0.42), (0, 0.12), (0.62, 0.74), WHITE),
    ]
    return [Item("toilet", solids)]


def basin(rng: Generator, style: Style) -> list[Item]:
    bowl = [
        lathe(0, 0.3, [(0.94, 0.19), (0.82, 0.12)], WHITE, (1.35, 1), sides=12),
        lathe(0, 0.3, [(0.943, 0.15), (0.94, 0.16)], _WATER, (1.35, 1), sides=12),
    ]
    unit = [
        cupboard(rng, across(0.9), 0.5, (0.08, 0.78), style.wood),
        box(across(0.92), (0, 0.52), (0.78, 0.82), WHITE),
    ]
    mirror = box(across(0.8), (0, 0.03), (1.15, 1.95), STEEL, tx.glass(rng, 0.8, 0.8, (190, 204, 210), BLACK))
    return [Item("cabinet", unit), Item("sink", [*bowl, *_tap(0.04, 0.82, 0.22)]), Item("mirror", [mirror])]


def bathtub(rng: Generator, style: Style) -> list[Item]:
    solids = [
        lathe(0, 0.46, [(0.6, 0.39), (0.3, 0.36), (0, 0.27)], WHITE, (2.1, 1), sides=14),
        lathe(0, 0.46, [(0.603, 0.32), (0.6, 0.33)], _WATER, (2.3, 1), sides=14),
    ]
    return [Item("bathtub", [*solids, *_tap(0.02, 0.61, 0.16)])]


def shower(rng: Generator, style: Style) -> list[Item]:
    front = tx.tiles(rng, 0.9, 2.0, (186, 208, 212), 0.2, 0.2)
    tx.patch(front, 0.44, 0.2, 0.46, 1.1)[:] = tx.patch(front, 0.34, 0.18, 0.56, 0.22)[:] = 90
    tx.patch(front, 0.39, 1.05, 0.51, 1.12)[:] = tx.patch(front, 0.78, 0.85, 0.8, 1.15)[:] = 90
    cabin = box(across(0.9), (0, 0.8), (0.08, 2.08), (200, 218, 222), tx.framed(front, (130, 134, 140), 0.03))
    return [Item("shower", [box(across(0.92), (0, 0.82), (0, 0.08), WHITE), cabin])]


def towel_rail(rng: Generator, style: Style) -> list[Item]:
    towels = [
        box(across(0.26, x), (0.02, 0.08), (0.8, 1.38), colour, tx.folds(rng, 0.26, 0.58, colour))
        for x, colour in ((-0.15, WHITE), (0.15, style.accent))
    ]
    return [Item("towel", [*towels, box(across(0.68), (0, 0.07), (1.38, 1.4), STEEL)])]
