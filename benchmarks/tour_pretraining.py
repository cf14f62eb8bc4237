"""Does pre-training on tours make a better navigator? Success on R2R val unseen, with and without it.

    python -m benchmarks.tour_pretraining [--parts none few all ablations houses] [--seed 0 1 2] [--json]

The tours are not YouTube videos. They are walks over the captioned graphs of R2R's 18 test buildings, which neither
fine-tuning nor evaluation uses. `houses` is the same comparison on rendered videos with CLIP features. A new agent gets
as many steps as pre-training and fine-tuning together. Finished runs are reused, so a rerun continues.
"""

import argparse
import contextlib
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import mean

import datasets
import transformers

from benchmarks.folders import OUTPUT
from benchmarks.graph_tours import write_graph_tours
from benchmarks.lily_judgment import house_dataset
from benchmarks.matterport import Matterport
from lilymix import FinetuningConfig, FinetuningData, PredictionSettings, PretrainingConfig, finetune, predict, pretrain
from lilymix.demo.navigation import export_navigation
from lilymix.demo.run import DemoSettings, tour_settings
from lilymix.hub.output import replace_file

PARTS = ("none", "few", "all", "ablations", "houses")
PRETRAINING_STEPS = 300
# For each part, the human instructions and the steps of fine-tuning.
BUDGETS = {"few": (300, 100), "all": (None, 300), "houses": (30, 60)}
PAPER_LOSSES = ("masked_language", "masked_vision", "ranking", "judgment")
ABLATIONS = {
    "without judgment": ("judgment",),
    "without walking": ("walking",),
    "walking alone": PAPER_LOSSES,
    **{f"without {loss.replace('_', ' ')}": (loss,) for loss in PAPER_LOSSES[:3]},
}
QUIET = {"eval_strategy": "no", "save_strategy": "no", "logging_strategy": "no", "disable_tqdm": True}


@dataclass(frozen=True)
class Comparison:
    """One seed's runs on one task, after pre-training on one tour dataset."""

    folder: Path
    tours: Path
    data: FinetuningData
    seed: int

    def lily(self, without: tuple[str, ...] = ()) -> str:
        folder = self.folder / "-".join(["lily", *without])
        switches = dict.fromkeys(without, False)
        args = PretrainingConfig(
            str(folder), model_size="small", max_steps=PRETRAINING_STEPS, seed=self.seed, **QUIET, **switches
        )
        return str(pretrain(self.tours, args).output_dir)

    def agent(self, part: str, lily: str | None) -> str:
        instructions, steps = BUDGETS[part]
        folder = str(self.folder / f"{part}-{Path(lily).name if lily else 'new'}")
        start = {"model_name_or_path": lily} if lily else {"model_size": "small"}
        args = FinetuningConfig(
            folder, max_steps=steps + PRETRAINING_STEPS * (not lily), seed=self.seed, **QUIET, **start
        )
        return str(finetune(replace(self.data, max_train_instructions=instructions), args).output_dir)

    def success(self, name: str, model: Callable[[], str]) -> float:
        """Of the last checkpoint, in a single run. The figure is kept."""
        file = self.folder / f"{name}.json"
        if not file.exists():
            metrics = predict(self.data, PredictionSettings(model(), str(self.folder / "walks" / name))).metrics
            replace_file(file, json.dumps(metrics))
            print(f"Seed {self.seed}, {name}: {metrics['sr']:.1f}", flush=True)
        return json.loads(file.read_text())["sr"]

    def part(self, part: str) -> dict[str, float]:
        if part == "none":
            return {"pretrained": self.success("none, pretrained", self.lily)}
        if part == "ablations":
            return {
                name: self.success(f"few, {name}", lambda without=without: self.agent("few", self.lily(without)))
                for name, without in ABLATIONS.items()
            }
        return {
            "new": self.success(f"{part}, new", lambda: self.agent(part, None)),
            "pretrained": self.success(f"{part}, pretrained", lambda: self.agent(part, self.lily())),
        }


@dataclass(frozen=True)
class Benchmark:
    folder: Path

    @cached_property
    def captioned(self) -> tuple[Path, FinetuningData]:
        matterport = Matterport(self.folder / "matterport")
        data = matterport.r2r()
        scans = sorted({episode.scan for episode in data.load_split("test")})
        return write_graph_tours(self.folder / "tours", data.open_environment(True), matterport.captions, scans), data

    @cached_property
    def rendered(self) -> tuple[Path, FinetuningData]:
        """The demo's videos, and a task in other houses."""
        demo = DemoSettings()
        tours = house_dataset(self.folder, "rendered-tours", 0, demo.houses, tour_settings(demo), demo.seed)
        files = export_navigation(
            self.folder / "rendered-task", range(100, 103), range(103, 107), level_views_only=True
        )
        return tours, FinetuningData("r2r", str(files.folder), str(files.connectivity), str(files.view_features))

    def run(self, part: str, seed: int) -> dict[str, float]:
        name, inputs = ("rendered", self.rendered) if part == "houses" else ("captioned", self.captioned)
        return Comparison(self.folder / f"{name}-seed{seed}", *inputs, seed).part(part)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--seed", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--output_dir", type=Path, default=OUTPUT / "tour_pretraining")
    parser.add_argument("--json", action="store_true", help="End with a line of the mean success rates, in per cent.")
    args = parser.parse_args()

    datasets.disable_progress_bars()
    transformers.logging.disable_progress_bar()
    benchmark = Benchmark(args.output_dir)
    with contextlib.redirect_stdout(sys.stderr):
        runs = [{part: benchmark.run(part, seed) for part in args.parts} for seed in args.seed]
    rates = {part: {arm: [run[part][arm] for run in runs] for arm in arms} for part, arms in runs[0].items()}
    print("| Part | Agent | Success by seed | Mean |\n|---|---|---|---:|")
    for part, arms in rates.items():
        for arm, values in arms.items():
            print(f"| {part} | {arm} | {', '.join(f'{value:.1f}' for value in values)} | {mean(values):.1f} |")
    if args.json:
        print(json.dumps({part: {arm: round(mean(v), 2) for arm, v in arms.items()} for part, arms in rates.items()}))


if __name__ == "__main__":
    main()
