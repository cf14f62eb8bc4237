"""Where the files of an R2R or REVERIE run are, and opening them."""

from dataclasses import dataclass, field
from typing import Any

from lilymix.errors import LilymixError
from lilymix.fingerprints import digest, file_stamp
from lilymix.hub.locations import public_name
from lilymix.options import option
from lilymix.textfiles import check_names
from lilymix.vln.environment import Environment
from lilymix.vln.features.store import open_features
from lilymix.vln.matterport.annotations import TASKS, VLNEpisode, in_languages, load_split
from lilymix.vln.matterport.graphs import Graphs
from lilymix.vln.matterport.objects import BoundingBoxes


@dataclass
class TaskData:
    """The files of an R2R or REVERIE task.

    ```python
    from lilymix import TaskData

    data = TaskData("r2r", annotations="annotations", connectivity="connectivity", features="views.hdf5")
    ```
    """

    task: str = field(metadata={"help": "The benchmark.", "choices": tuple(TASKS)})
    annotations: str = field(metadata={"help": "A folder of R2R_SPLIT.json or REVERIE_SPLIT.json, or a built dataset."})
    connectivity: str = field(metadata={"help": "The folder of SCAN_connectivity.json files."})
    features: str = field(metadata={"help": "View features: a TSV or HDF5 file, or an LMDB."})
    encoder: str | None = option(None, "The name of what made the view features, unless their file says.")
    feature_size: int | None = option(None, "How many columns are view features, if class logits follow them.")
    object_features: str | None = option(None, "REVERIE: object features in HDF5.")
    object_encoder: str | None = option(None, "The name of what made the object features, unless their file says.")
    object_feature_size: int | None = option(None, "How many columns are object features, if class logits follow them.")
    bboxes: str | None = option(None, "REVERIE: the BBox folder or the merged file.")
    languages: list[str] | None = option(None, "RxR: those to learn and score, of en, hi and te. By default en.")

    def __post_init__(self) -> None:
        check_names([self.task], TASKS, "task", "--task")
        name = TASKS[self.task]
        if self.task != "reverie" and (self.object_features or self.bboxes):
            raise LilymixError(f"{name} has no objects. Leave out --object_features and --bboxes, or change --task.")
        if self.task != "rxr" and self.languages:
            raise LilymixError(f"{name} has one language. Leave out --languages.")

    def load_split(self, split: str) -> list[VLNEpisode]:
        return self.select(load_split(self.annotations, self.task, split), f"{self.annotations} ({split})")

    def select(self, episodes: list[VLNEpisode], source: str) -> list[VLNEpisode]:
        """Those in `languages`. A test split stays whole, since the leaderboard asks for every instruction."""
        if self.task != "rxr" or not any(episode.has_goal for episode in episodes):
            return episodes
        # The default text models read Telugu, and much of Hindi, as [UNK].
        return in_languages(episodes, self.languages or ["en"], source)

    def open_environment(self, navigates: bool) -> Environment:
        """With objects for REVERIE's navigation head; the ranking head never reads them."""
        with_objects = navigates and self.task == "reverie"
        if with_objects and self.object_features is None:
            raise LilymixError("A REVERIE agent picks an object. Give --object_features; `vln features` makes them.")
        graphs = Graphs(self.connectivity)
        views = open_features(self.features, self.encoder, self.feature_size)
        if not with_objects or self.object_features is None:
            return Environment(graphs, views)
        objects = open_features(self.object_features, self.object_encoder, self.object_feature_size)
        return Environment(graphs, views, objects)

    def open_boxes(self) -> BoundingBoxes | None:
        if self.task == "reverie" and self.bboxes is None:
            raise LilymixError("REVERIE's success depends on where the target can be seen. Give --bboxes.")
        return None if self.bboxes is None else BoundingBoxes(self.bboxes)

    def describe(self, env: Environment) -> dict[str, Any]:
        """For a card."""
        stores = {"view features": env.views, "object features": env.objects}
        names = {name: f"{public_name(s.source)} ({s.encoder})" for name, s in stores.items() if s is not None}
        if self.task == "rxr":
            names["languages"] = ", ".join(self.languages or ["en"])
        return {"task": TASKS[self.task], "annotations": public_name(self.annotations), **names}


def environment_digest(env: Environment, boxes: BoundingBoxes | None = None) -> str:
    """Changes when a graph, a feature file or a bounding box does."""
    files = [*env.graphs.files.values(), *(() if boxes is None else boxes.files)]
    return digest([file_stamp(file) for file in files], env.views.digest, env.objects and env.objects.digest)


@dataclass
class FinetuningData(TaskData):
    """A task's files, and which of them `finetune` trains and evaluates on.

    ```python
    from lilymix import FinetuningData

    data = FinetuningData("r2r", "annotations", "connectivity", "views.hdf5", eval_split="val_seen")
    ```
    """

    train_split: str = option("train", "The split to learn from.")
    eval_split: str = option("val_unseen", "The split that chooses the checkpoint.")
    max_train_instructions: int | None = option(None, "Learn from this many random instructions of the training split.")
    candidates: str | None = option(None, "Ranking: the training split's candidate file.")
    eval_candidates: str | None = option(None, "Ranking: the evaluation split's candidate file.")
    augmented: list[str] | None = option(None, "More annotation files to learn from, such as that of `vln augment`.")
    augmented_candidates: list[str] | None = option(None, "Ranking: their candidate files.")
