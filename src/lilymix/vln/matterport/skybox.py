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


def render_view(faces: list[np.ndarray], rotation: np.ndarray, view: int) -> np.ndarray:
    """One (480, 640, 3) view from six square faces and the (3, 3) rotation of the viewpoint's pose."""
    size = len(faces[0])
    origin, across, down = view_rays(view, np.array([0.5, 1.5, 0.5]), np.array([0.5, 0.5, 1.5]))
    # The simulator looks up the world direction d in the cube map at -R^T d.
    pixel_to_cube = -rotation.T @ np.column_stack([across - origin, down - origin, origin])
    face_to_pixel = np.array([[size - 1, size, 0], [size - 1, 0, size], [2, 0, 0]]) / 2
    x, y = np.arange(VIEW_WIDTH, dtype=np.float32), np.arange(VIEW_HEIGHT, dtype=np.float32)[:, None]
    image = np.zeros((VIEW_HEIGHT, VIEW_WIDTH, 3), dtype=np.uint8)
    nearest = np.zeros((VIEW_HEIGHT, VIEW_WIDTH), dtype=np.float32)
    for face, axes in zip(faces, FACE_AXES, strict=True):
        # A ray meets the face whose outward axis it follows most closely.
        a, b, c = (axes[0] @ pixel_to_cube).tolist()
        alignment = a * x + (b * y + c)
        meets = alignment > nearest
        if meets.any():
            warped = cv2.warpPerspective(
                face,
                face_to_pixel @ axes @ pixel_to_cube,
                (VIEW_WIDTH, VIEW_HEIGHT),
                flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
                borderMode=cv2.BORDER_REPLICATE,
            )
            image = cv2.copyTo(warped, meets.view(np.uint8), image)
            nearest = np.maximum(nearest, alignment)
    return image
