"""Buildings as an agent or a ranker sees them: a graph, and features at each viewpoint."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from lilymix.errors import LilymixError, check_all
from lilymix.models.lily import Node
from lilymix.vln.features.store import FeatureStore, ViewpointFeatures
from lilymix.vln.matterport.graphs import Graph, Graphs
from lilymix.vln.matterport.views import VIEW_STEP, nearest_view

# A detected region belongs to a direction if it lies within this angle of it.
REGION_ANGLE = math.radians(45)


@dataclass(frozen=True)
class Neighbours:
    """A viewpoint's D neighbours. Row 0 of each array is the viewpoint itself, and row 1 + i is neighbour i."""

    nodes: np.ndarray  # (1 + D,)
    features: np.ndarray  # (1 + D, F) float16: the whole panorama's mean, then what lies towards each neighbour
    directions: np.ndarray  # (1 + D, 2): heading and elevation
    offsets: np.ndarray  # (1 + D, 2): the step's length and rise


def angle_between(headings: np.ndarray, heading: float) -> np.ndarray:
    return np.abs((headings - heading + math.pi) % math.tau - math.pi)


class Environment:
    """Holds nothing about goals, so whatever is computed from an `Environment` and a `Query` cannot have used them."""

    def __init__(self, graphs: Graphs, views: FeatureStore, objects: FeatureStore | None = None) -> None:
        if views.kind == "objects":
            raise LilymixError(f"{views.source} holds objects. Give it as --object_features, and views as --features.")
        if objects is not None and objects.kind != "objects":
            raise LilymixError(f"{objects.source} holds no obj_ids, so it is not a file of object features.")
        self.graphs, self.views, self.objects = graphs, views, objects
        self._neighbours: dict[tuple[str, int], Neighbours] = {}

    def check_covers(self, scans: Iterable[str]) -> None:
        stores = [self.views] if self.objects is None else [self.views, self.objects]
        check_all(lambda job: job[1].check_covers(self.graphs[job[0]]), product(sorted(set(scans)), stores))

    def neighbours(self, graph: Graph, node: int) -> Neighbours:
        if (graph.scan, node) not in self._neighbours:
            views = self.views.at(graph.scan, graph.viewpoints[node])
            nodes = np.array([node, *graph.neighbours[node]])
            directions = [graph.direction(node, other) for other in nodes]
            features = [views.features.mean(0, dtype=np.float32), *(self._towards(views, *d) for d in directions[1:])]
            steps = graph.positions[nodes] - graph.positions[node]
            offsets = np.column_stack([np.linalg.norm(steps, axis=1), steps[:, 2]])
            self._neighbours[graph.scan, node] = Neighbours(
                nodes, np.array(features, dtype=np.float16), np.array(directions), offsets
            )
        return self._neighbours[graph.scan, node]

    def _towards(self, views: ViewpointFeatures, heading: float, elevation: float) -> np.ndarray:
        if self.views.kind == "views":
            return views.features[nearest_view(heading, elevation)]
        angles = angle_between(views.headings, heading)
        return views.features[angles <= max(REGION_ANGLE, angles.min())].mean(0, dtype=np.float32)

    def select_views(self, views: ViewpointFeatures, heading: float, count: int) -> np.ndarray | slice:
        """At most `count` rows: the level views nearest a heading before any that look up or down."""
        if self.views.kind == "regions" or count >= len(views.features):
            return slice(count)  # no copy, which for a batch of candidates with regions would take gigabytes
        tilted = np.abs(views.elevations) > VIEW_STEP / 2
        return np.argsort(angle_between(views.headings, heading) + math.tau * tilted, kind="stable")[:count]

    def path_nodes(
        self, graph: Graph, path: Sequence[int], start_heading: float, views_per_node: int
    ) -> tuple[list[Node], list[np.ndarray]]:
        """A path as Lily's nodes, and the class logits of each node's views."""
        headings = graph.headings(path, start_heading)
        nodes, logits = [], []
        for node, heading, next_heading in zip(path, headings, [*headings[1:], headings[-1]], strict=True):
            views = self.views.at(graph.scan, graph.viewpoints[node])
            rows = self.select_views(views, next_heading, views_per_node)
            # A node's mean token looks at heading zero. Pre-training on tours makes that the direction of travel;
            # the original checkpoints, which take regions, make it the building's north.
            zero = 0.0 if self.views.kind == "regions" else heading
            angles = (views.headings[rows] - zero, views.elevations[rows], heading - zero, next_heading - zero)
            nodes.append(Node(views.features[rows], *angles, views.boxes[rows]))
            logits.append(views.class_logits[rows])
        return nodes, logits
