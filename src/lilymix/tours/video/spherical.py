"""Tell a 360-degree panorama from an ordinary picture. Edited and downloaded copies have no metadata that says so."""

from collections.abc import Iterable

import numpy as np

FLATTEN = "v360=e:flat:h_fov=90:v_fov=60:w=960:h=540"  # FFmpeg's filter for the view ahead
_MIN_ASPECT = 1.7  # a panorama is 2:1, and YouTube squeezes it to 16:9
_MIN_CONTRAST = 4.0  # grey levels between distant columns
_MAX_SEAM = 0.25  # of that contrast


def is_spherical(frames: Iterable[np.ndarray]) -> bool:
    """Whether the right edge runs on into the left one, in two thirds of the (H, W) frames that have any contrast."""
    joined = []
    for grey in frames:
        height, width = grey.shape
        columns = grey.astype(np.float32).T
        contrast = np.abs(columns - np.roll(columns, width // 3, axis=0)).mean()
        # A plain wall or a bar at both sides would join up too, so the edges must show something.
        if contrast > _MIN_CONTRAST and columns[0].std() > _MIN_CONTRAST:
            seam = np.abs(columns[0] - columns[-1]).mean()
            joined.append(width >= _MIN_ASPECT * height and seam < _MAX_SEAM * contrast)
    return len(joined) > 1 and 3 * sum(joined) >= 2 * len(joined)
