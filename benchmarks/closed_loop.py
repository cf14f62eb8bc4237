"""Does a mixture train a better policy? Diffusion policies on Meta-World demonstrations of mixed skill.

    python -m benchmarks.closed_loop [--scenarios ...] [--methods ...] [--seeds 3] [--report_only]

Every cell goes through `mix learn`, `mix subset`, `policy train` and `policy eval`, and is stored when it ends, so the
benchmark resumes. Cells with the same episodes, weights and seed are run once. Needs `pip install -e '.[metaworld]'`.
"""

import argparse
import contextlib
import functools
import io
import json
import tempfile
import time
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import transformers

from benchmarks.closed_loop_tables import describe_cell, describe_gain, print_table
from benchmarks.folders import OUTPUT
from benchmarks.metaworld_operators import SCENARIOS, write_scenario
from benchmarks.metaworld_shortcuts import check_against_stock, quick_task
from lilymix.fingerprints import digest
from lilymix.hub.output import replace_file
from lilymix.hub.weights_file import WEIGHTS_FILE
from lilymix.imitation.learning import learn_mixture
from lilymix.imitation.learning_config import LearnConfig
from lilymix.imitation.named_weights import resolve_mixture, resolve_weights
from lilymix.imitation.policy_config import PolicyTrainingConfig
from lilymix.imitation.policy_training import train_policy
from lilymix.imitation.rollouts import Evaluation, RolloutSettings, load_policy, roll_out
from lilymix.imitation.subset import choose_episodes, make_subset
from lilymix.mixing.weights import MixtureWeights
from lilymix.robots.build import build_robots
from lilymix.robots.dataset import RobotDataset
from lilymix.robots.settings import RobotsSettings

METHODS = ("size", "equal", "paper", "default", "best")
FRACTIONS = (1.0, 0.25)
POLICY = {"hidden_size": 128, "num_layers": 2, "inference_steps": 4}
OPTIMISER = {"learning_rate": 4e-3, "per_device_train_batch_size": 256, "max_grad_norm": 0.0}
QUIET = {"disable_tqdm": True, "report_to": "none"}


@dataclass(frozen=True)
class Benchmark:
    """The stored state of a run, and the size of its cells."""

    folder: Path
    updates: int
    rollouts: int

    def dataset(self, scenario: str) -> RobotDataset:
        folder = self.folder / scenario
        if not (folder / "operators.json").exists():
            replace_file(folder / "operators.json", json.dumps(write_scenario(SCENARIOS[scenario], folder / "lerobot")))
        if not (folder / "robots" / "README.md").exists():
            build_robots([str(folder / "lerobot")], folder / "robots", RobotsSettings(split_by="operator"))
        return RobotDataset(folder / "robots")

    def weights(self, scenario: str, method: str, seed: int, run: bool) -> MixtureWeights | None:
        dataset = self.dataset(scenario)
        if method == "best":
            return MixtureWeights(
                {name: float(name == SCENARIOS[scenario].operators[0].name) for name in dataset.domains}
            )
        if method in ("size", "equal"):
            return MixtureWeights(resolve_weights(dataset, method))
        folder = self.folder / scenario / f"{method}-{seed}"
        if not (folder / WEIGHTS_FILE).exists():
            if not run:
                return None
            with contextlib.redirect_stdout(io.StringIO()):
                learn_mixture(dataset.stored.path, LearnConfig(str(folder), method=method, seed=seed, **QUIET))
        return MixtureWeights.from_pretrained(folder)

    def cell(self, scenario: str, fraction: float, method: str, seed: int, run: bool) -> Evaluation | None:
        """A cell's rollouts, from its file or, with `run`, by training and rolling out a policy."""
        if (weights := self.weights(scenario, method, seed, run)) is None:
            return None
        selection, shares = resolve_mixture(self.dataset(scenario), weights)
        how = "cover" if method == "default" else "random"
        if fraction == 1:
            episodes = {
                name: domain.episodes["train"] for name, domain in selection.kept.domains.items() if shares[name]
            }
        else:
            episodes = {
                name: kept for name, kept in choose_episodes(selection, shares, fraction, seed, how).items() if kept
            }
        limit = SCENARIOS[scenario].time_limit
        key = digest(
            episodes, shares, selection.episode_weights, seed, POLICY, OPTIMISER, limit, self.updates, self.rollouts
        )
        file = self.folder / scenario / "cells" / f"{key}.json"
        if not file.exists():
            if not run:
                return None
            start = time.process_time()
            result = self._measure(scenario, weights, fraction, how, seed)
            file.parent.mkdir(exist_ok=True)
            replace_file(file, json.dumps(vars(result)))
            cost = time.process_time() - start
            print(f"{scenario} {fraction:.0%} {method} seed {seed}: {result.success_rate:.0%} in {cost:.0f} CPU s")
        return Evaluation(*map(tuple, json.loads(file.read_text()).values()))

    def _measure(self, scenario: str, weights: MixtureWeights, fraction: float, how: str, seed: int) -> Evaluation:
        with tempfile.TemporaryDirectory() as temporary, contextlib.redirect_stdout(io.StringIO()):
            scratch, source = Path(temporary), self.folder / scenario / "robots"
            (scratch / WEIGHTS_FILE).write_text(json.dumps(weights.to_dict()))
            if fraction < 1:
                source = make_subset(
                    source, weights, fraction, scratch / "subset", seed, method=how
                ).dataset.stored.path
            args = PolicyTrainingConfig(
                output_dir=str(scratch / "policy"),
                weights=str(scratch / WEIGHTS_FILE),
                max_steps=self.updates,
                seed=seed,
                save_strategy="no",
                **POLICY,
                **OPTIMISER,
                **QUIET,
            )
            policy = load_policy(train_policy(source, args).path)
        # All methods meet the same placements, and each seed other ones.
        task, limit = SCENARIOS[scenario].task, SCENARIOS[scenario].time_limit
        settings = RolloutSettings(episodes=self.rollouts, seed=seed * self.rollouts, max_steps=limit)
        return roll_out(policy, environments(task), settings)


