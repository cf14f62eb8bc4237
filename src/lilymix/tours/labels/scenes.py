"""Tell outdoor frames and graphics from rooms, by the encoder's prompts or by a scene classifier."""

import re
from collections.abc import Sequence
from importlib.resources import files

import numpy as np
import torch
import transformers
from PIL import Image
from scipy.special import softmax

from lilymix.devices import default_device, infer
from lilymix.errors import LilymixError
from lilymix.hub.locations import load_pretrained
from lilymix.textfiles import check_names, read_lines
from lilymix.tours.encoder import ImageEncoder, prompts_for
from lilymix.tours.hub_models import load_strict
from lilymix.tours.labels.vocabulary import ROOMS

_INDOOR = [
    "a photo taken indoors",
    *prompts_for(["wall", "door", "floor", "ceiling", "window seen from inside a room"]),
    "a photo of the inside of a building",
    *prompts_for([*ROOMS.labels, "lounge", "entry way"]),
]
_OUTDOOR = [
    *prompts_for(["house from the outside", "building facade", "garden", "backyard", "street", "driveway"]),
    *prompts_for(["parking lot", "patio", "swimming pool outdoors", "landscape"]),
    "an aerial photo",
    "a photo of the sky",
    "a photo taken outdoors",
]
SCENE_PROMPTS = _OUTDOOR + _INDOOR
# Only the room model is asked about these. The encoder would take doorways inside the house for them.
ENTRANCE_PROMPTS = prompts_for(["covered porch", "doorstep"])
_GRAPHICS = [
    "a title card with text",
    "a slide with text on a plain background",
    "a logo",
    "a floor plan",
    "a map",
    "a subscribe screen",
]


def outdoor_probability(encoder: ImageEncoder, features: np.ndarray, also: Sequence[str] = ()) -> np.ndarray:
    """(N, F) features of photos -> (N,). `also` are further prompts for outdoors."""
    probabilities = softmax(encoder.logits(features, [*also, *SCENE_PROMPTS]), axis=1)
    return probabilities[:, : -len(_INDOOR)].sum(axis=1).clip(max=1)


def graphic_probability(encoder: ImageEncoder, features: np.ndarray) -> np.ndarray:
    """(N, F) features -> (N,) the probability of being a graphic and no photo."""
    return softmax(encoder.logits(features, _GRAPHICS + SCENE_PROMPTS), axis=1)[:, : len(_GRAPHICS)].sum(axis=1)


def outdoor_classes(source: str, labels_file: str | None = None) -> list[int]:
    """Which of a classifier's classes are outdoors: those in the file, or those that Places365 or their name says."""
    names = {int(index): name for index, name in load_pretrained(transformers.AutoConfig, source).id2label.items()}
    if labels_file:
        listed = read_lines(labels_file)
        check_names(listed, names.values(), "class", labels_file)
        classes = [index for index, name in names.items() if name in listed]
    else:
        known = set(files("lilymix.tours.labels").joinpath("data/outdoor_scenes.txt").read_text("utf-8").splitlines())
        classes = [index for index, name in names.items() if _is_outdoor(name, known)]
    if not 0 < len(classes) < len(names):
        raise LilymixError(
            f"{len(classes)} of the {len(names)} classes of {source} are known to be outdoors, so it cannot tell "
            "outdoors from indoors. List its outdoor classes in a file and give that as --outdoor_labels."
        )
    return sorted(classes)


def _is_outdoor(name: str, known: set[str]) -> bool:
    # Places365 writes "/d/desert/sand"; copies on the Hub also write "desert_sand" or "Desert sand".
    words = re.findall(r"[a-z]+", re.sub(r"^/[a-z]/", "", name.lower()))
    return " ".join(words) in known or not {"outdoor", "outdoors", "exterior"}.isdisjoint(words)


class SceneClassifier:
    def __init__(self, source: str, outdoor: Sequence[int], device: torch.device | None = None) -> None:
        self.device = device or default_device()
        self._outdoor = list(outdoor)
        self._processor = load_pretrained(transformers.AutoImageProcessor, source)
        self._model = load_strict(transformers.AutoModelForImageClassification, source, self.device)

    def outdoor_probability(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """N images (H, W, 3) uint8 -> (N,)."""
        inputs = self._processor(images=[Image.fromarray(image) for image in images], return_tensors="pt")

        def classify() -> np.ndarray:
            logits = self._model(**inputs.to(self.device, self._model.dtype)).logits.float()
            return logits.softmax(dim=1)[:, self._outdoor].sum(dim=1).clamp(max=1).cpu().numpy()

        return infer(self.device, torch.float32, classify)
