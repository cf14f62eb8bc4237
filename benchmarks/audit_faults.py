"""How many planted faults `robots audit` notices in human demonstrations, and what it does to the untouched episodes.

python -m benchmarks.audit_faults [--datasets cr5 pusht g1 so101] [--seeds 5]
"""

import argparse

import pandas as pd
from scipy.stats import mannwhitneyu

from benchmarks.closed_loop_tables import print_table
from benchmarks.folders import OUTPUT
from benchmarks.human_data import DATASETS, load
from benchmarks.planted_faults import FAULTS, UNFORESEEN, Fault, plant
from lilymix.robots.audit import audit_robots


def audit(name: str, faults: dict[str, Fault], share: float, seeds: int) -> pd.DataFrame:
    """The audit's rows of all seeds, with the `fault` that was planted in each and whether it was `noticed`."""
    data = load(name)
    tables = []
    for seed in range(seeds):
        episodes, planted = plant(data.robot, faults, share, seed)
        table = audit_robots(data.build(episodes, OUTPUT / "audit_faults")).to_pandas()
        table["fault"] = [planted[number] or "untouched" for number in table.source_episode]
        tables.append(table)
    rows = pd.concat(tables, ignore_index=True)
    return rows.assign(noticed=(rows.verdict != "keep") | (rows.pause & (rows.fault == "pauses")))


def describe(rows: pd.DataFrame) -> str:
    return f"{rows.noticed.sum()} and {(~rows.keep).sum()} of {len(rows)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", nargs="+", default=DATASETS)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    results = [audit(name, FAULTS, 0.3, options.seeds) for name in options.datasets]
    lines = [[fault, *(describe(rows[rows.fault == fault]) for rows in results)] for fault in (*FAULTS, "untouched")]
    lines.insert(-1, ["all faults", *(describe(rows[rows.fault != "untouched"]) for rows in results)])
    print_table("Noticed and dropped", ["Fault", *options.datasets], lines)

    lines = []
    for label, fault in UNFORESEEN.items():
        lines.append([label])
        for name in options.datasets:
            rows = audit(name, {label: fault}, 0.15, options.seeds)
            faulty, sound = rows[rows.fault == label], rows[rows.fault != label]
            ranked = mannwhitneyu(sound.score, faulty.score, nan_policy="omit").statistic / len(sound) / len(faulty)
            lines[-1].append(f"{describe(faulty)}; AUC {ranked:.2f}")
    print_table("Other faults, and how far the score ranks them low", ["Fault", *options.datasets], lines)


if __name__ == "__main__":
    main()
