"""`vln augment`: new paths in R2R's training buildings, with our instructions, as a file in R2R's format."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from lilymix.errors import LilymixError, check_all, format_list
from lilymix.fingerprints import stable_seed
from lilymix.hub.output import OutputFolder
from lilymix.options import option
from lilymix.sharing import shared_map
from lilymix.textfiles import StrPath
from lilymix.tours.events.graph import Viewpoint, route_on_graph
from lilymix.tours.language.paraphrase import in_common_words, paraphrase
from lilymix.tours.language.route import Enter
from lilymix.tours.language.wording import Clause, write_clauses
from lilymix.tours.schema import UNNAMED
from lilymix.vln.features.caption_labels import captioned_viewpoint
from lilymix.vln.features.captions import caption_files, read_captions
from lilymix.vln.matterport.annotations import load_split, split_names
from lilymix.vln.matterport.graphs import Graph, Graphs
from lilymix.workers import batched, frozen_heap

SPLIT = "augmented"
AUGMENTED_FILE = f"R2R_{SPLIT}.json"
FIRST_PATH_ID = 1_000_000  # R2R's own are below 10,000
# R2R's paths are shortest paths of these sizes.
MIN_METRES = 5.0
MIN_VIEWPOINTS, MAX_VIEWPOINTS = 5, 7
# Each instruction overlooks this share of the kinds of landmark, or the commonest would be the only ones named.
OVERLOOKED = 0.35
BATCH_PATHS = 2000


@dataclass
class AugmentSettings:
    """The settings of `augment_paths`.

    ```python
    from lilymix import AugmentSettings

    settings = AugmentSettings("annotations", "connectivity", output_dir="augmented", paths=1000)
    ```
    """

    annotations: str = field(metadata={"help": "A folder of R2R_SPLIT.json, or a built dataset."})
    connectivity: str = field(metadata={"help": "The folder of SCAN_connectivity.json files."})
    output_dir: str = field(metadata={"help": f"Where to write {AUGMENTED_FILE}."})
    split: str = option("train", "The split whose buildings are used.")
    paths: int = option(100_000, "The most paths to write. Each has one instruction.")
    seed: int = option(0, "Seeds the paths and their wording.")
    num_proc: int | None = option(
        None, "How many processes to use. By default one for each core, when there is enough work."
    )

    def __post_init__(self) -> None:
        for name in ("paths", "num_proc"):
            if getattr(self, name) is not None and getattr(self, name) < 1:
                raise LilymixError(f"{name} is {getattr(self, name)}; it must be 1 or more.")


@dataclass(frozen=True)
class AugmentResult:
    file: Path
    buildings: int
    paths: int
    example: str


@dataclass(frozen=True)
class _Building:
    graph: Graph
    texts: dict[str, list[str]]  # of each viewpoint's views
    ends: np.ndarray  # (P, 2) the start and the goal of each path to write
    rng: np.random.Generator


@frozen_heap()
def augment_paths(captions: StrPath, settings: AugmentSettings) -> AugmentResult:
    """Write R2R_augmented.json: shortest paths that no split of R2R has, each with an instruction.

    ```python
    from lilymix import AugmentSettings, augment_paths

    print(augment_paths("captions", AugmentSettings("annotations", "connectivity", "augmented", paths=10)).example)
    ```

    `captions` holds a SCAN.json for each building, as for `extract_features`. No human instruction is read.
    """
    training = load_split(settings.annotations, "r2r", settings.split)
    scans = sorted({episode.scan for episode in training})
    # An earlier output may lie among the splits, and must not change this one.
    others = (name for name in split_names(settings.annotations, "r2r") if name not in (settings.split, SPLIT))
    splits = [training, *(load_split(settings.annotations, "r2r", name) for name in others)]
    taken = {(episode.scan, episode.path[0], episode.path[-1]) for split in splits for episode in split}
    ids = (episode.instr_id.partition("_")[0] for split in splits for episode in split)
    first_id = max([FIRST_PATH_ID, *(int(path_id) + 1 for path_id in ids if path_id.isdecimal())])
    graphs = Graphs(settings.connectivity)
    graphs.check(scans)
    files = caption_files(Path(captions))
    if missing := [f"{scan}.json" for scan in scans if scan not in files]:
        raise LilymixError(f"{captions} lacks the captions of training buildings: {format_list(missing)}. Add them.")

    ends = {scan: _free_ends(graphs[scan], taken) for scan in scans}
    counts = share_equally(settings.paths, [len(pairs) for pairs in ends.values()])
    if not any(counts):
        raise LilymixError(
            f"The buildings of {settings.split} have no new shortest path of {MIN_VIEWPOINTS} to {MAX_VIEWPOINTS} "
            f"viewpoints and over {MIN_METRES:g} m. Check that {settings.connectivity} is in metres."
        )

    def prepare(job: tuple[str, int]) -> _Building:
        scan, count = job
        rng = np.random.default_rng(stable_seed("augment", settings.seed, scan))
        return _Building(
            graphs[scan], read_captions(files[scan], graphs[scan]), rng.permutation(ends[scan])[:count], rng
        )

    with OutputFolder(settings.output_dir, "vln-augmented", [AUGMENTED_FILE]) as output:
        batches = batched(check_all(prepare, zip(scans, counts, strict=True)), lambda each: len(each.ends), BATCH_PATHS)
        worded = shared_map(_word_paths, batches, settings.num_proc, "Wording the paths", "buildings")
        records = [record for batch in worded for record in batch]
        lines = (json.dumps({"path_id": first_id + number, **record}) for number, record in enumerate(records))
        (output.stage / AUGMENTED_FILE).write_text("[\n" + ",\n".join(lines) + "\n]\n", encoding="utf-8")
        output.commit()
    buildings = int(np.count_nonzero(counts))
    return AugmentResult(output.path / AUGMENTED_FILE, buildings, len(records), records[0]["instructions"][0])


def share_equally(total: int, sizes: Sequence[int]) -> list[int]:
    """As equal counts as the sizes allow. By size, a few large open buildings would give most of the paths."""
    counts = [0] * len(sizes)
    for done, index in enumerate(np.argsort(sizes, kind="stable").tolist()):
        counts[index] = min(sizes[index], (total - sum(counts)) // (len(sizes) - done))
    return counts


def paths_like_r2r(graph: Graph) -> np.ndarray:
    """(V, V) whether the shortest path from one viewpoint to another has the size of R2R's."""
    sizes = graph.shortest_steps + 1
    return (graph.distances > MIN_METRES) & (sizes >= MIN_VIEWPOINTS) & (sizes <= MAX_VIEWPOINTS)


