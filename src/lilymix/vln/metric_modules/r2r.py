"""R2R's metrics as an `evaluate` module."""

from typing import Any

import datasets
import evaluate

from lilymix.vln.matterport.annotations import Episode
from lilymix.vln.matterport.graphs import Graphs
from lilymix.vln.matterport.predictions import Prediction
from lilymix.vln.scoring import score_predictions

INPUTS = """
Args:
    predictions: for each instruction, the viewpoints walked, from the start.
    references: for each instruction, its `scan` and its true `path`.
    connectivity: the folder of connectivity files.
Returns:
    tl and ne in metres; osr, sr, spl, ndtw, sdtw and cls in per cent.
"""


class R2R(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        path = datasets.Sequence(datasets.Value("string"))
        return evaluate.MetricInfo(
            description="Success within 3 m, path efficiency and path fidelity in Room-to-Room navigation.",
            citation="Anderson et al., Vision-and-Language Navigation, CVPR 2018",
            inputs_description=INPUTS,
            features=datasets.Features(
                {"predictions": path, "references": {"scan": datasets.Value("string"), "path": path}}
            ),
        )

    def _compute(
        self, predictions: list[list[str]], references: list[dict[str, Any]], connectivity: str
    ) -> dict[str, float]:
        episodes = [Episode(str(i), row["scan"], 0.0, "", tuple(row["path"])) for i, row in enumerate(references)]
        walks = {str(i): Prediction(str(i), tuple(path)) for i, path in enumerate(predictions)}
        return score_predictions(walks, episodes, Graphs(connectivity)).metrics
