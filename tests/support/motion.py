"""Footage with a known heading, and edits of it, for the tests and the benchmark of turns and cuts."""

from functools import cache

import numpy as np

from lilymix.demo.houses import make_house
from lilymix.demo.rendering import Renderer
from lilymix.demo.walks import plan_walk
from lilymix.models.inverse_action import InverseActionModel
from lilymix.tours.action_model.default import default_action_model
from lilymix.tours.motion.heading import HeadingTracker
from lilymix.tours.motion.matching import FrameMatcher


@cache
def house(seed):
    plan = make_house(seed)
    return Renderer(plan), plan_walk(plan, seed)


def walk(seed, start, stop, step=1):
    """Frames `start` to `stop` of a demo walk at 5 fps, and their true headings from 0."""
    renderer, truth = house(seed)
    indices = list(range(start, stop, step))
    images = [renderer.render(truth.positions[i], truth.headings[i], truth.elevations[i]) for i in indices]
    return images, truth.headings[indices] - truth.headings[start]


def views(seed, headings, moves=None, elevation=-10.0):
    """Views from where a demo walk stands in its second room, after `moves` (right, ahead) in metres."""
    renderer, truth = house(seed)
    visit = truth.visits[1]
    index = int(np.searchsorted(truth.times, visit.start + 1.5))
    facing = np.radians(visit.heading)
    axes = np.array([[np.cos(facing), -np.sin(facing), 0], [np.sin(facing), np.cos(facing), 0]])
    moves = np.zeros((len(headings), 2)) if moves is None else np.array(moves)
    return [
        renderer.render(truth.positions[index] + move @ axes, visit.heading + heading, elevation)
        for heading, move in zip(headings, moves, strict=True)
    ]


def follow(model, images, fps=5, every=1, **settings):
    tracker = HeadingTracker(FrameMatcher(model), **settings)
    for index, image in enumerate(images):
        tracker.add(image, index / fps, sampled=index % every == 0)
    return tracker.finish()


def dissolve(first, second, length):
    """Both clips go on moving while the last `length` frames of one mix with the first of the other."""
    shares = np.arange(1, length + 1) / (length + 1)
    mixed = [(a * (1 - s) + b * s).astype(np.uint8) for a, b, s in zip(first[-length:], second, shares, strict=False)]
    return [*first[:-length], *mixed, *second[length:]]


def fade(first, second):
    """Out to black and in again."""
    out = [(image * level).astype(np.uint8) for image, level in zip(first[-3:], (0.6, 0.3, 0), strict=True)]
    back = [(image * level).astype(np.uint8) for image, level in zip(second[:3], (0, 0.3, 0.6), strict=True)]
    return [*first[:-3], *out, *back, *second[3:]]


@cache
def trained_model():
    """What a build uses by default."""
    return InverseActionModel.from_pretrained(default_action_model()).eval()
