"""Can an agent that was trained on people's instructions follow ours?

python -m benchmarks.follower DATA CAPTIONS FEATURES AGENT

Each R2R path gets our instruction, from the graph, the true room of each viewpoint and the objects that DETR found in
its views. Only rooms and landmarks that `tours build` can name are used. The agent is held fixed.
"""

import argparse
import json
import math
import re
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from lilymix import PredictionSettings, TaskData, predict
from lilymix.textfiles import read_json, read_lines
from lilymix.tours.events.graph import Viewpoint, route_on_graph
from lilymix.tours.instructions import describe_route
from lilymix.tours.labels.landmarks import landmark_word
from lilymix.tours.labels.vocabulary import ROOMS
from lilymix.tours.language.route import Route
from lilymix.tours.schema import UNNAMED
from lilymix.tours.templates import TemplateBank
from lilymix.vln.augment import paths_like_r2r
from lilymix.vln.matterport.graphs import Graphs

# Matterport3D's region types that our vocabulary has under another name.
SYNONYMS = {"entryway": "hallway", "familyroom": "living room", "lounge": "living room", "tv": "living room"}
SYNONYMS |= {"toilet": "bathroom"}
VIEWS = range(24)  # those that look down and level, as someone who films a tour does
NAMES_THE_STOP = re.compile(r"\b(stop|wait)\b[^.]* the \w", re.IGNORECASE)


def our_room(region: str) -> str:
    names = [SYNONYMS.get(name, name) for name in region.partition(",")[2].split("/")]
    return next((name for name in names if name in ROOMS.labels), UNNAMED)


def routes(records: list[dict], data: Path, captions: Path) -> list[Route]:
    graphs = Graphs(data / "connectivity")
    rooms = [our_room(line) for line in read_lines(data / "room_labels/region_label.txt")]
    regions = read_json(data / "room_labels/house_panos_gt.json")
    views_of = cache(lambda scan: read_json(captions / f"{scan}.json"))

    def viewpoint(scan: str, name: str) -> Viewpoint:
        room, views = rooms[regions[scan][name]], views_of(scan)[name]
        seen = ((landmark_word(thing, room), view) for view in VIEWS for thing in sorted(set(views[view]["objects"])))
        position = graphs[scan].positions[graphs[scan].index[name]]
        return Viewpoint(position, room, [(word, 30.0 * (view % 12)) for word, view in seen if word])

    return [
        route_on_graph([viewpoint(record["scan"], name) for name in record["path"]], math.degrees(record["heading"]))
        for record in records
    ]


def tuning_records(data: Path, count: int) -> list[dict]:
    """Paths like R2R's from the starts of its test split, whose buildings neither the agent nor val unseen has seen."""
    graphs, rng = Graphs(data / "connectivity"), np.random.default_rng(0)
    starts = read_json(data / "r2r/R2R_test.json")
    fitting = cache(lambda scan: paths_like_r2r(graphs[scan]))
    records: list[dict] = []
    while len(records) < count:
        record = starts[rng.integers(len(starts))]
        graph = graphs[record["scan"]]
        start = graph.index[record["path"][0]]
        if len(goals := np.flatnonzero(fitting(graph.scan)[start])):
            names = [graph.viewpoints[index] for index in graph.shortest_path(start, int(rng.choice(goals)))]
            records.append(
                {"scan": graph.scan, "path_id": len(records), "path": names, "heading": rng.uniform(0, math.tau)}
            )
    return records


def follow(records: list[dict], args: argparse.Namespace) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "R2R_val_unseen.json").write_text(json.dumps(records))
        data = TaskData("r2r", folder, str(args.data / "connectivity"), str(args.features))
        return predict(data, PredictionSettings(str(args.agent), f"{folder}/walks", "val_unseen")).metrics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="A folder with connectivity, r2r and room_labels.")
    parser.add_argument("captions", type=Path, help="The folder of LangNav's captions and objects.")
    parser.add_argument("features", type=Path, help="views.hdf5, from `lilymix vln features` on those captions.")
    parser.add_argument("agent", type=Path, help="From `lilymix vln finetune` with its defaults.")
    parser.add_argument(
        "--split", default="val_unseen", help="Choose wordings on `tuning`, which has no people's instructions."
    )
    parser.add_argument("--seeds", type=int, default=3, help="Of the wording.")
    args = parser.parse_args()

    is_tuning = args.split == "tuning"
    records = tuning_records(args.data, 2000) if is_tuning else read_json(args.data / "r2r" / f"R2R_{args.split}.json")
    events = routes(records, args.data, args.captions)
    versions = {} if is_tuning else {"People's": records}
    for seed in range(args.seeds):
        rng = np.random.default_rng(seed)
        texts = [describe_route(route, TemplateBank(), rng, name_every_room=True).text for route in events]
        versions[f"Ours, seed {seed}"] = [r | {"instructions": [t]} for r, t in zip(records, texts, strict=True)]

    print("| Instructions | Count | Words | Name the stop | Success | SPL |\n|---|---:|---:|---:|---:|---:|")
    for name, version in versions.items():
        texts = [text for record in version for text in record["instructions"]]
        words = np.mean([len(text.split()) for text in texts])
        named = np.mean([bool(NAMES_THE_STOP.search(text)) for text in texts])
        metrics = follow(version, args)
        print(f"| {name} | {len(texts):,} | {words:.0f} | {named:.0%} | {metrics['sr']:.1f} | {metrics['spl']:.1f} |")


if __name__ == "__main__":
    main()
