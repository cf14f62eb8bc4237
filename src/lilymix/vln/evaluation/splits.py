"""Finding the split that a file of predictions belongs to."""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from lilymix.errors import LilymixError, format_list
from lilymix.textfiles import check_names
from lilymix.vln.matterport.annotations import (
    TASKS,
    VLNEpisode,
    find_splits,
    in_languages,
    load_split,
    open_built,
    read_annotations,
)
from lilymix.vln.matterport.predictions import Prediction

logger = logging.getLogger(__name__)

Splits = dict[str, Callable[[], list[VLNEpisode]]]


def open_splits(source: str | Path) -> Splits:
    """A reader for each split of a file, a folder or a built dataset. The smallest come first."""
    if Path(source).is_file() or (".json" in Path(source).name and not Path(source).is_dir()):
        episodes = read_annotations(source)
        return {str(source): lambda: episodes}
    files = [file for task in TASKS for file in find_splits(source, task).values()]
    if files:
        return {str(file): partial(read_annotations, file) for file in sorted(files, key=lambda f: f.stat().st_size)}
    dataset = open_built(source, None, "files such as R2R_val_unseen.json")
    check_names([dataset.kind], TASKS, "kind of annotations", source)
    sizes = dataset.configs["default"]
    splits = sorted(sizes, key=sizes.__getitem__)
    return {f"{source} ({split})": partial(load_split, source, dataset.kind, split) for split in splits}


def predicted_split(
    splits: Splits, predictions: Mapping[str, Prediction], source: object
) -> tuple[str, list[VLNEpisode]]:
    """The name and episodes of the smallest split that has the most of these instructions, in their languages.

    R4R numbers each split from zero, and R2R's ids look the same, so an instruction is known by its id and its start.
    """
    found: list[VLNEpisode] = []
    name = ""
    episodes = found
    for other, read in splits.items():
        candidates = read()
        shared = [e for e in candidates if e.instr_id in predictions and predictions[e.instr_id].path[0] == e.path[0]]
        if not name or len(shared) > len(found):
            name = other
            episodes = candidates
            found = shared
        if len(found) == len(predictions):
            break
    if len(splits) > 1:
        if not found:
            raise LilymixError(
                f"{source}: none of the instructions ({format_list(predictions, 3)}) is, with the same start, in "
                f"{format_list(splits)}. Give the annotations of the split that was predicted."
            )
        logger.info("The annotations are those of %s.", name)
    languages = {episode.language for episode in found if episode.language}
    return name, in_languages(episodes, languages, name) if languages else episodes
