"""Find people and landmarks in frames, with any COCO detector on the Hub."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice, pairwise
from typing import Any

import numpy as np
import torch
import transformers

from lilymix.devices import cast_weights, default_device, fast_dtype, infer
from lilymix.errors import LilymixError
from lilymix.hub.locations import load_pretrained
from lilymix.tours.encoder import batch_size
from lilymix.tours.hub_models import load_strict
from lilymix.tours.labels.landmarks import LANDMARKS, SPELLINGS
from lilymix.tours.video.frames import downscale

# Every frame is scored at 256 pixels, where a bed or a throw can pass for a person. So a person who is not certain must
# be found again: in a crop or, since a crop can lack the rest of a body, in the frame at twice the size.
RESOLUTION, CROP_RESOLUTION, HIGH_RESOLUTION = 256, 160, 512
NEGATIVE_SCORE, CERTAIN_SCORE = 0.3, 0.99
MIN_KEPT_SCORE = 0.7  # of the landmarks that are stored
_CROP_MARGIN = 1.5  # the crop's side over the box's longer one


@dataclass(frozen=True)
class Box:
    name: str
    score: float
    corners: tuple[float, float, float, float]  # left, top, right and bottom, as shares of the frame


def check_detector(source: str) -> None:
    if "person" not in map(str.lower, load_pretrained(transformers.AutoConfig, source).id2label.values()):
        raise LilymixError(f"{source} has no class named 'person'. Give a detector that was trained on COCO.")


class Detector:
    def __init__(self, source: str, device: torch.device | None = None, dtype: torch.dtype | None = None) -> None:
        self.device = device or default_device()
        self.dtype = dtype or fast_dtype(self.device)
        self._processor = load_pretrained(transformers.AutoImageProcessor, source)
        self._model = load_strict(transformers.AutoModelForObjectDetection, source, self.device)
        fuse_frozen_batch_norms(self._model)
        cast_weights(self._model, self.dtype)
        self._model.to(memory_format=torch.channels_last)
        # RT-DETR and its kin run at one size only.
        self._any_size = bool(self._processor.size.get("shortest_edge"))

    def look(self, images: Sequence[np.ndarray], person_threshold: float) -> tuple[np.ndarray, list[list[Box]]]:
        """N images (H, W, 3) uint8 -> (N,) whether each shows a person, and each one's landmarks."""
        found = self.detect(images)
        people = [_surest_person(boxes) for boxes in found]
        first = np.array([person.score for person in people])
        scores = first.copy()
        unsure = (first >= min(NEGATIVE_SCORE, person_threshold)) & (first < max(CERTAIN_SCORE, person_threshold))
        crops = [_crop_around(images[index], people[index]) for index in np.flatnonzero(unsure).tolist()]
        scores[unsure] = self._person_scores(crops, CROP_RESOLUTION)
        disputed = np.flatnonzero((first >= person_threshold) & (scores < person_threshold)).tolist()
        scores[disputed] = self._person_scores([images[index] for index in disputed], HIGH_RESOLUTION)
        landmarks = [[box for box in boxes if box.name in LANDMARKS and box.score >= MIN_KEPT_SCORE] for boxes in found]
        return scores >= person_threshold, landmarks

    def _person_scores(self, images: Sequence[np.ndarray], resolution: int) -> list[float]:
        return [_surest_person(boxes).score for boxes in self.detect(images, resolution)]

    def detect(self, images: Sequence[np.ndarray], resolution: int = RESOLUTION) -> list[list[Box]]:
        """N images -> each one's boxes, however unsure."""
        found, count = [], batch_size(self.device)
        # Padding images to one shape would make a score depend on its neighbours.
        resized = (downscale(image, resolution) if self._any_size else image for image in images)
        for _, group in groupby(resized, key=lambda image: image.shape):
            while batch := list(islice(group, count)):
                found += self._detect_batch(batch, resolution)
        return found

    def _run(self, inputs: Any) -> Any:
        inputs = inputs.to(self.device)
        inputs["pixel_values"] = inputs["pixel_values"].contiguous(memory_format=torch.channels_last)
        outputs = self._model(**inputs)
        return type(outputs)(logits=outputs.logits.float().cpu(), pred_boxes=outputs.pred_boxes.float().cpu())

    @torch.inference_mode()
    def _detect_batch(self, images: list[np.ndarray], resolution: int) -> list[list[Box]]:
        size = {"size": {"shortest_edge": resolution, "longest_edge": resolution}} if self._any_size else {}
        inputs = self._processor(images=images, return_tensors="pt", **size)
        outputs = infer(self.device, self.dtype, partial(self._run, inputs))
        names = {
            index: SPELLINGS.get(name.lower(), name.lower()) for index, name in self._model.config.id2label.items()
        }
        return [
            [
                Box(names[label], score, tuple(corners))
                for label, score, corners in zip(
                    found["labels"].tolist(), found["scores"].tolist(), found["boxes"].clamp(0, 1).tolist(), strict=True
                )
            ]
            for found in self._processor.post_process_object_detection(outputs, threshold=0.01)
        ]


def _surest_person(boxes: Sequence[Box]) -> Box:
    people = (box for box in boxes if box.name == "person")
    return max(people, key=lambda box: box.score, default=Box("person", 0.0, (0, 0, 1, 1)))


def _crop_around(image: np.ndarray, box: Box) -> np.ndarray:
    """A square about the box, as far as the image has it, of no fewer pixels than the detector takes."""
    size = np.array(image.shape[1::-1])
    low, high = np.reshape(box.corners, (2, 2)) * size
    sides = np.minimum(max(_CROP_MARGIN * (high - low).max(), CROP_RESOLUTION), size).astype(int)
    left, top = ((low + high - sides) / 2).astype(int).clip(0, size - sides)
    return np.ascontiguousarray(image[top : top + sides[1], left : left + sides[0]])


def fuse_frozen_batch_norms(model: torch.nn.Module) -> None:
    """Merge each frozen batch norm of a DETR backbone into the convolution before it.

    Left alone they run in float32 between bfloat16 convolutions and take as long as those do.
    """
    for parent in list(model.modules()):
        for (_, conv), (name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, torch.nn.Conv2d) and type(norm).__name__.endswith("FrozenBatchNorm2d"):
                probe = torch.zeros(2, conv.out_channels, 1, 1, device=conv.weight.device)
                probe[1] = 1
                shift, at_one = norm(probe).flatten(1)
                scale = at_one - shift
                bias = shift if conv.bias is None else shift + scale * conv.bias
                conv.weight = torch.nn.Parameter(conv.weight * scale[:, None, None, None], requires_grad=False)
                conv.bias = torch.nn.Parameter(bias, requires_grad=False)
                setattr(parent, name, torch.nn.Identity())
