"""Closed loop on five people's SO-100 demonstrations, with nothing planted: which data train the best policy?

    python -m benchmarks.so100 [--methods ...] [--fractions 1 0.25 0.1] [--seeds 0 1 2] [--report_only]

Every cell goes through `mix learn`, `mix subset`, `policy train` and `policy eval`, and is stored when it ends, so a
rerun resumes. Delete the output folder after a change to the code. To tune a method, keep the last two operators and
the reported seeds out of it: `--operators a b c --seeds 100 101 --rollouts 50`. Needs `pip install mujoco`.
"""

import argparse
import contextlib
import io
import json
import tempfile
import time
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

import datasets
import transformers

from benchmarks.closed_loop_tables import describe_cell, describe_gain, print_table
from benchmarks.folders import OUTPUT
from benchmarks.so100_environment import FOLDER, STATE_KEYS, CubeTransfer
from lilymix import (
    LearnConfig,
    PolicyTrainingConfig,
    RobotsSettings,
    RolloutSettings,
    audit_robots,
    build_robots,
    learn_mixture,
    make_subset,
    train_policy,
)
from lilymix.hub.output import replace_file
from lilymix.imitation.policy_training import MOST_CPU_UPDATES
from lilymix.imitation.rollouts import Evaluation, load_policy, roll_out

METHODS = ("size", "equal", "audit", "audit and paper", "default", "default at random", "ssp")
SUBSETS = {"default": "cover", "ssp": "ssp"}  # the other methods draw a subset's episodes at random
# With all the steps, these choose nothing that the other method does not.
SAME_WHEN_WHOLE = {"ssp": "size", "default at random": "default"}
# bfloat16 is faster on a CPU that computes in it.
POLICY = {"bf16": True, "use_cpu": True, "save_strategy": "no", "disable_tqdm": True}
STARTS = ("usual", "wide")
ENVIRONMENTS = 25


@dataclass(frozen=True)
class Benchmark:
    """The stored state of a run, and the size of its cells."""

    folder: Path
    operators: list[str]
    hidden_size: int | None
    updates: int
    rollouts: int

    @cached_property
    def dataset(self) -> Path:
        files = [file for operator in self.operators for file in sorted(FOLDER.glob(f"{operator}_*.hdf5"))]
        settings = RobotsSettings(state=[f"obs/{key}" for key in STATE_KEYS], robot=["so100"], source_fps=["10"])
        return build_robots(files, self.folder / "robots", settings).stored.path

    @cached_property
    def audited(self) -> str:
        audit_robots(self.dataset, self.folder / "audit")
        return str(self.folder / "audit" / "episodes.csv")

    def choice(self, method: str, seed: int) -> tuple[str | None, str | None]:
        """The `weights` and the `episodes` of a method."""
        if method in ("size", "equal"):
            return method, "all"
        if method == "ssp":
            return None, "all"
        if method == "audit":
            return "size", self.audited
        paper = {"method": "paper", "episodes": self.audited} if method == "audit and paper" else {}
        folder = str(self.folder / f"{'paper' if paper else 'default'}-{seed}")
        learn_mixture(self.dataset, LearnConfig(folder, seed=seed, disable_tqdm=True, **paper))
        return folder, None

    def cell(self, method: str, fraction: float, seed: int, run: bool) -> dict | None:
        """A cell's weights and rollouts from each start."""
        method = SAME_WHEN_WHOLE.get(method, method) if fraction == 1 else method
        parts = method, f"{fraction:g}", seed, self.hidden_size, self.updates, self.rollouts
        file = self.folder / "cells" / ("-".join(str(part) for part in parts if part is not None) + ".json")
        if run and not file.exists():
            start = time.process_time()
            result = self._measure(method, fraction, seed)
            file.parent.mkdir(exist_ok=True)
            replace_file(file, json.dumps(result))
            rate = pooled(result, STARTS).success_rate
            print(f"{method}, {fraction:.0%}, seed {seed}: {rate:.0%} in {time.process_time() - start:.0f} CPU s")
        return json.loads(file.read_text()) if file.exists() else None

    def _measure(self, method: str, fraction: float, seed: int) -> dict:
        with tempfile.TemporaryDirectory() as temporary, contextlib.redirect_stdout(io.StringIO()):
            weights, episodes = self.choice(method, seed)
            dataset = self.dataset
            flags = {"weights": weights, "episodes": episodes}
            if fraction < 1:
                how = SUBSETS.get(method, "random")
                make_subset(self.dataset, weights, fraction, dataset := Path(temporary, "subset"), seed, episodes, how)
                flags = {}  # a subset carries its weights
            size = {"hidden_size": self.hidden_size, "max_steps": self.updates}
            args = PolicyTrainingConfig(f"{temporary}/policy", seed=seed, **size, **POLICY, **flags)
            trained = train_policy(dataset, args)
            policy = load_policy(trained.path)
        # All methods meet the same starts, and each seed other ones.
        count = self.rollouts // len(STARTS)
        settings = RolloutSettings(episodes=count, seed=100_000 + 1000 * seed, state_keys=list(STATE_KEYS))
        result = {"weights": trained.weights}
        for start in STARTS:
            envs = [CubeTransfer(wide=start == "wide") for _ in range(min(ENVIRONMENTS, count))]
            result[start] = vars(roll_out(policy, envs, settings))
        return result


