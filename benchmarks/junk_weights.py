"""Re-Mix's own experiments on real robot data, and one run across formats. Finished cells are read back.

python -m benchmarks.junk_weights [--experiments noise live honest]
"""

import argparse
import time
from pathlib import Path

from benchmarks.altered_robots import DOMAINS, build_thirds
from benchmarks.folders import DATA, OUTPUT
from lilymix.imitation.learning import learn_mixture
from lilymix.imitation.learning_config import LearnConfig
from lilymix.mixing.weights import MixtureWeights
from lilymix.robots.build import build_robots
from lilymix.robots.dataset import RobotDataset
from lilymix.robots.settings import RobotsSettings

FOLDER = OUTPUT / "junk_weights"
CR5 = "lerobot_v21_cr5"


def learn(dataset: RobotDataset, label: str, **settings: object) -> MixtureWeights:
    """Learn one cell and print a line for each domain."""
    start = time.process_time()
    args = LearnConfig(output_dir=str(FOLDER / "weights" / label.replace(" ", "-")), disable_tqdm=True, **settings)
    mixture = learn_mixture(dataset, args)
    print(f"\n{label} ({time.process_time() - start:.0f} s of CPU time)")
    for name in sorted(mixture.weights, key=lambda name: DOMAINS.index(name) if name in DOMAINS else 0):
        about = mixture.domains[name]
        seeds = " ".join(f"{weight:6.1%}" for weight in about.get("seed_weights", [mixture.weights[name]]))
        print(
            f"  {name:28} size {about['prior']:6.1%}  weight {seeds}  signal {about['signal']:5.2f}  "
            f"reference loss {about['reference_loss'] or float('nan'):5.2f}  {about['finding']}",
            flush=True,
        )
    return mixture


def noise(data: Path, seeds: int) -> None:
    """Re-Mix's experiment: a domain of Gaussian noise, under bounds and under Gaussian normalisation."""
    for normalization in ("bounds", "gaussian"):
        folder = FOLDER / f"noise-{normalization}"
        dataset = build_thirds(data / CR5, "gaussian", folder, no_images=True, normalization=normalization)
        learn(dataset, f"noise {normalization} paper", method="paper", seeds=seeds)


def live(data: Path, seeds: int) -> None:
    """Stored reference losses against a live reference. They differ only with augmentation, so it is on."""
    dataset = build_thirds(data / CR5, "shuffled", FOLDER / f"{CR5}-shuffled")
    small = {"backbone": "small", "image_size": 32, "max_steps": 200, "per_device_train_batch_size": 64}
    for live_reference in (False, True):
        label = f"{'live' if live_reference else 'stored'} reference"
        learn(dataset, label, method="paper", seeds=seeds, live_reference=live_reference, **small)


def honest(data: Path, seeds: int) -> None:
    """Every dataset as it is, in one run across LeRobot, RLDS and HDF5."""
    sources = [path for folder in sorted(data.iterdir()) for path in sorted(folder.glob("*.hdf5")) or [folder]]
    learn(build_robots(list(map(str, sources)), FOLDER / "all", RobotsSettings(num_proc=1)), "all", seeds=seeds)


def main() -> None:
    experiments = {run.__name__: run for run in (noise, live, honest)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--experiments", nargs="+", choices=experiments, default=list(experiments))
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    for name in options.experiments:
        experiments[name](options.data / "robots", options.seeds)


if __name__ == "__main__":
    main()
