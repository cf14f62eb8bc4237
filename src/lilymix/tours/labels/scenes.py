"""Tell outdoor frames and graphics from rooms, by the encoder's prompts or by a scene classifier."""

import re
from collections.abc import Sequence
from importlib.resources import files

import numpy as np
import torch
import transformers
from PIL import Image
from scipy.special import softmax

from lilymix.devices import default_device
from lilymix.errors import LilymixError
from lilymix.hub.locations import load_pretrained
from lilymix.textfiles import check_names, read_lines
from lilymix.tours.encoder import ImageEncoder, prompts_for
from lilymix.tours.hub_models import load_strict

_INDOOR = [
    "a photo taken indoors",
    *prompts_for(["wall", "door", "floor", "ceiling", "window seen from inside a room"]),
    "a photo of the inside of a building",
]
_OUTDOOR = [
    *prompts_for(["house from the outside", "building facade", "garden", "backyard", "street", "driveway"]),
    *prompts_for(["parking lot", "patio", "swimming pool outdoors", "landscape"]),
    "an aerial photo",
    "a photo of the sky",
    "a photo taken outdoors",
]
_GRAPHICS = [
    "a title card with text",
    "a slide with text on a plain background",
    "a logo",
    "a floor plan",
    "a map",
    "a subscribe screen",
]


def scene_probabilities(
    encoder: ImageEncoder, features: np.ndarray, rooms: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    """(N, F) features -> the (N,) probabilities of outdoors, if it is a photo, and of being a graphic and no photo."""
    # A porch is one of the paper's rooms, but as evidence of indoors it would claim every house front.
    indoor_rooms = [room.lower() != "porch" for room in rooms]
    indoor = np.hstack(
        [encoder.logits(features, prompts_for(rooms))[:, indoor_rooms], encoder.logits(features, _INDOOR)]
    )
    photo = np.hstack([encoder.logits(features, _OUTDOOR), indoor])
    anything = np.hstack([encoder.logits(features, _GRAPHICS), photo])
    outdoor = softmax(photo, axis=1)[:, : len(_OUTDOOR)].sum(axis=1)
    return outdoor.clip(max=1), softmax(anything, axis=1)[:, : len(_GRAPHICS)].sum(axis=1)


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

    @torch.inference_mode()
    def outdoor_probability(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """N images (H, W, 3) uint8 -> (N,)."""
        inputs = self._processor(images=[Image.fromarray(image) for image in images], return_tensors="pt")
        logits = self._model(**inputs.to(self.device, self._model.dtype)).logits.float()
        return logits.softmax(dim=1)[:, self._outdoor].sum(dim=1).clamp(max=1).cpu().numpy()