@functools.cache
def environments(task: str) -> list[Any]:
    envs = [quick_task(task) for _ in range(10)]
    check_against_stock(envs[0], task)
    return envs


def report(benchmark: Benchmark, scenarios: list[str], seeds: range) -> None:
    runs = {
        (scenario, fraction, method): [benchmark.cell(scenario, fraction, method, seed, run=False) for seed in seeds]
        for scenario, fraction, method in product(scenarios, FRACTIONS, METHODS)
    }
    settings = list(product(scenarios, FRACTIONS))
    rows = [[s, f"{f:.0%}", *(describe_cell(runs[s, f, method]) for method in METHODS)] for s, f in settings]
    print_table("Success in per cent [95% interval], and by seed", ["Scenario", "Data", *METHODS], rows)

    others = [method for method in METHODS if method != "default"]
    rows = [
        [s, f"{f:.0%}", *(describe_gain(runs[s, f, "default"], runs[s, f, method]) for method in others)]
        for s, f in settings
    ]
    print_table("The default's gain in points [95% interval over seeds]", ["Scenario", "Data", *others], rows)

    rows = []
    for scenario in scenarios:
        operators = json.loads((benchmark.folder / scenario / "operators.json").read_text())
        mixtures = [
            [weights for seed in seeds if (weights := benchmark.weights(scenario, method, seed, run=False))]
            for method in ("size", "paper", "default")
        ]
        for name, counts in operators.items():
            shares = [
                f"{100 * np.mean([w.weights[name] for w in ws]):.0f}" if ws else "not measured" for ws in mixtures
            ]
            rows.append(
                [scenario, name, f"{counts['successes']} of {counts['episodes']}", str(counts["steps"]), *shares]
            )
    header = ["Scenario", "Operator", "Successes", "Steps", "size", "paper", "default"]
    print_table("Demonstrations, and weights in per cent (mean over seeds)", header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS, help="Which cells to run.")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rollouts", type=int, default=100)
    parser.add_argument("--updates", type=int, default=700, help="Of each policy, whatever its data.")
    parser.add_argument("--output_dir", type=Path, default=OUTPUT / "closed_loop")
    parser.add_argument("--report_only", action="store_true", help="Print the cells that are finished.")
    args = parser.parse_args()

    datasets.disable_progress_bars()
    transformers.logging.disable_progress_bar()
    benchmark, seeds = Benchmark(args.output_dir, args.updates, args.rollouts), range(args.seeds)
    if not args.report_only:
        # Seeds outermost, so that an interrupted run has compared every method equally often.
        for seed, scenario, fraction, method in product(seeds, args.scenarios, FRACTIONS, args.methods):
            benchmark.cell(scenario, fraction, method, seed, run=True)
    report(benchmark, args.scenarios, seeds)


if __name__ == "__main__":
    main()
