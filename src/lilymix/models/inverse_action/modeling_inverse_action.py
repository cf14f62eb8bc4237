"""A frozen ResNet-18, a correlation layer and a convolutional head that predicts the turn between two frames."""

import math
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional
from transformers import PreTrainedModel
from transformers.utils import ModelOutput

from .backbone import ResNetBackbone
from .configuration_inverse_action import InverseActionConfig
from .correlation import cell_descriptors, correlate
from .voting import CHANNELS, vote_for_turns


@dataclass
class InverseActionOutput(ModelOutput):
    """For B pairs of frames.

    Args:
        loss: Cross-entropy over the turns and "unrelated", if `labels` were given.
        logits: (B, 3) log-probabilities of 0 forward, 1 left and 2 right, given that the frames overlap.
        angle: (B,) the turn in degrees, right positive.
        confidence: (B,) the probability that the frames overlap and the turn is within `config.tolerance` of `angle`.
        overlap: (B,) the probability that the frames show the same place.
        hidden_states: The head's three activations (B, hidden_size, A), for the pair as it is, not mirrored.
        attentions: Empty, since the model has no attention layers.
    """

    loss: torch.Tensor | None = None
    logits: torch.Tensor | None = None
    angle: torch.Tensor | None = None
    confidence: torch.Tensor | None = None
    overlap: torch.Tensor | None = None
    hidden_states: tuple[torch.Tensor, ...] | None = None
    attentions: tuple[torch.Tensor, ...] | None = None


