"""Score predictions against R2R or REVERIE annotations."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from lilymix.errors import LilymixError
from lilymix.textfiles import read_all
from lilymix.vln.matterport.annotations import Episode, read_annotations
from lilymix.vln.matterport.graphs import Graphs
from lilymix.vln.matterport.objects import BoundingBoxes
from lilymix.vln.matterport.predictions import OBJECT_KEYS, Prediction, read_predictions, walk_from_start
from lilymix.vln.metrics import mean_metrics, r2r_metrics, reverie_metrics

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scores:
    metrics: dict[str, float]
    scored: int
    annotated: int


def _some(ids: Sequence[str]) -> str:
    return ", ".join(ids[:3]) + (", ..." if len(ids) > 3 else "")


def is_optional(episode: Episode) -> bool:
    """Fifteen R2R paths have a fourth instruction, which the official evaluator does not ask for."""
    return episode.object_id is None and episode.instr_id.count("_") == 1 and episode.instr_id.endswith("_3")


def score_episode(
    prediction: Prediction, episode: Episode, graphs: Graphs, boxes: BoundingBoxes | None, source: str
) -> dict[str, float]:
    if not episode.has_goal:
        raise LilymixError(
            f"The annotation of instruction {episode.instr_id} has no goal, as in a test split. "
            "Only the leaderboard can score it."
        )
    graph = graphs[episode.scan]
    true_path = graph.walk(episode.path, f"The annotation of instruction {episode.instr_id}")
    walk = walk_from_start(graph, episode.query, prediction.path, source)
    if episode.object_id is None:
        return r2r_metrics(graph, walk, true_path)
    if boxes is None:
        raise LilymixError("REVERIE's success depends on where the target can be seen. Give --bboxes.")
    in_sight = [episode.object_id in boxes.visible(episode.scan, graph.viewpoints[node]) for node in walk]
    return reverie_metrics(graph, walk, true_path, in_sight, prediction.object_id == episode.object_id)


def score_predictions(
    predictions: Mapping[str, Prediction],
    episodes: Sequence[Episode],
    graphs: Graphs,
    boxes: BoundingBoxes | None = None,
    *,
    partial: bool = False,
    source: str = "The predictions",
) -> Scores:
    """Mean metrics. With `partial`, over the instructions that both sides have; otherwise they must be the same."""
    if len({episode.object_id is None for episode in episodes}) > 1:
        raise LilymixError("Some annotations have an objId and some have none. Score R2R and REVERIE apart.")
    scored = [episode for episode in episodes if episode.instr_id in predictions]
    if not scored:
        raise LilymixError(
            f"{source}: none of the instructions ({_some(list(predictions))}) is in the annotations. "
            "Give the annotations of the split that was predicted."
        )
    missing = [e.instr_id for e in episodes if e.instr_id not in predictions and not is_optional(e)]
    if missing and not partial:
        raise LilymixError(
            f"{source}: {len(missing):,} of the {len(episodes):,} instructions are missing ({_some(missing)}). "
            "Add them, or score the others with --partial."
        )
    unknown = sorted(set(predictions) - {episode.instr_id for episode in scored})
    if unknown and not partial:
        raise LilymixError(
            f"{source}: {len(unknown):,} instructions are not in the annotations ({_some(unknown)}). "
            "Check the split and its version, or score the others with --partial."
        )
    graphs.check(episode.scan for episode in scored)
    if boxes is not None:
        boxes.check((e.scan, name) for e in scored if e.object_id for name in predictions[e.instr_id].path)
    metrics = mean_metrics([score_episode(predictions[e.instr_id], e, graphs, boxes, source) for e in scored])
    if "rgs" in metrics and all(prediction.object_id is None for prediction in predictions.values()):
        logger.warning("%s: no record has %s, so rgs and rgspl are left out.", source, " or ".join(OBJECT_KEYS))
        del metrics["rgs"], metrics["rgspl"]
    return Scores(metrics, len(scored), len(episodes))


def score_file(
    predictions: str | Path,
    annotations: str | Path,
    connectivity: str | Path,
    bboxes: str | Path | None = None,
    partial: bool = False,
) -> Scores:
    """Score a leaderboard file. The annotations decide the task: REVERIE's name a target object."""
    inputs = read_all(
        (read_predictions, predictions),
        (read_annotations, annotations),
        (Graphs, connectivity),
        (BoundingBoxes, bboxes),
    )
    return score_predictions(*inputs, partial=partial, source=str(predictions))
