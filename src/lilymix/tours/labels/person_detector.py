"""Find frames that show a person, with any COCO detector on the Hub."""

from collections.abc import Sequence
from itertools import groupby, pairwise

import numpy as np
import torch
import transformers

from lilymix.devices import autocast, cast_weights, default_device, fast_dtype
from lilymix.errors import LilymixError
from lilymix.hub.locations import load_pretrained
from lilymix.tours.hub_models import load_strict
from lilymix.tours.video.frames import downscale

# Every frame is scored at 320 pixels, and again at 640 if that score lies between 0.3 and 0.98.
LOW_RESOLUTION, HIGH_RESOLUTION = 320, 640
NEGATIVE_SCORE, POSITIVE_SCORE = 0.3, 0.98
_BATCH_PIXELS = 8 * LOW_RESOLUTION**2


def person_label(source: str) -> int:
    """The detector's class for a person."""
    config = load_pretrained(transformers.AutoConfig, source)
    for index, name in config.id2label.items():
        if name.lower() == "person":
            return int(index)
    raise LilymixError(f"{source} has no class named 'person'. Give a detector that was trained on COCO.")


class PersonDetector:
    def __init__(self, source: str, device: torch.device | None = None, dtype: torch.dtype | None = None) -> None:
        self.device = device or default_device()
        self.dtype = dtype or fast_dtype(self.device)
        self._label = person_label(source)
        self._processor = load_pretrained(transformers.AutoImageProcessor, source)
        self._model = load_strict(transformers.AutoModelForObjectDetection, source, self.device)
        fuse_frozen_batch_norms(self._model)
        cast_weights(self._model, self.dtype)
        self._model.to(memory_format=torch.channels_last)
        # RT-DETR and its kin run at one size only.
        self._any_size = bool(self._processor.size.get("shortest_edge"))

    def shows_person(self, images: Sequence[np.ndarray], threshold: float) -> np.ndarray:
        """N images (H, W, 3) uint8 -> (N,) whether each shows a person."""
        scores = self.scores(images, LOW_RESOLUTION)
        if self._any_size:
            unsure = np.flatnonzero(
                (scores >= min(NEGATIVE_SCORE, threshold)) & (scores < max(POSITIVE_SCORE, threshold))
            )
            scores[unsure] = self.scores([images[index] for index in unsure.tolist()], HIGH_RESOLUTION)
        return scores >= threshold

    def scores(self, images: Sequence[np.ndarray], long_side: int) -> np.ndarray:
        """N images -> (N,) the best score of a person in each."""
        scores: list[float] = []
        count = max(1, _BATCH_PIXELS // long_side**2)
        # Padding images to one shape would make a score depend on its neighbours.
        for _, group in groupby(images, key=lambda image: image.shape):
            resized = [downscale(image, long_side) if self._any_size else image for image in group]
            for start in range(0, len(resized), count):
                scores += self._score_batch(resized[start : start + count], long_side)
        return np.array(scores, np.float32)

    @torch.inference_mode()
    def _score_batch(self, images: list[np.ndarray], long_side: int) -> list[float]:
        size = {"size": {"shortest_edge": long_side, "longest_edge": long_side}} if self._any_size else {}
        inputs = self._processor(images=images, return_tensors="pt", **size).to(self.device)
        inputs["pixel_values"] = inputs["pixel_values"].contiguous(memory_format=torch.channels_last)
        with autocast(self.device, self.dtype):
            outputs = self._model(**inputs)
        outputs.logits, outputs.pred_boxes = outputs.logits.float(), outputs.pred_boxes.float()
        found = self._processor.post_process_object_detection(outputs, threshold=0.0)
        return [max(boxes["scores"][boxes["labels"] == self._label].tolist(), default=0.0) for boxes in found]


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
