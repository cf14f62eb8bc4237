"""Closed loop on human PushT: does the default path train a better policy? Each cell is stored, so a rerun resumes.

    python -m benchmarks.pusht [--experiments faults untouched subsets target] [--seeds 3] [--report_only]

Every cell goes through `mix learn`, `mix subset`, `policy train` and `policy eval`. Needs the `pusht` extra.
"""

import argparse
import contextlib
import io
import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.closed_loop_tables import describe_cell, describe_gain, print_table
from benchmarks.folders import OUTPUT
from benchmarks.human_data import load, thirds
from benchmarks.planted_faults import FAULTS, Fault, plant, waits
from lilymix.hub.output import replace_file
from lilymix.imitation.learning import learn_mixture
from lilymix.imitation.learning_config import LearnConfig
from lilymix.imitation.policy_config import PolicyTrainingConfig
from lilymix.imitation.policy_training import train_policy
from lilymix.imitation.rollouts import Evaluation, RolloutSettings, evaluate_policy
from lilymix.imitation.subset import make_subset
from lilymix.robots.audit import audit_robots
from lilymix.robots.checks.table import choose_checks
from lilymix.robots.episode_table import EpisodeTable

ENVIRONMENT = "gym_pusht:gym_pusht/PushT-v0"
FOLDER = OUTPUT / "pusht"
TARGET_EPISODES = 10
POLICY = {"bf16": True, "use_cpu": True, "save_strategy": "no", "disable_tqdm": True}
STRICT = ("cut_short", "slow", "pause", "latency")


@dataclass(frozen=True)
class Cell:
    """One seed's data, in a folder of its own. Each method gives the dataset and the flags of `policy train`."""

    folder: Path
    seed: int

    def built(self, share: float, faults: dict[str, Fault] = FAULTS) -> tuple[Path, list[str | None]]:
        """Consecutive thirds as domains, with faults in a `share` of the episodes."""
        episodes, planted = plant(load("pusht").robot, faults, share, self.seed)
        return load("pusht").build(episodes, self.folder, thirds(len(episodes))).stored.path, planted

    def learned(self, dataset: Path, **settings: str) -> str:
        learn_mixture(dataset, LearnConfig(str(self.folder / "mix"), seed=self.seed, disable_tqdm=True, **settings))
        return str(self.folder / "mix")

    def everything(self, share: float) -> tuple[Path, dict]:
        return self.built(share)[0], {}

    def mixture(self, share: float, method: str) -> tuple[Path, dict]:
        return (dataset := self.built(share)[0]), {"weights": self.learned(dataset, method=method)}

    def with_waits(self) -> tuple[Path, dict]:
        return (dataset := self.built(1, {"waits": waits})[0]), {"weights": self.learned(dataset)}

    def strict(self, share: float) -> tuple[Path, dict]:
        audit_robots(dataset := self.built(share)[0], self.folder / "audit", checks=choose_checks(drop=STRICT))
        return dataset, {"weights": self.learned(dataset, episodes=str(self.folder / "audit"))}

    def without_planted(self, share: float) -> tuple[Path, dict]:
        dataset, planted = self.built(share)
        rows = [replace(row, keep=not planted[row.source_episode]) for row in audit_robots(dataset).episodes.rows]
        EpisodeTable(rows).write_csv(self.folder / "episodes.csv")
        return dataset, {"episodes": str(self.folder / "episodes.csv")}

    def subset(self, share: float, method: str, fraction: float | None) -> tuple[Path, dict]:
        """With no `fraction`, as many steps as the audit keeps."""
        dataset, _ = self.built(share)
        if fraction is None:
            rows = audit_robots(dataset).episodes.rows
            fraction = sum(row.steps for row in rows if row.keep) / sum(row.steps for row in rows)
        weights = None if method == "ssp" else self.learned(dataset)
        make_subset(dataset, weights, fraction, self.folder / "subset", self.seed, method=method)
        return self.folder / "subset", {}

    def two_goals(self, targeted: bool) -> tuple[Path, dict]:
        data, other = load("pusht"), load("other_goal").robot.episodes
        human = [data.robot.episodes[n] for n in np.random.default_rng(self.seed).permutation(len(data.robot.episodes))]
        target, human = human[:TARGET_EPISODES], human[TARGET_EPISODES:]
        dataset = data.build([*human, *other], self.folder, ["human"] * len(human) + ["other_goal"] * len(other))
        if not targeted:
            return dataset.stored.path, {}
        weights = self.learned(dataset.stored.path, target=str(data.build(target, self.folder / "target").stored.path))
        return dataset.stored.path, {"weights": weights}


