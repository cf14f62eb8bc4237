"""The judgment head's AUC on rendered houses that pre-training never saw, for each kind of negative.

Houses are filmed, go through `tours build` with the real CLIP, and pre-train one small Lily per seed. Every stage is
kept in the output folder, so a rerun continues.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from lilymix.demo.houses import make_house
from lilymix.demo.walks import write_tour
from lilymix.hub.work_folder import work_folder
from lilymix.tours.build import build_tours
from lilymix.tours.settings import NO_DETECTOR, TourSettings
from lilymix.vln.checkpoints.initialization import load_lily
from lilymix.vln.domains import open_domains
from lilymix.vln.pretrain import pretrain
from lilymix.vln.pretraining_config import PretrainingConfig
from lilymix.vln.pretraining_trainer import LilyTrainer
from lilymix.vln.samples.dataset import PretrainingDataset
from lilymix.vln.samples.negatives import JUDGMENT_NEGATIVES

FIRST_TRAINING_HOUSE, FIRST_UNSEEN_HOUSE = 0, 1000
MEASURES = {
    f"AUC, {kind.name.lower().replace('_', ' ')}": f"judgment_auc_{kind.name.lower()}" for kind in JUDGMENT_NEGATIVES
}
MEASURES["Ranking accuracy, 1 of up to 8"] = "ranking_accuracy"
MEASURES["True above one turn flipped"] = "turn_accuracy"


def house_dataset(
    output: Path, name: str, first: int, count: int, settings: TourSettings, walk_seed: int | None = None
) -> Path:
    films = output / "videos"
    films.mkdir(parents=True, exist_ok=True)
    videos = [films / f"house_{seed:02}.mp4" for seed in range(first, first + count)]
    for seed, video in enumerate(videos, first):
        if not video.exists():
            write_tour(
                make_house(seed), unfinished := films / "unfinished.mp4", seed if walk_seed is None else walk_seed
            )
            unfinished.replace(video)
    return build_tours(videos, output / name, settings).path


def score(folder: Path, unseen: Path, paths: int) -> dict[str, float]:
    """The model's held-out metrics on paths through every video of another dataset."""
    model, processor = load_lily(folder)
    (domain,) = open_domains(unseen)
    domains = [replace(domain, held_out=domain.train + domain.held_out)]
    dataset = PretrainingDataset(domains, np.ones(1), held_out=True, num_paths=paths)
    args = PretrainingConfig(
        str(folder.parent / "scoring"), masked_language=False, masked_vision=False, disable_tqdm=True
    )
    trainer = LilyTrainer(model, args, dataset, eval_dataset=dataset, processing_class=processor)
    return {name.removeprefix("eval_"): value for name, value in trainer.evaluate().items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--houses", type=int, default=12, help="Houses to pre-train on.")
    parser.add_argument("--unseen_houses", type=int, default=6)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--max_steps", type=int, default=-1, help="By default, `vln pretrain`'s own budget.")
    parser.add_argument("--paths", type=int, default=512, help="Paths to score in the unseen houses.")
    parser.add_argument("--output", type=Path, default=Path("benchmarks/output/lily_judgment"))
    args = parser.parse_args()

    training = house_dataset(args.output, "houses-vln", FIRST_TRAINING_HOUSE, args.houses, TourSettings())
    quicker = TourSettings(detector=NO_DETECTOR, action_model=str(work_folder(training) / "action_model"))
    unseen = house_dataset(args.output, "unseen-vln", FIRST_UNSEEN_HOUSE, args.unseen_houses, quicker)
    runs = []
    for seed in range(args.seeds):
        folder = args.output / f"lily-seed{seed}"
        config = PretrainingConfig(output_dir=str(folder), model_size="small", seed=seed, max_steps=args.max_steps)
        steps = pretrain(training, config).steps
        runs.append(score(folder, unseen, args.paths))
    if runs:
        print(f"\n{steps} steps on {args.houses} houses; {args.paths} paths in {args.unseen_houses} unseen houses\n")
        print("| Measure | By seed | Mean |\n|---|---|---:|")
        for title, name in MEASURES.items():
            values = [run[name] for run in runs]
            print(f"| {title} | {', '.join(f'{value:.3f}' for value in values)} | {np.mean(values):.3f} |")


if __name__ == "__main__":
    main()
