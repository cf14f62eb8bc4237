"""R2R's and REVERIE's metrics as an `evaluate` metric, whose `config_name` is the task."""

from typing import Any

import datasets
import evaluate

from lilymix.vln.evaluation.scoring import score_predictions
from lilymix.vln.matterport.annotations import VLNEpisode
from lilymix.vln.matterport.graphs import Graphs
from lilymix.vln.matterport.objects import BoundingBoxes
from lilymix.vln.matterport.predictions import Prediction

INPUTS = """
Args:
    predictions: for each instruction, the viewpoints walked from the start; in REVERIE as `path`, with an `object_id`.
    references: for each instruction, its `scan` and its true `path`; in REVERIE also the target's `object_id`.
    connectivity: the folder of connectivity files.
    bboxes: in REVERIE, the BBox folder or the merged file.
Returns:
    tl and ne in metres; the others in per cent.
"""


class NavigationMetric(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        text = datasets.Value("string")
        answer = {"path": datasets.Sequence(text)} | ({"object_id": text} if self.config_name == "reverie" else {})
        prediction = answer if self.config_name == "reverie" else answer["path"]
        return evaluate.MetricInfo(
            description="Success, path efficiency and path fidelity in R2R, and remote object grounding in REVERIE.",
            citation="Anderson et al., Vision-and-Language Navigation, CVPR 2018; Qi et al., REVERIE, CVPR 2020",
            inputs_description=INPUTS,
            features=datasets.Features({"predictions": prediction, "references": {"scan": text, **answer}}),
        )

    def _compute(
        self, predictions: list[Any], references: list[dict[str, Any]], connectivity: str, bboxes: str | None = None
    ) -> dict[str, float]:
        episodes, by_id = [], {}
        for index, (found, row) in enumerate(zip(predictions, references, strict=True)):
            episodes.append(VLNEpisode(str(index), row["scan"], 0.0, "", tuple(row["path"]), row.get("object_id")))
            found = found if self.config_name == "reverie" else {"path": found}
            by_id[str(index)] = Prediction(str(index), tuple(found["path"]), found.get("object_id"))
        boxes = None if bboxes is None else BoundingBoxes(bboxes)
        return score_predictions(by_id, episodes, Graphs(connectivity), boxes).metrics
