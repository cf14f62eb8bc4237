"""Render a house from any position, with no OpenGL.

The painter's algorithm, ordered by a BSP tree and culled by the doorways' portals, fills a buffer of face numbers.
One pass over the pixels then looks up every texture in an atlas.
"""

from dataclasses import dataclass, field

import cv2
import numpy as np

from lilymix.demo.floor_plans import Area
from lilymix.demo.houses import House
from lilymix.demo.interiors import doorway_shell, portal, room_shell
from lilymix.demo.solids import Solid

EYE_HEIGHT = 1.45
_NEAR = 0.04
_ATLAS_WIDTH = 2048
_SUBPIXEL_BITS = 4

Viewport = tuple[int, int, int, int]  # left, top, right, bottom
# A plane (axis, position) with the solids on its low and its high side, or the face numbers of one solid.
BspTree = tuple[int, float, "BspTree", "BspTree"] | list[int]


@dataclass(frozen=True)
class Camera:
    width: int = 320
    height: int = 240
    field_of_view: float = 70.0  # degrees, across the width

    @property
    def focal_length(self) -> float:
        return self.width / 2 / float(np.tan(np.radians(self.field_of_view) / 2))


@dataclass
class _Cell:
    """A convex space: a room or a doorway."""

    area: Area
    shell: list[int]
    contents: BspTree
    portals: list[tuple[np.ndarray, "_Cell"]] = field(default_factory=list)


