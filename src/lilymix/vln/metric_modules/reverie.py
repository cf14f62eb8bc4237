"""REVERIE's metrics as an `evaluate` module."""

from typing import Any

import datasets
import evaluate

from lilymix.vln.matterport.annotations import Episode
from lilymix.vln.matterport.graphs import Graphs
from lilymix.vln.matterport.objects import BoundingBoxes
from lilymix.vln.matterport.predictions import Prediction
from lilymix.vln.scoring import score_predictions

INPUTS = """
Args:
    predictions: for each instruction, the `path` walked from the start and the chosen `object_id`.
    references: for each instruction, its `scan`, its true `path` and the target's `object_id`.
    connectivity: the folder of connectivity files.
    bboxes: the BBox folder or the merged file.
Returns:
    tl in metres; osr, sr, spl, rgs and rgspl in per cent.
"""


class Reverie(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        answer = {"path": datasets.Sequence(datasets.Value("string")), "object_id": datasets.Value("string")}
        return evaluate.MetricInfo(
            description="Stopping in sight of a remote object, and picking it out.",
            citation="Qi et al., REVERIE, CVPR 2020",
            inputs_description=INPUTS,
            features=datasets.Features(
                {"predictions": answer, "references": {"scan": datasets.Value("string"), **answer}}
            ),
        )

    def _compute(
        self, predictions: list[dict[str, Any]], references: list[dict[str, Any]], connectivity: str, bboxes: str
    ) -> dict[str, float]:
        episodes = [
            Episode(str(i), row["scan"], 0.0, "", tuple(row["path"]), row["object_id"])
            for i, row in enumerate(references)
        ]
        walks = {str(i): Prediction(str(i), tuple(row["path"]), row["object_id"]) for i, row in enumerate(predictions)}
        return score_predictions(walks, episodes, Graphs(connectivity), BoundingBoxes(bboxes)).metrics
