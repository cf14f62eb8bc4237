"""The agent on the real R2R and REVERIE, from captions of the views.

    python -m benchmarks.navigation [--parts r2r navigator augmented recipe reverie]

The last checkpoint of each run is scored on val unseen. Finished stages are reused when the command is run again.
"""

import argparse
import dataclasses
import json
import logging
import time
from pathlib import Path

import numpy as np

from benchmarks.folders import OUTPUT
from benchmarks.matterport import Matterport
from lilymix import (
    AugmentSettings,
    FinetuningConfig,
    FinetuningData,
    Navigator,
    PredictionSettings,
    TaskData,
    augment_paths,
    finetune,
    predict,
)
from lilymix.hub.cards import RunRecord
from lilymix.textfiles import read_json
from lilymix.vln.augment import AUGMENTED_FILE
from lilymix.vln.finetuning_config import CPU_STEPS
from lilymix.vln.matterport.annotations import load_split
from lilymix.vln.matterport.predictions import read_predictions
from tests.support.navigation import step_through

SPLIT = "val_unseen"
PARTS = ("r2r", "navigator", "augmented", "recipe", "reverie")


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


def run_augmented(stages: Stages, matterport: Matterport, steps: int) -> None:
    """No human instruction is trained on. There are as many paths as the run will draw."""
    r2r, folder = matterport.r2r(), str(stages.folder / "augmented-paths")
    augment_paths(matterport.captions, AugmentSettings(r2r.annotations, r2r.connectivity, folder, paths=32 * steps))
    stages.train("augmented", dataclasses.replace(r2r, annotations=folder, train_split="augmented"), max_steps=steps)
    stages.predict("augmented", r2r)


def run_recipe(stages: Stages, data: FinetuningData, steps: int) -> None:
    """The agent of `run_augmented` goes on to learn from people's instructions and ours together."""
    both = dataclasses.replace(data, augmented=[str(stages.folder / "augmented-paths" / AUGMENTED_FILE)])
    stages.train("recipe", both, model_name_or_path=str(stages.folder / "augmented"), max_steps=steps)
    stages.predict("recipe", data)


def run_reverie(stages: Stages, data: FinetuningData, steps: int) -> None:
    stages.train("reverie", data, model_name_or_path=str(stages.folder / "recipe"), max_steps=steps)
    stages.predict("reverie", data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output_dir", type=Path, default=OUTPUT / "navigation")
    parser.add_argument(
        "--parts", nargs="*", default=PARTS, choices=PARTS, help="Each but r2r and augmented needs the one before."
    )
    parser.add_argument("--pretrained", help="Also train from this Lily, for the default's steps less its own.")
    parser.add_argument("--augmented_steps", type=int, default=3000)
    parser.add_argument("--recipe_steps", type=int, default=9000)
    parser.add_argument("--reverie_steps", type=int, default=600)
    args = parser.parse_args()
    logging.basicConfig(level=logging.WARNING)

    args.output_dir.mkdir(parents=True, exist_ok=True)
    stages = Stages(args.output_dir)
    matterport = Matterport(args.output_dir / "matterport")
    if "r2r" in args.parts:
        stages.train("r2r", matterport.r2r())
        score_r2r(stages, matterport.r2r())
    if "navigator" in args.parts:
        run_navigator(stages, matterport.r2r())
    if args.pretrained:
        pretraining_steps = RunRecord.load(Path(args.pretrained)).results["steps"]
        steps = CPU_STEPS["navigation"] - pretraining_steps
        stages.train("r2r-pretrained", matterport.r2r(), model_name_or_path=args.pretrained, max_steps=steps)
        stages.predict("r2r-pretrained", matterport.r2r())
    if "augmented" in args.parts:
        run_augmented(stages, matterport, args.augmented_steps)
    if "recipe" in args.parts:
        run_recipe(stages, matterport.r2r(), args.recipe_steps)
    if "reverie" in args.parts:
        run_reverie(stages, matterport.reverie(), args.reverie_steps)


if __name__ == "__main__":
    main()
