"""Settings of the inverse action model."""

from typing import Any

from transformers import PreTrainedConfig

FORMAT_VERSION = 1


class InverseActionConfig(PreTrainedConfig):
    """Configuration of an `InverseActionModel`.

    ```python
    from lilymix import InverseActionConfig

    config = InverseActionConfig(field_of_view=100.0)
    ```

    Args:
        image_height, image_width: Frames of any shape are squeezed to this size; multiples of 16.
        backbone_width: Channels of the ResNet's first stage; 64 is ResNet-18.
        hidden_size: Channels of the convolutional head.
        max_angle: The largest turn that the model can name, in degrees.
        angle_step: Degrees between the turns that it scores.
        forward_angle: A turn under this many degrees is "forward".
        tolerance: `confidence` is the probability that the true turn is within this many degrees of `angle`.
        field_of_view: Degrees across a frame's longer side, unless a call says otherwise.
    """

    model_type = "inverse-action"

    image_height: int = 160
    image_width: int = 224
    backbone_width: int = 64
    hidden_size: int = 24
    max_angle: float = 80.0
    angle_step: float = 2.0
    forward_angle: float = 15.0
    tolerance: float = 12.0
    field_of_view: float = 70.0
    format_version: int = FORMAT_VERSION

    def __post_init__(self, **kwargs: Any) -> None:
        if self.format_version > FORMAT_VERSION:
            raise ValueError(f"This model has format {self.format_version}, which needs a newer lilymix.")
        height, width = self.image_height, self.image_width
        if min(height, width) < 32 or height % 16 or width % 16:
            raise ValueError(f"The image size must be multiples of 16 from 32 up, not {height}x{width}.")
        if not 0 < self.field_of_view < 180:
            raise ValueError(f"field_of_view must be between 0 and 180 degrees, not {self.field_of_view}.")
        self.id2label = {0: "forward", 1: "left", 2: "right"}
        self.label2id = {"forward": 0, "left": 1, "right": 2}
        super().__post_init__(**kwargs)
