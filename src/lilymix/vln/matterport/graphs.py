"""Navigation graphs from Matterport3D's connectivity files. Headings are atan2(dx, dy) in radians, right positive."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import dijkstra

from lilymix.errors import LilymixError, check_all
from lilymix.textfiles import read_json

SUFFIX = "_connectivity.json"
# All shortest paths are kept in memory. Matterport3D's largest building has 349 viewpoints.
MAX_VIEWPOINTS = 5000
MAX_FILE_BYTES = 2**30  # a file is parsed whole, and one of that many viewpoints takes about 350 MB


@dataclass(frozen=True, eq=False)
class Graph:
    """One building. Viewpoints are numbered by their place in `viewpoints`."""

    scan: str
    viewpoints: tuple[str, ...]
    poses: np.ndarray  # (V, 4, 4), camera to world
    edges: np.ndarray  # (V, V) bool, symmetric

    @cached_property
    def index(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.viewpoints)}

    @cached_property
    def positions(self) -> np.ndarray:
        """(V, 3) in metres, z up."""
        return np.ascontiguousarray(self.poses[:, :3, 3])

    @cached_property
    def neighbours(self) -> list[np.ndarray]:
        return [np.flatnonzero(row) for row in self.edges]

    @property
    def linked_viewpoints(self) -> list[str]:
        """Those that a walk can reach, and that therefore need features."""
        return [name for name, linked in zip(self.viewpoints, self.neighbours, strict=True) if len(linked)]

    @cached_property
    def _shortest(self) -> tuple[np.ndarray, np.ndarray]:
        sources, targets = np.nonzero(self.edges)
        lengths = np.linalg.norm(self.positions[sources] - self.positions[targets], axis=1)
        # To a sparse matrix, an edge of length zero would be no edge.
        weights = csr_matrix((np.maximum(lengths, 1e-12), (sources, targets)), shape=self.edges.shape)
        return dijkstra(weights, return_predecessors=True)

    @property
    def distances(self) -> np.ndarray:
        """(V, V) metres along the graph; infinite between unconnected viewpoints."""
        return self._shortest[0]

    @cached_property
    def shortest_steps(self) -> np.ndarray:
        """(V, V) how many edges each shortest path has; 0 between unconnected viewpoints."""
        distances, parents = self._shortest
        steps = np.zeros(distances.shape, dtype=np.int32)
        targets = np.arange(len(steps))
        # As in `shortest_path`, a row's paths lead to its own viewpoint. Nearer sources are counted first.
        for sources in distances.argsort(axis=1, kind="stable").T:
            onward = parents[targets, sources]
            steps[targets, sources] = np.where(onward < 0, 0, steps[targets, onward.clip(0)] + 1)
        return steps.T

    def shortest_path(self, source: int, target: int) -> list[int]:
        if math.isinf(self.distances[source, target]):
            raise LilymixError(f"In {self.scan}, no path joins {self.viewpoints[source]} to {self.viewpoints[target]}.")
        path = [source]
        while path[-1] != target:
            path.append(int(self._shortest[1][target, path[-1]]))
        return path

    def length(self, path: Sequence[int]) -> float:
        return float(self.distances[list(path[:-1]), list(path[1:])].sum())

    def direction(self, source: int, target: int) -> tuple[float, float]:
        """The heading in [0, 2 pi) and the elevation at which `target` lies from `source`."""
        dx, dy, dz = (self.positions[target] - self.positions[source]).tolist()
        return math.atan2(dx, dy) % math.tau, math.atan2(dz, math.hypot(dx, dy))

    def headings(self, path: Sequence[int], start_heading: float) -> list[float]:
        """The heading on arriving at each viewpoint of a path."""
        return [start_heading, *(self.direction(a, b)[0] for a, b in pairwise(path))]

    def path_indices(self, names: Sequence[str], where: str) -> list[int]:
        """Viewpoint ids as indices, without turns on the spot. Every step must follow an edge."""
        path: list[int] = []
        for name in names:
            number = self.index.get(name)
            if number is None:
                raise LilymixError(f"{where}: {name!r} is not a viewpoint of building {self.scan}.")
            if path and number == path[-1]:
                continue
            if path and not self.edges[path[-1], number]:
                raise LilymixError(
                    f"{where}: the step from {self.viewpoints[path[-1]]} to {name} is no edge of building "
                    f"{self.scan}. List every viewpoint on the way."
                )
            path.append(number)
        return path


def read_graph(path: Path) -> Graph:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise LilymixError(f"{path} is over the limit of 1 GiB. A building has at most {MAX_VIEWPOINTS:,} viewpoints.")
    records = read_json(path)
    if isinstance(records, list) and len(records) > MAX_VIEWPOINTS:
        raise LilymixError(f"{path} has {len(records):,} viewpoints; the limit is {MAX_VIEWPOINTS:,} a building.")
    try:
        count = len(records)
        included = np.flatnonzero([bool(record["included"]) for record in records])
        names = tuple(records[i]["image_id"].strip() for i in included)
        poses = np.array([record["pose"] for record in records], dtype=np.float64).reshape(count, 4, 4)[included]
        edges = np.array([record["unobstructed"] for record in records], dtype=bool).reshape(count, count)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise LilymixError(
            f"{path} is not a connectivity file ({error!r}). It must list viewpoints, each with image_id, included, "
            "a pose of 16 numbers and one unobstructed flag for every viewpoint."
        ) from error
    if not names or len(set(names)) < len(names) or not np.isfinite(poses).all():
        raise LilymixError(f"{path} must hold included viewpoints with distinct ids and finite poses.")
    edges = edges[np.ix_(included, included)]
    return Graph(path.name.removesuffix(SUFFIX), names, poses, (edges | edges.T) & ~np.eye(len(names), dtype=bool))


class Graphs:
    """The graphs of a connectivity folder, each read on first use: `Graphs(folder)[scan]`."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        # Scans are looked up in this listing, so that a name in an annotation file never becomes a path.
        self.files = {path.name.removesuffix(SUFFIX): path for path in sorted(self.folder.glob(f"*{SUFFIX}"))}
        if not self.files:
            raise LilymixError(
                f"{folder} is not a folder of SCAN{SUFFIX} files. Give the `connectivity` folder of the "
                "Matterport3DSimulator repository."
            )
        self._graphs: dict[str, Graph] = {}

    def check(self, scans: Iterable[str]) -> None:
        """Read these graphs now, and name every one that is faulty or missing."""
        check_all(self.__getitem__, sorted(set(scans)))

    def __getitem__(self, scan: str) -> Graph:
        if scan not in self._graphs:
            if scan not in self.files:
                raise LilymixError(f"{self.folder} has no {scan}{SUFFIX}. Add that building's graph.")
            self._graphs[scan] = read_graph(self.files[scan])
        return self._graphs[scan]