Method = Callable[[Cell], tuple[Path, dict]]
# The first method of each is the one that the others are compared with.
EXPERIMENTS: dict[str, dict[str, Method]] = {
    "faults": {
        "default": partial(Cell.mixture, share=0.3, method="default"),
        "planted left out": partial(Cell.without_planted, share=0.3),
        "strict": partial(Cell.strict, share=0.3),
        "all episodes": partial(Cell.everything, share=0.3),
        "paper": partial(Cell.mixture, share=0.3, method="paper"),
        "ssp": partial(Cell.subset, share=0.3, method="ssp", fraction=None),
    },
    "untouched": {
        "default": partial(Cell.mixture, share=0, method="default"),
        "waits": Cell.with_waits,
        "all episodes": partial(Cell.everything, share=0),
    },
    "subsets": {
        method: partial(Cell.subset, share=0, method=method, fraction=0.6) for method in ("cover", "score", "random")
    },
    "target": {"target": partial(Cell.two_goals, targeted=True), "size": partial(Cell.two_goals, targeted=False)},
}


def measure(method: Method, seed: int, updates: int, rollouts: int) -> dict:
    with tempfile.TemporaryDirectory() as temporary, contextlib.redirect_stdout(io.StringIO()):
        dataset, flags = method(Cell(Path(temporary), seed))
        args = PolicyTrainingConfig(f"{temporary}/policy", max_steps=updates, seed=seed, **POLICY, **flags)
        trained = train_policy(dataset, args)
        # All methods meet the same starts, and each seed other ones.
        settings = RolloutSettings(episodes=rollouts, seed=100_000 + seed * rollouts, num_envs=50)
        return {"weights": trained.weights, "rollouts": vars(evaluate_policy(trained.path, ENVIRONMENT, settings))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--experiments", nargs="+", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    parser.add_argument("--methods", nargs="+", help="Measure only the cells of these names.")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--updates", type=int, default=10_000, help="Of each policy, whatever its data.")
    parser.add_argument("--rollouts", type=int, default=200)
    parser.add_argument("--report_only", action="store_true", help="Print the cells that are finished.")
    args = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    for experiment in args.experiments:
        cells: dict[str, list[dict | None]] = {name: [] for name in EXPERIMENTS[experiment]}
        for seed in range(args.seeds):
            for name, method in EXPERIMENTS[experiment].items():
                file = FOLDER / f"{experiment}-{name}-{seed}-{args.updates}-{args.rollouts}.json"
                if not (file.exists() or args.report_only) and name in (args.methods or [name]):
                    replace_file(file, json.dumps(measure(method, seed, args.updates, args.rollouts)))
                cells[name].append(json.loads(file.read_text()) if file.exists() else None)
        runs = {
            name: [cell and Evaluation(*map(tuple, cell["rollouts"].values())) for cell in seeds]
            for name, seeds in cells.items()
        }
        first, rows = next(iter(runs)), []
        for name, seeds in runs.items():
            reward = np.mean([run.mean_best_reward for run in seeds if run] or np.nan)
            weights = "; ".join(" ".join(f"{w:.0%}" for w in cell["weights"].values()) for cell in cells[name] if cell)
            rows.append(
                [
                    name,
                    describe_cell(seeds),
                    f"{reward:.2f}",
                    "" if name == first else describe_gain(runs[first], seeds),
                    weights,
                ]
            )
        print_table(
            experiment, ["Method", "Success [95%], by seed", "Best reward", f"Gain of {first}", "Weights"], rows
        )


if __name__ == "__main__":
    main()
