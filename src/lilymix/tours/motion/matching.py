"""The inverse action model's view of two frames, for when they are too far apart to track."""

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Protocol

import numpy as np
import torch

from lilymix.devices import infer
from lilymix.models.inverse_action import InverseActionModel
from lilymix.models.inverse_action.correlation import correlate
from lilymix.tours.motion.tracking import MIN_TRACKS, Matches, TrackingFrame

MIN_CONFIDENCE = 0.6
MIN_OVERLAP = 0.8  # below this probability of overlap, two frames show different places
_MIN_WEIGHT = 0.1
_NOISE = 1.5  # pixels; the backbone's cells are about 11 wide


@dataclass(frozen=True)
class Comparison:
    turn: float | None  # degrees; None if the model is unsure
    matches: Matches | None  # None if the frames do not seem to overlap


class Matcher(Protocol):
    def compare(self, first: TrackingFrame, second: TrackingFrame, field_of_view: float) -> Comparison: ...


class FrameMatcher:
    """Keeps the features of the last six frames."""

    def __init__(self, model: InverseActionModel) -> None:
        self._model = model
        self._features = lru_cache(6)(
            lambda frame: model.extract_features_with_flip(torch.from_numpy(frame.image.copy()).permute(2, 0, 1)[None])
        )

    def compare(self, first: TrackingFrame, second: TrackingFrame, field_of_view: float) -> Comparison:
        return infer(self._model.device, torch.float32, partial(self._compare, first, second, field_of_view))

    def _compare(self, first: TrackingFrame, second: TrackingFrame, field_of_view: float) -> Comparison:
        shape = first.image.shape
        if shape != second.image.shape:
            return Comparison(None, None)
        ours, theirs = self._features(first), self._features(second)
        output = self._model.predict_from_features(ours, theirs, shape, field_of_view)
        turn = float(output["angle"]) if output["confidence"] >= MIN_CONFIDENCE else None
        cells = correlate(ours[:, 0], theirs[:, 0])
        kept = cells.weight[0] > _MIN_WEIGHT
        if output["overlap"] < MIN_OVERLAP or kept.sum() < MIN_TRACKS:
            return Comparison(turn, None)
        half = np.array([shape[1], shape[0]]) / 2
        before, after = ((points[0, kept].cpu().numpy() + 1) * half - 0.5 for points in (cells.before, cells.after))
        return Comparison(turn, Matches(before, after, shape, _NOISE))
