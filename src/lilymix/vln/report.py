"""`vln report`: where an agent's walks went wrong."""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from lilymix.hub.cards import RECORD_FILE
from lilymix.hub.locations import public_name
from lilymix.hub.output import OutputFolder
from lilymix.reports import render_report
from lilymix.textfiles import StrPath, read_json
from lilymix.vln.evaluation.failures import OUTCOMES, SUCCESS, first_wrong_step, outcome
from lilymix.vln.evaluation.plots import SIZE, TopDownPlot, svg_lines, svg_points, top_down_plot, with_midpoints
from lilymix.vln.evaluation.scoring import read_scoring_inputs, score_predictions
from lilymix.vln.evaluation.walk_metrics import goal_viewpoints, r2r_metrics
from lilymix.vln.matterport.annotations import VLNEpisode
from lilymix.vln.matterport.graphs import Graph
from lilymix.vln.matterport.predictions import PREDICTIONS
from lilymix.workers import frozen_heap

EPISODES_FILE = "episodes.csv"
REPORT_FILE = "report.html"
MOST_PLOTS = 3000  # about 4 kB each
LENGTH_BINS = (0, 6, 9, 12, 15, 20, 30)  # metres


@dataclass(frozen=True)
class ReportResult:
    report: Path
    episodes: Path
    metrics: dict[str, float]
    outcomes: dict[str, int]  # instructions


@dataclass(frozen=True)
class _Row:
    episode: VLNEpisode
    graph: Graph
    walk: list[int]
    true_path: list[int]
    metrics: dict[str, float]

    @property
    def path_length(self) -> float:
        return self.graph.length(self.true_path)

    @property
    def first_wrong_step(self) -> int | None:
        return first_wrong_step(self.walk, self.true_path)

    @property
    def outcome(self) -> str:
        return outcome(self.walk, self.true_path, bool(self.metrics["sr"]), bool(self.metrics["osr"]))

    @property
    def rank(self) -> tuple[float, float, str]:
        """Failures first, and of those the least like their true paths. REVERIE's metrics have no nDTW."""
        fidelity = self.metrics if "ndtw" in self.metrics else r2r_metrics(self.graph, self.walk, self.true_path)
        return self.metrics["sr"], fidelity["ndtw"], self.episode.instr_id


@frozen_heap()
def report_predictions(
    predictions: StrPath,
    annotations: StrPath,
    connectivity: StrPath,
    output_dir: StrPath,
    bboxes: StrPath | None = None,
    partial: bool = False,
) -> ReportResult:
    """Write report.html and episodes.csv, worst walks first. The other arguments are `score_file`'s.

    ```python
    from lilymix import report_predictions

    print(report_predictions("predictions.json", "annotations", "connectivity", "report").outcomes)
    ```
    """
    split, inputs = read_scoring_inputs(predictions, annotations, connectivity, bboxes)
    scores = score_predictions(*inputs, partial=partial, source=str(predictions))
    walks, episodes, graphs, boxes = inputs
    rows = []
    for episode in (episode for episode in episodes if episode.instr_id in walks):
        graph = graphs[episode.scan]
        name = episode.instr_id
        walk, true_path = (graph.path_indices(path, name) for path in (walks[name].path, episode.path))
        metrics = {metric: scores.by_instruction[name][metric] for metric in scores.metrics}
        rows.append(_Row(episode, graph, walk, true_path, metrics))
    rows.sort(key=lambda row: row.rank)

    counts = Counter[str](dict.fromkeys(OUTCOMES, 0))
    plots: list[tuple[_Row, TopDownPlot]] = []
    for row in rows:
        counts[row.outcome] += 1
        if row.outcome != SUCCESS and len(plots) < MOST_PLOTS:
            goals = goal_viewpoints(row.graph, row.true_path[-1], row.episode.object_id, boxes)
            plots.append((row, top_down_plot(row.graph, row.walk, row.true_path, goals, row.episode.heading)))
    by_length = _groups(rows, lambda row: sum(row.path_length >= bound for bound in LENGTH_BINS[1:]))
    page = render_report(
        "lilymix.vln",
        "navigation_report.html.jinja",
        **_describe_run(Path(predictions), split),
        scores=scores,
        outcomes=OUTCOMES,
        counts=counts,
        buildings=dict(sorted(_groups(rows, lambda row: row.episode.scan).items(), key=lambda item: item[1]["sr"])),
        lengths={_length_label(number): group for number, group in by_length.items()},
        plots=plots,
        failures=len(rows) - counts[SUCCESS],
        with_midpoints=with_midpoints,
        points=svg_points,
        lines=svg_lines,
        size=SIZE,
        rows=rows,
    )
    with OutputFolder(output_dir, "vln-report", (REPORT_FILE, EPISODES_FILE)) as output:
        (output.stage / REPORT_FILE).write_text(page, encoding="utf-8", errors="replace")
        _write_csv(output.stage / EPISODES_FILE, rows, scores.metrics)
        output.commit()
    return ReportResult(output.path / REPORT_FILE, output.path / EPISODES_FILE, scores.metrics, dict(counts))


def _describe_run(predictions: Path, split: str) -> dict[str, str | None]:
    """The agent and the protocol are in the record that `vln predict` leaves beside its predictions."""
    record = predictions.with_name(RECORD_FILE)
    is_ours = predictions.name == PREDICTIONS and record.is_file()
    about = read_json(record).get("data", {}) if is_ours else {}
    return {
        "agent": about.get("model", public_name(predictions)),
        "split": re.sub(r"\.jsonl?(\.gz)?$", "", Path(split).name),
        "protocol": about.get("protocol"),
    }


def _groups(rows: Sequence[_Row], key: Callable[[_Row], Any]) -> dict[Any, dict[str, Any]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return {
        name: {"count": len(group), "outcomes": Counter(row.outcome for row in group)}
        | {metric: fmean(row.metrics[metric] for row in group) for metric in ("sr", "spl")}
        for name, group in sorted(groups.items())
    }


def _length_label(number: int) -> str:
    low, *high = LENGTH_BINS[number : number + 2]
    return f"{low} to {high[0]} m" if high else f"{low} m or more"


def _write_csv(path: Path, rows: Sequence[_Row], metrics: Mapping[str, float]) -> None:
    with path.open("w", newline="", encoding="utf-8", errors="replace") as file:
        writer = csv.writer(file)
        writer.writerow(["instr_id", "scan", "outcome", "first_wrong_step", "path_length", *metrics, "instruction"])
        for row in rows:
            name, scan, text = map(_as_text, (row.episode.instr_id, row.episode.scan, row.episode.instruction))
            numbers = (round(value, 4) for value in (row.path_length, *row.metrics.values()))
            writer.writerow([name, scan, row.outcome, row.first_wrong_step, *numbers, text])


def _as_text(cell: str) -> str:
    """A spreadsheet would run it as a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@")) else cell