class TurnHead(nn.Module):
    """Votes (B, C, A) -> logits (B, A + 1) for each turn and, last, for unrelated frames; and the hidden states."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.entry = nn.Conv1d(CHANNELS, width, 5, padding=2)
        self.layers = nn.ModuleList(nn.Conv1d(width, width, 5, padding=2 * gap, dilation=gap) for gap in (1, 3))
        self.turns = nn.Conv1d(width, 1, 1, bias=False)
        self.unrelated = nn.Linear(width, 1)

    def forward(self, votes: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor]]:
        states = [functional.gelu(self.entry(votes))]
        for layer in self.layers:
            states.append(states[-1] + functional.gelu(layer(states[-1])))
        return torch.cat([self.turns(states[-1])[:, 0], self.unrelated(states[-1].amax(dim=2))], dim=1).float(), states


class InverseActionModel(PreTrainedModel):
    """Two frames in; forward, left or right out, with the angle and a confidence.

    ```python
    import torch
    from lilymix import InverseActionModel

    first, second = torch.rand(2, 1, 3, 240, 320)
    print(InverseActionModel.from_pretrained("inverse-action")(first, second).angle)
    ```

    The scores of each pair and of its horizontal flip are averaged. So flipping the frames swaps left and right
    exactly, whatever the weights.
    """

    config_class = InverseActionConfig
    base_model_prefix = "inverse_action"
    main_input_name = "first_frame"

    def __init__(self, config: InverseActionConfig) -> None:
        super().__init__(config)
        self.backbone = ResNetBackbone(config.backbone_width)
        self.head = TurnHead(config.hidden_size)
        self.post_init()
        self.backbone.requires_grad_(False)

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Conv1d | nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(module.weight, nonlinearity="linear")
            if module.bias is not None:
                nn.init.zeros_(module.bias)
        else:
            super()._init_weights(module)

    @property
    def angles(self) -> torch.Tensor:
        """(A,) the turns that the head scores, in degrees."""
        count = round(self.config.max_angle / self.config.angle_step)
        return torch.arange(-count, count + 1, device=self.device) * float(self.config.angle_step)

    def forward(
        self,
        first_frame: torch.Tensor | None = None,
        second_frame: torch.Tensor | None = None,
        field_of_view: float | None = None,
        votes: torch.Tensor | None = None,
        labels: torch.Tensor | None = None,
        output_attentions: bool | None = None,
        output_hidden_states: bool | None = None,
    ) -> InverseActionOutput:
        """Predict the turn from each first frame to its second.

        Args:
            first_frame, second_frame: RGB (B, 3, H, W) of any one size, as uint8 or as floats from 0 to 1.
            field_of_view: Degrees across the longer side; by default the config's.
            votes: (B, C, A) from `compute_votes`, in place of the frames. The backbone is frozen, so training computes
                it once for each example.
            labels: (B,) true turns in degrees; NaN for unrelated frames.
        """
        if votes is not None:
            scores, states = self.head(votes.to(self.dtype))
        elif first_frame is None or second_frame is None:
            raise ValueError("Give first_frame and second_frame.")
        elif first_frame.shape != second_frame.shape or first_frame.ndim != 4 or first_frame.shape[1] != 3:
            shapes = f"{tuple(first_frame.shape)} and {tuple(second_frame.shape)}"
            raise ValueError(f"The frames must have one shape, (batch, 3, height, width), not {shapes}.")
        else:
            first, second = self.extract_features_with_flip(first_frame), self.extract_features_with_flip(second_frame)
            scores, states = self._score_with_flip(first, second, first_frame.shape[2:], field_of_view)
        output = self._make_output(scores, labels)
        if self.config.output_hidden_states if output_hidden_states is None else output_hidden_states:
            output["hidden_states"] = tuple(states)
        if self.config.output_attentions if output_attentions is None else output_attentions:
            output["attentions"] = ()
        return output

    @torch.no_grad()
    def extract_features(self, frames: torch.Tensor) -> torch.Tensor:
        """Frames (B, 3, H, W) -> a descriptor for each cell, (B, h, w, D)."""
        frames = frames.to(self.device)
        frames = frames.float() if frames.is_floating_point() else frames / 255
        size = (self.config.image_height, self.config.image_width)
        frames = functional.interpolate(frames, size, mode="bilinear", antialias=True)
        return cell_descriptors(*self.backbone(frames.to(self.dtype)))

    def extract_features_with_flip(self, frames: torch.Tensor) -> torch.Tensor:
        """(B, 2, h, w, D): the descriptors of the frames and of their mirror images, for `predict_from_features`."""
        return torch.stack([self.extract_features(frames), self.extract_features(frames.flip(3))], dim=1)

    @torch.no_grad()
    def compute_votes(
        self, first: torch.Tensor, second: torch.Tensor, shape: tuple[int, ...], field_of_view: float | None = None
    ) -> torch.Tensor:
        """Descriptors of frames whose height and width were `shape` -> votes (B, C, A) for each turn."""
        tangent = math.tan(math.radians(field_of_view or self.config.field_of_view) / 2) / max(shape[:2])
        half_view = first.new_tensor([shape[1] * tangent, shape[0] * tangent]).expand(len(first), 2)
        with torch.autocast(first.device.type, enabled=False):
            return vote_for_turns(correlate(first, second), half_view, self.angles)

    def predict_from_features(
        self, first: torch.Tensor, second: torch.Tensor, shape: tuple[int, ...], field_of_view: float | None = None
    ) -> InverseActionOutput:
        """`forward` from `extract_features_with_flip`, so that each frame of a video passes the backbone once."""
        return self._make_output(self._score_with_flip(first, second, shape, field_of_view)[0], None)

    def _score_with_flip(
        self, first: torch.Tensor, second: torch.Tensor, shape: tuple[int, ...], field_of_view: float | None
    ) -> tuple[torch.Tensor, list[torch.Tensor]]:
        votes = self.compute_votes(first.flatten(0, 1), second.flatten(0, 1), shape, field_of_view)
        scores, states = self.head(votes.to(self.dtype))
        flipped = torch.cat([scores[1::2, :-1].flip(1), scores[1::2, -1:]], dim=1)
        return (scores[::2] + flipped) / 2, [state[::2] for state in states]

    def _make_output(self, scores: torch.Tensor, labels: torch.Tensor | None) -> InverseActionOutput:
        angles, limit = self.angles, self.config.forward_angle
        turns = scores[:, :-1].log_softmax(dim=1)
        sides = (angles.abs() < limit, angles <= -limit, angles >= limit)
        logits = torch.stack([turns.masked_fill(~side, -torch.inf).logsumexp(dim=1) for side in sides], dim=1)
        # The mean around the strongest peak. A plain mean would put "left or right" at "forward".
        probabilities = turns.exp()
        around = (probabilities[:, None] * ((angles[:, None] - angles).abs() <= self.config.tolerance)).sum(dim=2)
        angle = ((turns + 8 * around.clamp_min(1e-6).log()).softmax(dim=1) * angles).sum(dim=1)
        close = ((self.config.tolerance - (angles - angle[:, None]).abs()) / self.config.angle_step + 0.5).clamp(0, 1)
        overlap = 1 - scores.softmax(dim=1)[:, -1]
        loss = None if labels is None else functional.cross_entropy(scores, self._soft_labels(labels))
        return InverseActionOutput(loss, logits, angle, overlap * (probabilities * close).sum(dim=1), overlap)

    def _soft_labels(self, labels: torch.Tensor) -> torch.Tensor:
        """(B, A + 1): a narrow Gaussian around each true turn, or all on "unrelated"."""
        unrelated = labels.isnan()[:, None].float()
        gaussian = (-(((self.angles - labels.nan_to_num()[:, None]) / self.config.angle_step) ** 2)).softmax(dim=1)
        return torch.cat([gaussian * (1 - unrelated), unrelated], dim=1)
