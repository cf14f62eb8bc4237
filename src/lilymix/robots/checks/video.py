"""A camera that is black, or whose picture stands while the robot moves."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

from lilymix.errors import LilymixError
from lilymix.robots.checks.peers import EpisodeFault, Flagged, longest_run

SAMPLES = 17
_SIDE = 24
# Grey levels of 255. Compression moves a still picture by a few.
_BLACK, _UNCHANGED, _OTHER_SCENE = 12, 3, 12
_LEAST_SHARE = 0.2


def sampled_steps(steps: int) -> np.ndarray:
    return np.linspace(0, steps - 1, SAMPLES).round().astype(int)


def small_grey(jpeg: bytes) -> np.ndarray:
    try:
        with Image.open(io.BytesIO(jpeg)) as image:
            image.draft("L", (_SIDE, _SIDE))
            return np.asarray(image.convert("L").resize((_SIDE, _SIDE), Image.Resampling.BOX))
    except OSError as error:
        raise LilymixError("The dataset has a damaged image. Build it again.") from error


def show_one_scene(first: np.ndarray, second: np.ndarray) -> bool:
    """Of two episodes' sampled frames. A script gives the same numbers in different scenes."""
    return bool(np.quantile(abs(first.astype(int) - second), 0.99) <= _OTHER_SCENE)


def find_bad_video(
    camera: str, frames: Sequence[np.ndarray], states: Sequence[np.ndarray], scale: np.ndarray
) -> Flagged:
    """`frames` are each episode's (SAMPLES, H, W). A camera that is black in most episodes is merely not in use."""
    steps = np.array([sampled_steps(len(state)) for state in states])
    black = np.array([own.max((1, 2)) <= _BLACK for own in frames])
    unchanged = np.array([abs(np.diff(own.astype(int), axis=0)).max((1, 2)) <= _UNCHANGED for own in frames])
    motion = np.array(
        [np.linalg.norm(np.diff(s[at] / scale, axis=0), axis=1) for s, at in zip(states, steps, strict=True)]
    )
    moved = (motion >= 0.3 * np.median(motion)) & (np.diff(steps) > 0)
    for check, shares, marks, text in (
        ("black video", black.mean(1), black, "is black in {:.0%} of the frames that were sampled"),
        (
            "frozen video",
            (unchanged & moved & ~black[:, 1:]).sum(1) / moved.sum(1).clip(4),
            unchanged,
            "does not change during {:.0%} of the robot's motion",
        ),
    ):
        usual = np.quantile(shares, 0.6)
        for episode in np.flatnonzero(shares >= _LEAST_SHARE + 2 * usual).tolist():
            first, beyond = longest_run(marks[episode])
            start, stop = steps[episode, [first, min(beyond, SAMPLES - 1)]].tolist()
            reason = f"The camera {camera} {text.format(shares[episode])}; {usual:.0%} is usual."
            yield episode, EpisodeFault(check, reason, start, stop + 1, camera=camera)