class Renderer:
    """Headings and elevations are in degrees; a heading of 0 looks along +y, and right and up are positive."""

    def __init__(self, house: House, camera: Camera | None = None) -> None:
        self.camera = camera or Camera()
        self.items = [(index, item) for index, room in enumerate(house.rooms) for item in room.items]
        solids: list[Solid] = []
        owners: list[int] = []

        def add(solid: Solid, item: int = -1) -> list[int]:
            solids.append(solid)
            owners.extend([item] * len(solid.quads))
            return list(range(len(owners) - len(solid.quads), len(owners)))

        self._cells = []
        for index, room in enumerate(house.rooms):
            contents = [
                (solid.bounds, add(solid, number))
                for number, (home, item) in enumerate(self.items)
                if home == index
                for solid in item.solids
            ]
            self._cells.append(_Cell(room.area, add(room_shell(house, index)), _build_bsp_tree(contents)))
        for doorway in house.doorways:
            cell = _Cell(doorway.area, add(doorway_shell(house, doorway)), [])
            for index in doorway.rooms:
                cell.portals.append((portal(doorway, index), self._cells[index]))
                self._cells[index].portals.append((portal(doorway, index), cell))
            self._cells.append(cell)
        self._quads = np.concatenate([solid.quads for solid in solids])
        self._owners = np.array([*owners, -1])
        self._normals = np.cross(self._quads[:, 3] - self._quads[:, 0], self._quads[:, 1] - self._quads[:, 0])
        self._offsets = (self._normals * self._quads[:, 0]).sum(axis=1)
        self._atlas, self._patches = _pack_atlas([texture for solid in solids for texture in solid.textures])

    def render(self, position: np.ndarray, heading: float, elevation: float = 0.0) -> np.ndarray:
        """Give the (H, W, 3) RGB view from (x, y, z), or from (x, y) at eye height."""
        eye, projection = self._pose(position, heading, elevation)
        faces, drawn = self._paint(eye, projection)
        quads = (self._quads[drawn] - eye) @ projection.T
        origin, right, down = quads[:, 0], quads[:, 1] - quads[:, 0], quads[:, 3] - quads[:, 0]
        left, top, width, height = self._patches[drawn].T[..., None]
        # The inverse of [right, down, origin], up to scale, takes a pixel to its place on the face.
        scale = np.cross(right, down)
        to_x, to_y = np.cross(down, origin) * width + scale * left, np.cross(origin, right) * height + scale * top
        table = np.hstack([to_x, to_y, scale, left, left + width, top, top + height]).T.astype(np.float32, order="C")
        flat = faces.ravel()
        starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))
        values = np.repeat(table[:, flat[starts]], np.diff(starts, append=flat.size), axis=1).reshape(-1, *faces.shape)
        columns, rows = (np.arange(size, dtype=np.float32) for size in faces.shape[::-1])
        x, y, w = (values[i] * columns + values[i + 1] * rows[:, None] + values[i + 2] for i in (0, 3, 6))
        w = np.maximum(w, np.float32(1e-9))
        x = np.minimum(np.maximum(x / w, values[9]), values[10])
        y = np.minimum(np.maximum(y / w, values[11]), values[12])
        return cv2.GaussianBlur(cv2.remap(self._atlas, x, y, cv2.INTER_LINEAR), (3, 3), 0.6)

    def item_map(self, position: np.ndarray, heading: float, elevation: float = 0.0) -> np.ndarray:
        """Give for each pixel the position in `items` of what it shows, or -1 for the building."""
        faces, drawn = self._paint(*self._pose(position, heading, elevation))
        return self._owners[drawn][faces]

    def _pose(self, position: np.ndarray, heading: float, elevation: float) -> tuple[np.ndarray, np.ndarray]:
        """Give the eye, and the matrix from world directions to homogeneous pixels."""
        yaw, pitch = np.radians([heading, elevation])
        ahead = np.array([np.sin(yaw) * np.cos(pitch), np.cos(yaw) * np.cos(pitch), np.sin(pitch)])
        right = np.array([np.cos(yaw), -np.sin(yaw), 0])
        focal, width, height = self.camera.focal_length, self.camera.width, self.camera.height
        intrinsics = np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])
        return np.array([*position, EYE_HEIGHT][:3]), intrinsics @ np.array([right, np.cross(ahead, right), ahead])

    def _paint(self, eye: np.ndarray, projection: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give an (H, W) image of positions in the list of drawn faces, and that list."""
        image = np.zeros((self.camera.height, self.camera.width), np.int32)
        facing = self._normals @ eye > self._offsets
        drawn: list[int] = []

        def paint(cell: _Cell, viewport: Viewport, came_from: _Cell | None) -> None:
            for opening, beyond in cell.portals:
                if beyond is not came_from and (through := _clip_viewport(opening - eye, projection, viewport)):
                    paint(beyond, through, cell)
            faces = np.array(cell.shell + _back_to_front(cell.contents, eye.tolist()))
            faces = faces[facing[faces]]
            outlines, in_front = _outlines((self._quads[faces] - eye) @ projection.T)
            seen = in_front & (outlines.max(axis=1) >= viewport[:2]).all(axis=1)
            seen &= (outlines.min(axis=1) <= viewport[2:]).all(axis=1)
            target = image[viewport[1] : viewport[3], viewport[0] : viewport[2]]
            polygons = np.rint((outlines[seen] - viewport[:2]) * 2**_SUBPIXEL_BITS).astype(np.int32)
            for number, polygon in enumerate(polygons, start=len(drawn)):
                cv2.fillConvexPoly(target, polygon, number, cv2.LINE_8, _SUBPIXEL_BITS)
            drawn.extend(faces[seen].tolist())

        home = next((cell for cell in self._cells if cell.area.contains(eye[:2])), None)
        if home is None:
            raise ValueError(f"The camera at {eye[:2].round(2).tolist()} is outside every room of the house.")
        paint(home, (0, 0, self.camera.width, self.camera.height), None)
        return image, np.array(drawn)


def _outlines(quads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut (N, 4, 3) homogeneous quads at the near plane. Give (N, 8, 2) pixels and whether anything is left of each."""
    ends = np.repeat(quads, 2, axis=1)[:, [1, 2, 3, 4, 5, 6, 7, 0]]  # each edge's two ends
    others = ends[:, [1, 0, 3, 2, 5, 4, 7, 6]]
    behind, other_behind = ends[..., 2] < _NEAR, others[..., 2] < _NEAR
    if behind.any():
        cut = behind & ~other_behind
        a, b = ends[cut], others[cut]
        ends[cut] = a + (b - a) * (_NEAR - a[:, 2:]) / (b[:, 2:] - a[:, 2:])
        # An edge that lies wholly behind repeats the point before it.
        last = np.maximum.accumulate(np.where(behind & other_behind, -1, np.arange(8)), axis=1)
        ends = np.take_along_axis(ends, np.where(last < 0, last[:, -1:], last)[..., None], axis=1)
    return ends[..., :2] / np.maximum(ends[..., 2:], _NEAR), np.logical_not(behind.all(axis=1))


def _clip_viewport(opening: np.ndarray, projection: np.ndarray, viewport: Viewport) -> Viewport | None:
    """Narrow a viewport to an opening, given relative to the eye; None if it does not show."""
    if np.linalg.norm(np.clip(0, opening.min(axis=0), opening.max(axis=0))) < 4 * _NEAR:
        return viewport  # the near plane reaches through it
    (outline,), (in_front,) = _outlines((opening @ projection.T)[None])
    left, top = np.maximum(outline.min(axis=0) - 1, viewport[:2]).astype(int).tolist()
    right, bottom = np.minimum(outline.max(axis=0) + 2, viewport[2:]).astype(int).tolist()
    return (left, top, right, bottom) if in_front and left < right and top < bottom else None


def _build_bsp_tree(solids: list[tuple[np.ndarray, list[int]]]) -> BspTree:
    """Split (bounds, faces) of solids by planes that pass between them, or that cut them least."""
    if len(solids) < 2:
        return solids[0][1] if solids else []
    bounds = np.array([box for box, _ in solids])
    order = bounds[:, 0].argsort(axis=0, kind="stable")
    low, high = (np.take_along_axis(bounds[:, end], order, axis=0) for end in (0, 1))
    overlap = np.maximum(np.maximum.accumulate(high)[:-1] - low[1:] - 1e-6, 0)
    imbalance = np.abs(np.arange(1, len(solids)) - len(solids) / 2)[:, None]
    last, axis = divmod(int((overlap + 1e-9 * imbalance).argmin()), 3)
    below, above = (_build_bsp_tree([solids[i] for i in part]) for part in np.split(order[:, axis], [last + 1]))
    return axis, float(low[last + 1, axis]), below, above


def _back_to_front(tree: BspTree, eye: list[float]) -> list[int]:
    if isinstance(tree, list):
        return tree
    axis, position, below, above = tree
    far, near = (below, above) if eye[axis] > position else (above, below)
    return _back_to_front(far, eye) + _back_to_front(near, eye)


def _pack_atlas(textures: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Put textures on the shelves of one image. Give it with each one's left, top, width - 1 and height - 1."""
    patches = np.zeros((len(textures), 4), int)
    left = top = bottom = 0
    for index in np.argsort([-len(texture) for texture in textures], kind="stable"):
        height, width = textures[index].shape[:2]
        if left + width > _ATLAS_WIDTH:
            left, top = 0, bottom
        patches[index] = left, top, width - 1, height - 1
        left, bottom = left + width, max(bottom, top + height)
    atlas = np.zeros((bottom, _ATLAS_WIDTH, 3), np.uint8)
    for texture, (left, top, width, height) in zip(textures, patches.tolist(), strict=True):
        atlas[top : top + height + 1, left : left + width + 1] = cv2.convertScaleAbs(texture)
    return atlas, patches
