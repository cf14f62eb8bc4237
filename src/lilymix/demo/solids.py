"""Convex, textured solids, of which the demo's furniture is made.

Axes are right-handed with z up. Furniture is modelled against the wall y = 0 and faces +y. Light is baked into the
textures, so that a surface looks the same from everywhere.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lilymix.demo.textures import Colour

Span = tuple[float, float]

_LIGHT = np.array([0.25, 0.5, 0.83])
# A box's faces as (x, y, z) ends, 0 low and 1 high: front, top, back, the two sides, bottom.
BOX_FACES = np.array(
    [
        [(1, 1, 1), (0, 1, 1), (0, 1, 0), (1, 1, 0)],
        [(1, 0, 1), (0, 0, 1), (0, 1, 1), (1, 1, 1)],
        [(0, 0, 1), (1, 0, 1), (1, 0, 0), (0, 0, 0)],
        [(0, 1, 1), (0, 0, 1), (0, 0, 0), (0, 1, 0)],
        [(1, 0, 1), (1, 1, 1), (1, 1, 0), (1, 0, 0)],
        [(1, 1, 0), (0, 1, 0), (0, 0, 0), (1, 0, 0)],
    ]
)
_BOX_LIGHT = (0.94, 1.0, 0.8, 0.76, 0.84, 0.6)
_FALL_OFF = np.array([[1.0, 0.97], [0.9, 0.87]], np.float32)[..., None]


@dataclass(frozen=True, eq=False)
class Solid:
    quads: np.ndarray  # (N, 4, 3): the top left, top right, bottom right and bottom left of a face, seen from outside
    textures: Sequence[np.ndarray]  # one for each face

    @cached_property
    def bounds(self) -> np.ndarray:
        """(2, 3): the lowest and highest corner."""
        return np.stack([self.quads.min(axis=(0, 1)), self.quads.max(axis=(0, 1))])

    def moved(self, quarter_turns: int, x: float, y: float) -> "Solid":
        return replace(self, quads=transform(self.quads, quarter_turns, x, y))


def transform(points: np.ndarray, quarter_turns: int, x: float, y: float) -> np.ndarray:
    """Turn (..., 3) points anticlockwise about the z axis, then shift them."""
    cos, sin = ((1, 0), (0, 1), (-1, 0), (0, -1))[quarter_turns % 4]
    return points @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]) + (x, y, 0)


def box(
    x: Span, y: Span, z: Span, colour: Colour, front: np.ndarray | None = None, top: np.ndarray | None = None
) -> Solid:
    plain = _FALL_OFF * np.array(colour, np.float32)
    textures = [plain * light for light in _BOX_LIGHT]
    if front is not None:
        textures[0] = front * np.linspace(1, 0.9, len(front), dtype=np.float32)[:, None, None]
    if top is not None:
        textures[1] = top
    return Solid(np.where(BOX_FACES, (x[1], y[1], z[1]), (x[0], y[0], z[0])), textures)


def cushion(x: Span, y: Span, z: Span, colour: Colour, radius: float = 0.05) -> Solid:
    """A box with soft edges."""
    rings = []
    for height, inset in ((z[1], radius), (z[1] - radius, 0), (z[0] + radius, 0), (z[0], radius / 2)):
        x0, x1, y0, y1, cut = x[0] + inset, x[1] - inset, y[0] + inset, y[1] - inset, radius - 0.9 * inset
        xs = (x1, x1, x1 - cut, x0 + cut, x0, x0, x0 + cut, x1 - cut)
        ys = (y0 + cut, y1 - cut, y1, y1, y1 - cut, y0 + cut, y0, y0)
        rings.append(np.column_stack([xs, ys, np.full(8, height)]))
    return _loft(np.stack(rings), colour)


def lathe(
    x: float, y: float, profile: Sequence[tuple[float, float]], colour: Colour, stretch: Span = (1, 1), sides: int = 10
) -> Solid:
    """A vase, bowl or lamp shade from (height, radius) pairs, top first; `stretch` makes it oval."""
    angles = np.linspace(0, 2 * np.pi, sides, endpoint=False)
    circle = np.column_stack([stretch[0] * np.cos(angles), stretch[1] * np.sin(angles), np.zeros(sides)])
    return _loft(np.stack([circle * radius + (x, y, height) for height, radius in profile]), colour)


def _loft(rings: np.ndarray, colour: Colour) -> Solid:
    """Join (rings, sides, 3) anticlockwise outlines, top first, and close both ends. Shading is smooth."""
    around = np.roll(rings, -1, axis=1) - np.roll(rings, 1, axis=1)
    normals = np.cross(np.gradient(rings, axis=0), around)
    normals /= np.linalg.norm(normals, axis=-1, keepdims=True)
    vertices = np.concatenate([rings, 0.76 + 0.26 * normals @ _LIGHT[:, None]], axis=-1)
    following = np.roll(vertices, -1, axis=1)
    sides = np.stack([vertices[:-1], following[:-1], following[1:], vertices[1:]], axis=2).reshape(-1, 4, 4)
    count = rings.shape[1]
    strips = np.array([(count - 1 - i, count - 2 - i, i + 1, i) for i in range(count // 2 - 1)])
    lid, base = vertices[0][strips], vertices[-1][strips[:, ::-1]]
    lid[..., 3], base[..., 3] = 0.99, 0.7
    faces = np.concatenate([sides, lid, base])
    textures = faces[:, [[0, 1], [3, 2]], 3:] * colour
    return Solid(faces[..., :3], list(textures.astype(np.float32)))
