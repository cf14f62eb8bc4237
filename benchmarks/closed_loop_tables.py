"""Success rates with their intervals, as Markdown."""

import numpy as np
from scipy import stats

from lilymix.imitation.rollouts import Evaluation


def describe_cell(runs: list[Evaluation | None]) -> str:
    """Per cent of all rollouts, Wilson's 95% interval for these policies, and the result of each seed."""
    done = [run for run in runs if run]
    if not done:
        return "not measured"
    pooled = Evaluation(sum((run.successes for run in done), ()), (), ())
    seeds = "/".join(f"{100 * run.success_rate:.0f}" if run else "-" for run in runs)
    return f"{100 * pooled.success_rate:.0f} [{100 * pooled.interval[0]:.0f}, {100 * pooled.interval[1]:.0f}] {seeds}"


def describe_gain(ours: list[Evaluation | None], theirs: list[Evaluation | None]) -> str:
    """The mean gain in points over pairs of runs, with Student's 95% interval, which takes in the luck of training."""
    gains = [100 * (a.success_rate - b.success_rate) for a, b in zip(ours, theirs, strict=True) if a and b]
    if len(gains) < 2:
        return "not measured"
    margin = stats.t.ppf(0.975, len(gains) - 1) * stats.sem(gains)
    return f"{np.mean(gains):+.0f} [{np.mean(gains) - margin:+.0f}, {np.mean(gains) + margin:+.0f}]"


def print_table(title: str, header: list[str], rows: list[list[str]]) -> None:
    print(f"\n{title}\n")
    for row in header, ["---"] * len(header), *rows:
        print("| " + " | ".join(row) + " |")
