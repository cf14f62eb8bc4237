"""Does Lily prefer an instruction to the same one with every left and right swapped?

It runs the demo's tour steps, and scores the rows of `pairs` that say left or right, in houses that Lily never saw.

python -m benchmarks.lily_turns
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.lily_judgment import FIRST_UNSEEN_HOUSE, MEASURES, house_dataset, score
from lilymix.demo.run import DemoSettings, pretraining_config, tour_settings
from lilymix.hub.stored import open_dataset
from lilymix.hub.work_folder import work_folder
from lilymix.tours.language.route import swap_sides
from lilymix.vln.checkpoints.initialization import load_lily
from lilymix.vln.pretrain import pretrain


@torch.inference_mode()
def preferred(lily: Path, dataset: Path) -> np.ndarray:
    """For each pair that names a side, whether its own instruction scores higher."""
    model, processor = load_lily(lily)
    stored = open_dataset(dataset)
    rows = [
        row
        for split in stored.configs["pairs"]
        for row in stored.load("pairs", split)
        if swap_sides(row["instruction"]) != row["instruction"]
    ]
    true, false = (
        model.eval()(**processor(pairs=rows, text=[change(row["instruction"]) for row in rows])).ranking_logits
        for change in (str, swap_sides)
    )
    return (true > false).numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--unseen_houses", type=int, default=12)
    parser.add_argument("--seeds", type=int, default=3, help="Of the training; the houses stay.")
    parser.add_argument("--output", type=Path, default=Path("benchmarks/output/lily_turns"))
    args = parser.parse_args()

    demo = DemoSettings(pretraining_steps=300)
    training = house_dataset(args.output, "demo-vln", 0, demo.houses, tour_settings(demo), walk_seed=demo.seed)
    same_model = replace(tour_settings(demo), action_model=str(work_folder(training) / "action_model"))
    unseen = house_dataset(args.output, "unseen-vln", FIRST_UNSEEN_HOUSE, args.unseen_houses, same_model)
    for seed in range(args.seeds):
        lily = pretrain(
            training, pretraining_config(replace(demo, output_dir=str(args.output / f"seed{seed}"), seed=seed))
        )
        right = preferred(lily.output_dir, unseen)
        print(f"Seed {seed}: {right.sum()} of {len(right)} pairs, {right.mean():.1%}.")
        metrics = score(lily.output_dir, unseen, 256)
        print(*(f"  {title}: {metrics[name]:.3f}" for title, name in MEASURES.items()), sep="\n", flush=True)


if __name__ == "__main__":
    main()
