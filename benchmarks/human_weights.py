"""What `mix learn` gives the thirds of human demonstrations: untouched, and with a fault in the last third.

python -m benchmarks.human_weights [--datasets cr5 pusht g1 so101] [--cases untouched late] [--seeds 3]
"""

import argparse
import shutil

import numpy as np

from benchmarks import planted_faults
from benchmarks.folders import OUTPUT
from benchmarks.human_data import DATASETS, load, thirds
from benchmarks.planted_faults import Robot, Steps
from lilymix.imitation.learning import learn_mixture
from lilymix.imitation.learning_config import LearnConfig


def uniform(action: np.ndarray, state: np.ndarray, robot: Robot, rng: np.random.Generator) -> Steps:
    every = np.concatenate([recorded for recorded, _ in robot.episodes])
    return rng.uniform(every.min(0), every.max(0), action.shape), state


def slight_tremor(action: np.ndarray, state: np.ndarray, robot: Robot, rng: np.random.Generator) -> Steps:
    return (action + planted_faults.tremor(action, state, robot, rng)[0]) / 2, state


CASES = {
    "untouched": lambda action, state, robot, rng: (action, state),
    "copies": planted_faults.near_copy,
    "late": planted_faults.shifted(5),
    "shuffled": planted_faults.shuffled,
    "random": uniform,
    "noisier": slight_tremor,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", nargs="+", default=DATASETS)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--episodes", help="`all` turns the audit off.")
    options, folder = parser.parse_args(), OUTPUT / "human_weights"
    for name in options.datasets:
        data = load(name)
        episodes, parts, rng = data.robot.episodes, thirds(len(data.robot.episodes)), np.random.default_rng(0)
        honest = parts.index("third")
        for case in options.cases:
            originals = rng.choice(honest, len(parts) - honest) if case == "copies" else range(honest, len(parts))
            altered = [CASES[case](*episodes[number], data.robot, rng) for number in originals]
            dataset = data.build([*episodes[:honest], *altered], folder, parts)
            sizes = np.array([domain.size() for domain in dataset.domains.values()])
            print(f"{name} {case}: by size {' '.join(f'{share:.1%}' for share in sizes / sizes.sum())}")
            for seed in range(options.seeds):
                shutil.rmtree(folder / "mix", ignore_errors=True)
                args = LearnConfig(str(folder / "mix"), seed=seed, episodes=options.episodes, disable_tqdm=True)
                mixture = learn_mixture(dataset, args)
                about = mixture.domains.values()
                print(
                    f"  seed {seed}: {' '.join(f'{weight:.1%}' for weight in mixture.weights.values())}; signal "
                    f"{' '.join(format(each.get('signal', np.nan), '.1f') for each in about)}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
