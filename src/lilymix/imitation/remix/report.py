"""report.html of `mix learn`. Names appear only as HTML text: the figures show numbers and colours."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lilymix.imitation.methods import METHODS
from lilymix.imitation.remix.run import SeedResult
from lilymix.mixing.weights import MixtureWeights, percent
from lilymix.reports import figure_uri, render_report
from lilymix.robots.episode_table import EpisodeTable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REPORT_FILE = "report.html"
LISTED_EPISODES = 5
COLOURS = ("#2563b0", "#e07b00", "#2e8b57", "#c23b3b", "#7d55b5", "#8a5a44", "#d15fa8", "#5f6b7a", "#9a9a12", "#149aab")


def mixture_report(mixture: MixtureWeights, outcome: SeedResult, table: EpisodeTable) -> str:
    """The page for `mixture`, with the curves and histograms of one seed's `outcome`."""
    reference, config = outcome.reference, outcome.reference.trial.config
    gains = reference.by_domain(reference.blind - reference.losses)
    live = np.array((config.action_statistics or {})["mask"])
    total, records = sum(mixture.sizes.values()), reference.trial.training.records
    judged = {
        record.name: {
            "label": record.label,
            "number": index + 1,
            "colour": COLOURS[index % len(COLOURS)],
            "histograms": _histograms(reference.histograms[index], live[index], record.action_names),
        }
        for index, record in enumerate(records)
    }
    domains: list[dict[str, Any]] = [
        {**mixture.domains[name], "name": name, "weight": weight, "share": mixture.sizes[name] / total}
        | judged.get(name, {"label": name, "number": "\N{EN DASH}", "colour": "#b9c0cc"})
        for name, weight in mixture.weights.items()
    ]
    proxy = outcome.proxy
    return render_report(
        "lilymix.imitation.remix",
        "mixture_report.html.jinja",
        run=mixture.run,
        method=METHODS[reference.trial.args.method],
        drawn=_unusually_drawn(mixture),
        domains=domains,
        percent=percent,
        widest=max(max(domain["weight"], domain["share"]) for domain in domains),
        left_out=[row for row in table.rows if not row.keep],
        weights_figure=proxy
        and figure_uri(_lines(proxy.steps, 100 * proxy.history, "Update of the proxy", "Weight (%)")),
        reference_figure=figure_uri(
            _lines(reference.steps, gains, "Update of the reference", "Gain over a blind guess", outcome.checkpoints)
        ),
        saved_step=reference.steps[outcome.common_checkpoint],
    )


def _unusually_drawn(mixture: MixtureWeights) -> list[dict[str, Any]]:
    """For each domain that has weight and whose episodes have their own, those that are drawn least and most."""
    rows = []
    for name, about in mixture.domains.items():
        if mixture.weights[name] and (by_digest := mixture.episode_weights(name)):
            listed = zip(about["contents"]["digest"], about["contents"]["episode_index"], strict=True)
            ranked = sorted((by_digest[digest], index) for digest, index in listed if digest in by_digest)
            least = [episode for episode in ranked[:LISTED_EPISODES] if episode[0] < 1]
            most = [episode for episode in ranked[::-1][:LISTED_EPISODES] if episode[0] > 1]
            rows.append({"name": name, "least": least, "most": most})
    return rows


def _lines(
    steps: Sequence[int], values: np.ndarray, x_label: str, y_label: str, marks: np.ndarray | None = None
) -> "Figure":
    """One numbered line for each column of `values` (T, D), with a ring at its row of `marks` (D,)."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8.5, 3.3))
    axes = figure.subplots()
    axes.axhline(0, color="#5d6777", linewidth=0.8)
    for index, line in enumerate(values.T):
        colour = COLOURS[index % len(COLOURS)]
        axes.plot(steps, line, color=colour)
        # Numbers of lines that end together stand side by side.
        crowd = (abs(values[-1, :index] - line[-1]) < 0.05 * np.ptp(np.nan_to_num(values))).sum()
        place = (7 + 15 * crowd, -3)
        axes.annotate(str(index + 1), (steps[-1], line[-1]), place, textcoords="offset points", color=colour)
        if marks is not None:
            axes.plot(steps[marks[index]], line[marks[index]], "o", color=colour, markerfacecolor="white", markersize=8)
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def _histograms(histograms: np.ndarray, live: np.ndarray, names: Sequence[str]) -> list[dict[str, Any]]:
    """For each live dimension, the outline of its histogram as an SVG path in a box of 100 x 40."""
    outlines = []
    for dimension in np.flatnonzero(live).tolist():
        heights = 40 - 40 * np.sqrt(histograms[dimension] / histograms[dimension].max())
        path = "".join(f"V{height:.0f}h{100 / len(heights):g}" for height in heights)
        outlines.append({"name": names[dimension], "path": f"M0 40{path}V40z"})
    return outlines