def _free_ends(graph: Graph, taken: set[tuple[str, str, str]]) -> np.ndarray:
    """(P, 2) the start and the goal of each path like R2R's that is not one of its own."""
    fits = paths_like_r2r(graph)
    for scan, start, goal in taken:
        if scan == graph.scan and start in graph.index and goal in graph.index:
            fits[graph.index[start], graph.index[goal]] = False
    return np.argwhere(fits)


def _word_paths(buildings: Sequence[_Building]) -> list[dict[str, Any]]:
    return [record for each in buildings for record in _records(each.graph, each.texts, each.ends, each.rng)]


def _records(
    graph: Graph, texts: dict[str, list[str]], ends: np.ndarray, rng: np.random.Generator
) -> Iterator[dict[str, Any]]:
    viewpoints = {name: captioned_viewpoint(graph.positions[graph.index[name]], views) for name, views in texts.items()}
    for start, goal in ends.tolist():
        names = [graph.viewpoints[index] for index in graph.shortest_path(start, goal)]
        heading = round(rng.uniform(0, math.tau), 3)
        path = _overlook(_settle_rooms([viewpoints[name] for name in names]), rng)
        seed = int(rng.integers(2**63))
        # People do name plants and vases, so an agent must learn those too.
        route = route_on_graph(path, math.degrees(heading), decor=())
        clauses = in_common_words(write_clauses(route, seed), seed + 2)
        yield {
            "scan": graph.scan,
            "path": names,
            "heading": heading,
            "distance": round(float(graph.distances[start, goal]), 2),
            "instructions": [paraphrase([clause for clause in clauses if not _enters_unnamed(clause)], seed + 1)],
        }


def _settle_rooms(path: Sequence[Viewpoint]) -> list[Viewpoint]:
    """A shortest path does not leave a room for one viewpoint, so what the captions show there lies through a door."""
    settled = list(path)
    for index in range(1, len(path) - 1):
        if settled[index - 1].room == path[index + 1].room:
            settled[index] = replace(path[index], room=path[index + 1].room)
    return settled


def _enters_unnamed(clause: Clause) -> bool:
    """Where the captions stop naming a room, the path need not have left it."""
    return isinstance(clause.event, Enter) and clause.event.place.room == UNNAMED and "next room" in clause.text


def _overlook(path: Sequence[Viewpoint], rng: np.random.Generator) -> list[Viewpoint]:
    kinds = sorted({name for viewpoint in path for name, _ in viewpoint.sightings})
    noticed = {name for name, draw in zip(kinds, rng.random(len(kinds)).tolist(), strict=True) if draw >= OVERLOOKED}
    return [Viewpoint(at.position, at.room, [seen for seen in at.sightings if seen[0] in noticed]) for at in path]
