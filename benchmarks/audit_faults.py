"""How many planted faults `robots audit` finds in human demonstrations, and how many untouched episodes it drops.

python -m benchmarks.audit_faults [--datasets cr5 pusht g1] [--seeds 5]
"""

import argparse
from collections import Counter

import numpy as np
from scipy.stats import mannwhitneyu

from benchmarks.human_data import DATASETS, OUTPUT, load
from benchmarks.planted_faults import FAULTS, UNFORESEEN, Fault, plant
from lilymix.robots.audit import audit_robots
from lilymix.robots.episode_table import EpisodeRow


def audit(name: str, faults: dict[str, Fault], share: float, seed: int) -> list[tuple[str | None, EpisodeRow]]:
    data = load(name)
    episodes, planted = plant(data.robot, faults, share, seed)
    rows = audit_robots(data.build(episodes, OUTPUT / "audit_faults")).episodes.rows
    return [(planted[row.source_episode], row) for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", nargs="+", default=DATASETS)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    for name in options.datasets:
        as_recorded = [row for _, row in audit(name, FAULTS, 0, 0)]
        print(f"\n{name}, as recorded: {sum(not row.keep for row in as_recorded)} of {len(as_recorded)} dropped")
        for row in (row for row in as_recorded if not row.keep):
            print(f"  {row.source_episode}: {row.reasons}")
        results = [pair for seed in range(options.seeds) for pair in audit(name, FAULTS, 0.3, seed)]
        total, dropped = (
            Counter(fault for fault, _ in results),
            Counter(fault for fault, row in results if not row.keep),
        )
        print("  " + ", ".join(f"{fault} {dropped[fault]}/{total[fault]}" for fault in FAULTS))
        found, planted = dropped.total() - dropped[None], total.total() - total[None]
        print(f"  found {found}/{planted} = {found / planted:.1%}")
        print(f"  untouched and dropped {dropped[None]}/{total[None]} = {dropped[None] / total[None]:.1%}")
        for label, fault in UNFORESEEN.items():
            pairs = [pair for seed in range(options.seeds) for pair in audit(name, {label: fault}, 0.15, seed)]
            faulty, scores = np.array([bool(fault) for fault, _ in pairs]), np.array([row.score for _, row in pairs])
            ranked = mannwhitneyu(scores[~faulty], scores[faulty]).statistic / faulty.sum() / (~faulty).sum()
            caught = sum(not row.keep for fault, row in pairs if fault)
            print(f"  no rule for {label}: {caught}/{faulty.sum()} dropped; AUC of the score {ranked:.2f}", flush=True)


if __name__ == "__main__":
    main()
