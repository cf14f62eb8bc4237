"""R2R or REVERIE as `load_dataset` returns it, made into the training and the evaluation set of `NavigationTrainer`."""

from collections.abc import Mapping
from typing import Any

import datasets
import numpy as np

from lilymix.errors import LilymixError, format_list
from lilymix.hub.loaded import TRAIN, Loaded, Rows, by_domain, held_out_split, is_loaded, origin
from lilymix.vln.agents.dataset import NavigationDataset, without_held_out
from lilymix.vln.matterport.annotations import VLNEpisode, episodes_of_rows
from lilymix.vln.task_data import TaskData

EVALUATION_SPLIT = "val_unseen"
TASK_FILES = (
    "connectivity", "features", "encoder", "feature_size", "object_features", "object_encoder", "object_feature_size",
    "bboxes", "candidates", "eval_candidates",
)  # fmt: skip
_COLUMNS = ("instr_id", "scan", "heading", "instruction", "path")


def navigation_datasets(
    train: Loaded, held_out: Any, files: Mapping[str, Any]
) -> tuple[NavigationDataset, Any, dict[str, Any]]:
    """The two sets, and what the card says of them. Nothing that is scored, or in its unseen buildings, is learned.

    Args:
        held_out: Loaded rows, a dict of them, or None for the split `val_unseen` where `train` has one.
        files: Some of `TASK_FILES`.
    """
    if missing := [name for name in ("connectivity", "features") if name not in files]:
        raise LilymixError(
            f"The rows hold instructions and no buildings. Give the trainer {format_list(missing)} too, as in "
            'connectivity="connectivity", features="views.hdf5".'
        )
    parts = list(by_domain(train).values())
    source = origin([splits[TRAIN] for splits in parts])
    episodes = loaded_episodes([splits[TRAIN] for splits in parts], source)
    task = "r2r" if episodes[0].object_id is None else "reverie"
    if task == "reverie" and not ("bboxes" in files and files.keys() & {"object_features", "candidates"}):
        raise LilymixError("These instructions are REVERIE's. Give the trainer object_features and bboxes too.")
    data = TaskData(task, source, **{name: value for name, value in files.items() if "candidates" not in name})
    env = data.open_environment(navigates="candidates" not in files)
    boxes = data.open_boxes()

    if held_out is None:
        # R2R's own `test` split has no goals, and comes only with `val_unseen`.
        unseen = [rows for splits in parts if (rows := held_out_split(splits, EVALUATION_SPLIT)) is not None]
        can_score = ("candidates" in files) == ("eval_candidates" in files)
        scored = {"the held-out split": unseen} if unseen and can_score else {}
    elif not is_loaded(held_out):
        raise LilymixError("Give eval_dataset as train_dataset is given: as what `load_dataset` returns.")
    elif isinstance(held_out, datasets.Dataset):
        scored = {"eval_dataset": [held_out]}
    else:
        scored = {name: [rows] for name, rows in held_out.items()}
    if scored and ("candidates" in files) != ("eval_candidates" in files):
        raise LilymixError("The ranking head needs both candidates and eval_candidates.")
    # As in `finetune`, the first dataset decides which buildings are seen, and the others may not add to them.
    first_scans = set(parts[0][TRAIN]["scan"])
    evaluation = {}
    for name, tables in scored.items():
        found = loaded_episodes(tables, name)
        evaluation[name] = NavigationDataset.from_episodes(found, env, boxes, files.get("eval_candidates"), name)
        unseen_scans = {episode.scan for episode in found} - first_scans
        episodes = without_held_out(episodes, found, unseen_scans, source, name)
    training = NavigationDataset.from_episodes(episodes, env, boxes, files.get("candidates"), source)
    chosen = evaluation if isinstance(held_out, Mapping) else next(iter(evaluation.values()), None)
    return training, chosen, data.describe(env) | {"annotations": source}


def loaded_episodes(tables: list[datasets.Dataset], source: str) -> list[VLNEpisode]:
    episodes: list[dict[str, Any]] = []
    for table in tables:
        rows = Rows(table, _COLUMNS, source)
        columns = [name for name in (*_COLUMNS, "object_id") if name in rows.columns]
        episodes += rows.take(np.arange(len(rows)), columns).to_pylist() if len(rows) else []
    if not episodes:
        raise LilymixError(f"No instruction of {source} is left. Loosen the filter.")
    return episodes_of_rows(episodes, "r2r" if episodes[0].get("object_id") is None else "reverie", source)
