"""Render a viewpoint's 36 views from Matterport3D's skybox, as the Matterport3D Simulator does but without OpenGL."""

import cv2
import numpy as np

from lilymix.vln.matterport.views import VIEW_HEIGHT, VIEW_WIDTH, view_rays

# For skybox images 0 to 5 (up, four sides turning right, down): the outward, rightward and downward axis of each in
# the frame of an OpenGL cube map.
FACE_AXES = np.array(
    [
        [[0, 1, 0], [1, 0, 0], [0, 0, 1]],
        [[0, 0, 1], [1, 0, 0], [0, -1, 0]],
        [[1, 0, 0], [0, 0, -1], [0, -1, 0]],
        [[0, 0, -1], [-1, 0, 0], [0, -1, 0]],
        [[-1, 0, 0], [0, 0, 1], [0, -1, 0]],
        [[0, -1, 0], [1, 0, 0], [0, 0, -1]],
    ],
    dtype=np.float64,
)
_OVERLAP = 1e-6  # of neighbouring faces, so that rounding leaves no pixel between them
_LEVEL = 1e-12  # the slope that stands in for none


def render_view(faces: list[np.ndarray], rotation: np.ndarray, view: int) -> np.ndarray:
    """One (480, 640, 3) view from six square faces and the (3, 3) rotation of the viewpoint's pose."""
    size = len(faces[0])
    origin, across, down = view_rays(view, np.array([0.5, 1.5, 0.5]), np.array([0.5, 0.5, 1.5]))
    # The simulator looks up the world direction d in the cube map at -R^T d.
    pixel_to_cube = -rotation.T @ np.column_stack([across - origin, down - origin, origin])
    face_to_pixel = np.array([[size - 1, size, 0], [size - 1, 0, size], [2, 0, 0]]) / 2
    image = np.zeros((VIEW_HEIGHT, VIEW_WIDTH, 3), dtype=np.uint8)
    for face, axes in zip(faces, FACE_AXES, strict=True):
        first, stop = _columns_on_face(axes @ pixel_to_cube)
        if not len(rows := np.flatnonzero(first < stop)):
            continue
        top, bottom = rows[0], rows[-1] + 1
        left, right = first[rows].min(), stop[rows].max()
        warped = cv2.warpPerspective(
            face,
            face_to_pixel @ axes @ pixel_to_cube @ np.array([[1, 0, left], [0, 1, top], [0, 0, 1]]),
            (int(right - left), int(bottom - top)),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        columns = np.arange(left, right, dtype=np.int16)
        meets = (columns >= first[top:bottom, None]) & (columns < stop[top:bottom, None])
        cv2.copyTo(warped, meets.view(np.uint8), image[top:bottom, left:right])
    return image


def _columns_on_face(pixel_to_face: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row of a view, the first column whose ray meets a face, and the one after the last.

    Args:
        pixel_to_face: (3, 3) from a pixel (x, y, 1) to its ray along the face's outward, rightward and downward axis.
    """
    # A ray meets the face if it goes further outward than to any side. Each side is a line in the view.
    outward = (1 + _OVERLAP) * pixel_to_face[0]
    slopes, by_row, offsets = np.concatenate([outward - pixel_to_face[1:], outward + pixel_to_face[1:]]).T[..., None]
    slopes = np.where(np.abs(slopes) < _LEVEL, _LEVEL, slopes)
    crossings = -(by_row * np.arange(VIEW_HEIGHT) + offsets) / slopes
    first = np.ceil(np.where(slopes > 0, crossings, 0).max(axis=0))
    stop = np.floor(np.where(slopes < 0, crossings, VIEW_WIDTH).min(axis=0)) + 1
    return first.clip(0, VIEW_WIDTH).astype(np.int16), stop.clip(0, VIEW_WIDTH).astype(np.int16)
