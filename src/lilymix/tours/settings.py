"""The settings of a tours build, which are also the flags of `lilymix tours build`."""

from dataclasses import dataclass
from typing import get_args

from lilymix.errors import LilymixError
from lilymix.options import option
from lilymix.textfiles import check_names
from lilymix.tours.encoder import DEFAULT_ENCODER
from lilymix.tours.motion.heading import ActionMode

DEFAULT_DETECTOR = "facebook/detr-resnet-50"
DEFAULT_ROOM_MODEL = "timm/ViT-B-16-SigLIP"
NO_DETECTOR = NO_ROOM_MODEL = "none"
PAPER = "paper"


@dataclass(frozen=True)
class TourSettings:
    """How videos are sampled, filtered and labelled.

    ```python
    from lilymix import TourSettings

    settings = TourSettings(fps=0.5, actions="model", rooms="paper")  # as in the paper
    ```
    """

    fps: float = option(1.0, "How many frames to sample each second. The paper used 0.5.")
    folder_fps: float | None = option(
        None, "How many images of a frame folder make a second, by which cuts are judged. By default --fps."
    )
    encoder: str = option(
        DEFAULT_ENCODER, "The open_clip model that makes the features, as ARCHITECTURE/TAG, a Hub id or a folder."
    )
    rooms: str | None = option(
        None, f"A file with one room a line and its synonyms after commas, or {PAPER!r}. By default R2R's rooms."
    )
    room_model: str = option(
        DEFAULT_ROOM_MODEL, f"An open_clip model that checks each room's name, or {NO_ROOM_MODEL!r}."
    )
    objects: str | None = option(
        None, "A file with one object a line, which pre-training learns to find in frames. By default YouTube-VLN's."
    )
    templates: str | None = option(None, "An R2R annotation file to mine templates from, or a file of templates.")
    describer: str | None = option(None, "A vision-language model that words the instructions from the facts.")
    detector: str = option(DEFAULT_DETECTOR, f"A COCO detector that finds people and landmarks, or {NO_DETECTOR!r}.")
    person_threshold: float = option(0.8, "A frame is dropped if the detector gives a person this score.")
    scene_model: str | None = option(None, "A scene classifier that finds outdoor frames in the encoder's place.")
    outdoor_labels: str | None = option(None, "A file of --scene_model's outdoor classes, unless they are Places365's.")
    outdoor_threshold: float = option(0.3, "The probability of outdoors above which a frame is dropped; 1 keeps all.")
    actions: ActionMode = option(
        "auto", "`auto` tracks turns where it can; `model` takes all from the action model, as the paper does."
    )
    action_model: str | None = option(None, "An inverse action model. By default, one trained on generated pictures.")
    field_of_view: float | None = option(
        None, "Degrees across a frame's longer side. By default measured in each video."
    )
    seed: int = option(0, "Seeds the sampled paths and their instructions.")
    num_proc: int | None = option(None, "Videos to decode and track at once. By default one a core on a GPU, else one.")

    def __post_init__(self) -> None:
        limits = {
            "fps": (0.01, 30),
            "folder_fps": (0.01, 1000),
            "person_threshold": (0.01, 1),
            "outdoor_threshold": (0.01, 1),
            "field_of_view": (10, 170),
            "seed": (0, 2**32 - 1),
        }
        for name, (low, high) in limits.items():
            value = getattr(self, name)
            if value is None:
                continue
            if not low <= value <= high:
                raise LilymixError(f"--{name} is {value}. Give a number from {low} to {high}.")
            if name != "seed":  # 1 and 1.0 are one setting, and must find the same resume state
                object.__setattr__(self, name, float(value))
        if self.num_proc is not None and self.num_proc < 1:
            raise LilymixError(f"--num_proc is {self.num_proc}. Give 1 or more.")
        check_names([self.actions], get_args(ActionMode), "value", "--actions")
        if self.outdoor_labels and not self.scene_model:
            raise LilymixError("--outdoor_labels lists the classes of a scene classifier. Give it as --scene_model.")
