"""Score predictions against their annotations."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from lilymix.errors import LilymixError, format_list
from lilymix.textfiles import StrPath, read_all
from lilymix.vln.evaluation.splits import open_splits, predicted_split
from lilymix.vln.evaluation.walk_metrics import r2r_metrics, reverie_metrics
from lilymix.vln.matterport.annotations import VLNEpisode, optional_ids
from lilymix.vln.matterport.graphs import Graphs
from lilymix.vln.matterport.objects import BoundingBoxes
from lilymix.vln.matterport.predictions import OBJECT_KEYS, Prediction, path_from_start, read_predictions
from lilymix.workers import frozen_heap

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScoreResult:
    metrics: dict[str, float]
    scored: int
    annotated: int
    by_instruction: dict[str, dict[str, float]] = field(default_factory=dict, repr=False)


def score_episode(
    prediction: Prediction, episode: VLNEpisode, graphs: Graphs, boxes: BoundingBoxes | None, source: str
) -> dict[str, float]:
    if not episode.has_goal:
        raise LilymixError(
            f"The annotation of instruction {episode.instr_id} has no goal, as in a test split. "
            "Only the leaderboard can score it."
        )
    graph = graphs[episode.scan]
    true_path = graph.path_indices(episode.path, f"The annotation of instruction {episode.instr_id}")
    walk = path_from_start(graph, episode.query, prediction.path, source)
    if episode.object_id is None:
        return r2r_metrics(graph, walk, true_path)
    if boxes is None:
        raise LilymixError("REVERIE's success depends on where the target can be seen. Give --bboxes.")
    visible = [episode.object_id in boxes.visible(episode.scan, graph.viewpoints[node]) for node in walk]
    return reverie_metrics(graph, walk, true_path, visible, prediction.object_id == episode.object_id)


def score_predictions(
    predictions: Mapping[str, Prediction],
    episodes: Sequence[VLNEpisode],
    graphs: Graphs,
    boxes: BoundingBoxes | None = None,
    *,
    partial: bool = False,
    source: str = "The predictions",
) -> ScoreResult:
    """Mean metrics. With `partial`, over the instructions that both sides have; otherwise they must be the same."""
    if len({episode.object_id is None for episode in episodes}) > 1:
        raise LilymixError("Some annotations have an objId and some have none. Score R2R and REVERIE apart.")
    scored = [episode for episode in episodes if episode.instr_id in predictions]
    if not scored:
        raise LilymixError(
            f"{source}: none of the instructions ({format_list(predictions, 3)}) is in the annotations. "
            "Give the annotations of the split that was predicted."
        )
    optional = optional_ids(episodes)
    missing = [e.instr_id for e in episodes if e.instr_id not in predictions and e.instr_id not in optional]
    if missing and not partial:
        raise LilymixError(
            f"{source}: {len(missing):,} of the {len(episodes):,} instructions are missing "
            f"({format_list(missing, 3)}). Add them, or score the others with --partial."
        )
    unknown = sorted(set(predictions) - {episode.instr_id for episode in scored})
    if unknown and not partial:
        raise LilymixError(
            f"{source}: {len(unknown):,} instructions are not in the annotations ({format_list(unknown, 3)}). "
            "Check the split and its version, or score the others with --partial."
        )
    graphs.check(episode.scan for episode in scored)
    if boxes is not None:
        boxes.check((e.scan, name) for e in scored if e.object_id for name in predictions[e.instr_id].path)
    rows = {e.instr_id: score_episode(predictions[e.instr_id], e, graphs, boxes, source) for e in scored}
    metrics = {name: fmean(row[name] for row in rows.values()) for name in rows[scored[0].instr_id]}
    if "rgs" in metrics and all(prediction.object_id is None for prediction in predictions.values()):
        logger.warning("%s: no record has %s, so rgs and rgspl are left out.", source, " or ".join(OBJECT_KEYS))
        del metrics["rgs"], metrics["rgspl"]
    return ScoreResult(metrics, len(scored), len(episodes), rows)


def read_scoring_inputs(
    predictions: StrPath, annotations: StrPath, connectivity: StrPath, bboxes: StrPath | None
) -> tuple[str, tuple[dict[str, Prediction], list[VLNEpisode], Graphs, BoundingBoxes | None]]:
    """The name of the predicted split, and the arguments of `score_predictions`. One error names every faulty file."""
    walks, splits, graphs, boxes = read_all(
        (read_predictions, predictions), (open_splits, annotations), (Graphs, connectivity), (BoundingBoxes, bboxes)
    )
    split, episodes = predicted_split(splits, walks, predictions)
    return split, (walks, episodes, graphs, boxes)


@frozen_heap()
def score_file(
    predictions: str | Path,
    annotations: str | Path,
    connectivity: str | Path,
    bboxes: str | Path | None = None,
    partial: bool = False,
) -> ScoreResult:
    """Score a leaderboard file. The annotations decide the task: REVERIE's name a target object.

    ```python
    from lilymix import score_file

    print(score_file("predictions.json", "annotations", "connectivity").metrics)
    ```

    Args:
        annotations: A split's file, or a folder or built dataset in which the predicted split is looked for.
    """
    _, inputs = read_scoring_inputs(predictions, annotations, connectivity, bboxes)
    return score_predictions(*inputs, partial=partial, source=str(predictions))
