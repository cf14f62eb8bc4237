"""A walk and its true path seen from above, as the coordinates of a square SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from lilymix.vln.matterport.graphs import Graph

SIZE = 300
MARGIN = 1.5  # metres around the paths
FLOOR_REACH = 1.0  # metres above and below them, within which a viewpoint is on their floor

Point = tuple[float, float]


@dataclass(frozen=True)
class TopDownPlot:
    """Pixels from the top left corner. The agent starts facing up, so its left and right are the page's."""

    edges: list[tuple[Point, Point]]
    goals: list[Point]
    true_path: list[Point]
    walk: list[Point]
    metre: float


def top_down_plot(
    graph: Graph, walk: Sequence[int], true_path: Sequence[int], goals: Sequence[int], heading: float
) -> TopDownPlot:
    """`goals` are the viewpoints at which stopping succeeds. Only the floors that the paths touch are drawn."""
    right = (math.cos(heading), -math.sin(heading))
    ahead = (math.sin(heading), math.cos(heading))
    places = graph.positions[:, :2] @ np.array([right, ahead]).T
    passed = [*walk, *true_path]
    low = places[passed].min(0)
    high = places[passed].max(0)
    metre = SIZE / ((high - low).max() + 2 * MARGIN)
    pixels = (SIZE / 2 + (places - (low + high) / 2) * (metre, -metre)).round().astype(int)
    points = [(x, y) for x, y in pixels.tolist()]
    on_floor = np.abs(graph.positions[:, 2:] - graph.positions[passed, 2]).min(1) <= FLOOR_REACH
    in_frame = ((pixels >= 0) & (pixels <= SIZE)).all(1)
    drawn = np.triu(graph.edges) & np.outer(on_floor, on_floor) & np.logical_or.outer(in_frame, in_frame)
    edges = [(points[a], points[b]) for a, b in np.argwhere(drawn).tolist()]
    goal_points, true_points, walk_points = ([points[node] for node in nodes] for nodes in (goals, true_path, walk))
    return TopDownPlot(edges, goal_points, true_points, walk_points, round(float(metre), 2))


def with_midpoints(path: Sequence[Point]) -> list[tuple[Point, Point, Point]]:
    """Each step's start, middle and end. SVG puts an arrow on the middle point."""
    return [(a, ((a[0] + b[0]) / 2, (a[1] + b[1]) / 2), b) for a, b in pairwise(path)]


def svg_points(points: Sequence[Point]) -> str:
    return "".join([f"{x},{y} " for x, y in points])


def svg_lines(lines: Sequence[tuple[Point, Point]]) -> str:
    """A path's `d`. A report has very many of these numbers, which a template would escape one by one."""
    return "".join([f"M{start[0]},{start[1]} {end[0]},{end[1]} " for start, end in lines])
