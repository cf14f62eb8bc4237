"""The agent on the real R2R and REVERIE, from captions of the views. `lilymix vln features` makes their features.

The last checkpoint of each run is scored on val unseen. Finished stages are reused when the command is run again.
"""

import argparse
import dataclasses
import json
import logging
import time
from pathlib import Path

import numpy as np

from lilymix import FinetuningConfig, FinetuningData, Navigator, PredictionSettings, TaskData, finetune, predict
from lilymix.textfiles import read_json
from lilymix.vln.matterport.annotations import load_split
from lilymix.vln.matterport.predictions import read_predictions
from tests.support.navigation import step_through

SPLIT = "val_unseen"
PARTS = ("r2r", "navigator", "reverie", "pretraining")


def write_swapped(source: Path, folder: Path) -> None:
    """The split with each path given another path's instructions, under the same ids."""
    records = read_json(source)
    order = np.random.default_rng(0).permutation(len(records))
    texts = [record["instructions"] for record in records]
    for own, other in zip(order, np.roll(order, 1), strict=True):
        records[own]["instructions"] = [texts[other][i % len(texts[other])] for i in range(len(texts[own]))]
    folder.mkdir(exist_ok=True)
    (folder / source.name).write_text(json.dumps(records))


class Stages:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def train(self, name: str, data: FinetuningData, **settings: object) -> None:
        started = time.process_time()
        args = FinetuningConfig(output_dir=str(self.folder / name), eval_strategy="no", disable_tqdm=True, **settings)
        finetune(data, args)
        print(f"{name}: trained in {time.process_time() - started:.0f} CPU-seconds", flush=True)

    def predict(self, model: str, data: TaskData, variant: str = "", **settings: object) -> None:
        output = self.folder / "predictions" / f"{model}{variant}"
        metrics = predict(data, PredictionSettings(str(self.folder / model), str(output), SPLIT, **settings)).metrics
        print(f"{output.name}:", ", ".join(f"{name} {value:.1f}" for name, value in metrics.items()), flush=True)


def score_r2r(stages: Stages, data: TaskData) -> None:
    write_swapped(Path(data.annotations, f"R2R_{SPLIT}.json"), stages.folder / "swapped")
    stages.predict("r2r", data)
    stages.predict("r2r", dataclasses.replace(data, annotations=str(stages.folder / "swapped")), "-wrong-instructions")
    stages.predict("r2r", data, "-exploring", stop_threshold=0.5, travel_cost=0.0)


def run_navigator(stages: Stages, data: TaskData) -> None:
    """Step through the whole split. The time includes looking the observations up."""
    predicted = read_predictions(stages.folder / "predictions" / "r2r" / SPLIT / "predictions.json")
    navigator, env = Navigator.from_pretrained(stages.folder / "r2r"), data.open_environment(navigates=True)
    episodes, started = load_split(data.annotations, "r2r", SPLIT), time.process_time()
    walks = {episode.instr_id: step_through(navigator, env, episode.query) for episode in episodes}
    milliseconds = 1000 * (time.process_time() - started) / sum(len(decisions) for _, decisions in walks.values())
    same = sum(walk[-1] == predicted[name].path[-1] for name, (walk, _) in walks.items())
    print(f"navigator: {same} of {len(walks)} end as predicted, {milliseconds:.1f} CPU-ms a step", flush=True)


def run_reverie(stages: Stages, data: FinetuningData, steps: int) -> None:
    for name, use_map in {"reverie-map": True, "reverie-no-map": False}.items():
        stages.train(name, data, use_map=use_map, max_steps=steps)
        stages.predict(name, data)


def run_pretraining(stages: Stages, data: FinetuningData, pretrained: str, steps: int) -> None:
    for name, start in {"short-pre-trained": pretrained, "short-new": None}.items():
        stages.train(name, data, model_name_or_path=start, max_steps=steps)
        stages.predict(name, data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="A folder with connectivity, r2r, reverie_v1 and reverie_v2.")
    parser.add_argument("features", type=Path, help="The folder of views.hdf5 and objects.hdf5.")
    parser.add_argument("--output_dir", type=Path, default=Path("benchmarks/output/navigation"))
    parser.add_argument("--parts", nargs="+", default=PARTS, choices=PARTS, help="navigator needs r2r's output.")
    parser.add_argument("--pretrained", default="demo-output/lily", help="A small Lily, pre-trained on tours.")
    parser.add_argument("--reverie_steps", type=int, default=600)
    parser.add_argument("--short_steps", type=int, default=400, help="Of each arm of the pre-training comparison.")
    args = parser.parse_args()
    logging.basicConfig(level=logging.WARNING)

    args.output_dir.mkdir(parents=True, exist_ok=True)
    stages, world = Stages(args.output_dir), (str(args.data / "connectivity"), str(args.features / "views.hdf5"))
    r2r = FinetuningData("r2r", str(args.data / "r2r"), *world)
    if "r2r" in args.parts:
        stages.train("r2r", r2r)
        score_r2r(stages, r2r)
    if "navigator" in args.parts:
        run_navigator(stages, r2r)
    if "reverie" in args.parts:
        objects = {"object_features": str(args.features / "objects.hdf5"), "bboxes": str(args.data / "reverie_v1/BBox")}
        run_reverie(
            stages, FinetuningData("reverie", str(args.data / "reverie_v2"), *world, **objects), args.reverie_steps
        )
    if "pretraining" in args.parts:
        run_pretraining(stages, r2r, args.pretrained, args.short_steps)


if __name__ == "__main__":
    main()
