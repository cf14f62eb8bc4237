"""Buildings as an agent or a ranker sees them: a graph, and features at each viewpoint."""

import math
from collections.abc import Iterable, Sequence
from itertools import product

import numpy as np

from lilymix.errors import LilymixError, check_all
from lilymix.models.lily import Node
from lilymix.models.lily.observation_lily import Observation, Views, angle_between
from lilymix.vln.features.store import FeatureStore, ViewpointFeatures
from lilymix.vln.matterport.graphs import Graph, Graphs
from lilymix.vln.matterport.views import VIEW_STEP


def _as_views(found: ViewpointFeatures) -> Views:
    return Views(found.features, found.headings, found.elevations, found.boxes, found.object_ids)


class Environment:
    """Holds nothing about goals, so whatever is computed from an `Environment` and a `Query` cannot have used them."""

    def __init__(self, graphs: Graphs, views: FeatureStore, objects: FeatureStore | None = None) -> None:
        if views.kind == "objects":
            raise LilymixError(f"{views.source} holds objects. Give it as --object_features, and views as --features.")
        if objects is not None and objects.kind != "objects":
            raise LilymixError(f"{objects.source} holds no obj_ids, so it is not a file of object features.")
        self.graphs, self.views, self.objects = graphs, views, objects
        self._observations: dict[tuple[str, str], Observation] = {}

    def check_covers(self, scans: Iterable[str]) -> None:
        stores = [self.views] if self.objects is None else [self.views, self.objects]
        check_all(lambda job: job[1].check_covers(self.graphs[job[0]]), product(sorted(set(scans)), stores))

    def observe(self, scan: str, viewpoint: str, mirrored: bool = False) -> Observation:
        """All that an agent is given at a viewpoint."""
        if (scan, viewpoint) not in self._observations:
            graph = self.graphs[scan]
            nodes = [graph.index[viewpoint], *graph.neighbours[graph.index[viewpoint]]]
            self._observations[scan, viewpoint] = Observation.of(
                {graph.viewpoints[node]: graph.positions[node] for node in nodes},
                _as_views(self.views.at(scan, viewpoint)),
                None if self.objects is None else _as_views(self.objects.at(scan, viewpoint)),
                regions=self.views.kind == "regions",
            )
        observation = self._observations[scan, viewpoint]
        return observation.mirrored if mirrored else observation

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