def pooled(cell: dict | None, starts: tuple[str, ...]) -> Evaluation | None:
    return cell and Evaluation(tuple(success for start in starts for success in cell[start]["successes"]), (), ())


def report(benchmark: Benchmark, methods: list[str], fractions: list[float], seeds: list[int]) -> None:
    def runs(method: str, fraction: float, starts: tuple[str, ...] = STARTS) -> list[Evaluation | None]:
        return [pooled(benchmark.cell(method, fraction, seed, run=False), starts) for seed in seeds]

    header = ["Trained on", *(f"{fraction:.0%} of the steps" for fraction in fractions)]
    for starts in (STARTS, *((start,) for start in STARTS)):
        rows = [[method, *(describe_cell(runs(method, each, starts)) for each in fractions)] for method in methods]
        print_table(
            f"Success in per cent [95% interval] and by seed, from the {' and '.join(starts)} start", header, rows
        )
    others = [method for method in methods if method != "default"]
    rows = [
        [other, *(describe_gain(runs("default", each), runs(other, each)) for each in fractions)] for other in others
    ]
    print_table("The default's gain in points [95% interval over seeds]", header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--fractions", nargs="+", type=float, default=[1, 0.25, 0.1])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--operators", nargs="+", choices=list("abcde"), default=list("abcde"))
    parser.add_argument("--hidden_size", type=int, help="By default that of `policy train`.")
    parser.add_argument("--updates", type=int, default=MOST_CPU_UPDATES, help="Of each policy, whatever its data.")
    parser.add_argument("--rollouts", type=int, default=200, help="Of each policy, half from each start.")
    parser.add_argument("--output_dir", type=Path, default=OUTPUT / "so100")
    parser.add_argument("--report_only", action="store_true", help="Print the cells that are finished.")
    args = parser.parse_args()

    datasets.disable_progress_bars()
    transformers.logging.disable_progress_bar()
    folder = args.output_dir / "".join(args.operators)
    benchmark = Benchmark(folder, args.operators, args.hidden_size, args.updates, args.rollouts)
    if not args.report_only:
        # Seeds outermost, so that an interrupted run has compared every method equally often.
        for seed, fraction, method in product(args.seeds, args.fractions, args.methods):
            benchmark.cell(method, fraction, seed, run=True)
    report(benchmark, args.methods, args.fractions, args.seeds)


if __name__ == "__main__":
    main()
