"""The benchmarks' official metrics of one walk. Distances are metres along the graph; rates are per cent."""

import math
from collections.abc import Sequence

import numpy as np

from lilymix.vln.matterport.graphs import Graph
from lilymix.vln.matterport.objects import BoundingBoxes

SUCCESS_DISTANCE = 3.0
METRICS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(["r2r", "r4r", "rxr"], ("tl", "ne", "osr", "sr", "spl", "ndtw", "sdtw", "cls")),
    "reverie": ("tl", "osr", "sr", "spl", "rgs", "rgspl"),
}
LOWER_IS_BETTER = ("tl", "ne")
# What chooses a checkpoint. R4R's and RxR's true paths are not the shortest, so SPL would reward leaving them.
MAIN_METRICS = {"r2r": "spl", "r4r": "ndtw", "rxr": "ndtw", "reverie": "spl"}


def goal_viewpoints(graph: Graph, end: int, object_id: str | None, boxes: BoundingBoxes | None) -> list[int]:
    """Where stopping succeeds: near the `end` of the true path, or in REVERIE wherever the target can be seen."""
    if object_id is None or boxes is None:
        return np.flatnonzero(graph.distances[end] < SUCCESS_DISTANCE).tolist()
    return [node for name, node in graph.index.items() if object_id in boxes.visible(graph.scan, name)]


def dynamic_time_warping(costs: np.ndarray) -> float:
    """The cost of the cheapest monotonic alignment of two sequences, given the (M, N) costs of their pairs."""
    above = [0.0] + [math.inf] * costs.shape[1]
    for row in costs.tolist():
        current = [math.inf]
        for column, cost in enumerate(row):
            current.append(cost + min(above[column], above[column + 1], current[column]))
        above = current
    return above[-1]


def path_efficiency(shortest: float, walked: float) -> float:
    return 1.0 if walked <= shortest else shortest / walked


def coverage_weighted_by_length(costs: np.ndarray, walked: float, true_length: float) -> float:
    """CLS (Jain et al., 2019) from the (walk, true path) distances."""
    coverage = float(np.exp(-costs.min(axis=0) / SUCCESS_DISTANCE).mean())
    expected = coverage * true_length
    return coverage if expected == walked else coverage * expected / (expected + abs(expected - walked))


def r2r_metrics(graph: Graph, walk: Sequence[int], true_path: Sequence[int]) -> dict[str, float]:
    costs = graph.distances[np.ix_(walk, true_path)]
    walked, error = graph.length(walk), float(costs[-1, -1])
    success = 100.0 * (error < SUCCESS_DISTANCE)
    ndtw = math.exp(-dynamic_time_warping(costs) / (SUCCESS_DISTANCE * len(true_path)))
    return {
        "tl": walked,
        "ne": error,
        "osr": 100.0 * bool(costs[:, -1].min() < SUCCESS_DISTANCE),
        "sr": success,
        "spl": success * path_efficiency(float(graph.distances[true_path[0], true_path[-1]]), walked),
        "ndtw": 100.0 * ndtw,
        "sdtw": success * ndtw,
        "cls": 100.0 * coverage_weighted_by_length(costs, walked, graph.length(true_path)),
    }


def reverie_metrics(
    graph: Graph, walk: Sequence[int], true_path: Sequence[int], visible: Sequence[bool], right_object: bool
) -> dict[str, float]:
    """`visible` says for each viewpoint of the walk whether the target can be seen from it.

    As in REVERIE's evaluator, naming the right object counts wherever the walk ended.
    """
    walked = graph.length(walk)
    efficiency = path_efficiency(float(graph.distances[true_path[0], true_path[-1]]), walked)
    return {
        "tl": walked,
        "osr": 100.0 * any(visible),
        "sr": 100.0 * visible[-1],
        "spl": 100.0 * visible[-1] * efficiency,
        "rgs": 100.0 * right_object,
        "rgspl": 100.0 * right_object * efficiency,
    }
