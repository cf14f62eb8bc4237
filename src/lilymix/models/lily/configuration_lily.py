"""Lily's configuration."""

from typing import Any

from transformers import PreTrainedConfig

# Only a model with a map is stored in format 2: older code would load it without its map, and walk badly in silence.
FORMAT_VERSION = 2


class LilyConfig(PreTrainedConfig):
    """The sizes of Lily's two streams. The defaults are the paper's, with CLIP ViT-B/32 features.

    ```python
    from lilymix import LilyConfig

    config = LilyConfig(feature_size=2048, num_visual_classes=1601)  # for Faster R-CNN regions
    ```

    Fields without a prefix describe the text stream and mean what they mean in BERT.

    Args:
        feature_size: Width of a visual token's feature.
        encoder_name: The image encoder whose features the model was trained on, if known.
        num_visual_classes: Length of the distribution that the masked-vision head predicts.
        max_nodes: The most nodes that a path can have.
        cross_hidden_size: Width of co-attention and of the pooled output.
        cross_text_layers: Co-attention layer `i` runs before text layer `cross_text_layers[i]`...
        cross_visual_layers: ...and before visual layer `cross_visual_layers[i]`.
        fusion: How the two pooled streams are joined: "mul" or "sum".
        object_feature_size: Width of REVERIE's object features; 0 for a model that picks no object.
        object_encoder_name: Their encoder, if known.
        views_per_node: The most views or regions of one viewpoint that the path ranker sees.
        original_inputs: A converted checkpoint that has not been trained here ranks by the original's conventions.
        max_walk_steps: The most moves that an agent makes in one walk.
        use_map: The navigation head attends to whole panoramas, keeps a map and can go back to any place on it.
            A model for pre-training has that head only with a map.
        stop_threshold: A map agent stops once all its stops together are this likely. Higher explores more.
        travel_cost: What a map agent takes from a logit for each metre of going back. Lower explores more.
    """

    model_type = "lily"
    _auto_class = "AutoConfig"
    pad_token_id = 0  # BERT's. Without it, Trainer warns and adds it to the stored config

    vocab_size: int = 30522
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = "gelu"
    max_position_embeddings: int = 512
    type_vocab_size: int = 2

    feature_size: int = 512
    encoder_name: str | None = None
    num_visual_classes: int = 51
    max_nodes: int = 32
    visual_hidden_size: int = 1024
    visual_num_hidden_layers: int = 6
    visual_num_attention_heads: int = 8
    visual_intermediate_size: int = 1024
    visual_hidden_act: str = "gelu"

    cross_hidden_size: int = 1024
    cross_num_attention_heads: int = 8
    cross_text_layers: list[int] | tuple[int, ...] = (6, 7, 8, 9, 10, 11)
    cross_visual_layers: list[int] | tuple[int, ...] = (0, 1, 2, 3, 4, 5)
    fusion: str = "mul"

    object_feature_size: int = 0
    object_encoder_name: str | None = None
    views_per_node: int = 100
    original_inputs: bool = False
    max_walk_steps: int = 15
    use_map: bool = False
    stop_threshold: float = 0.2
    travel_cost: float = 0.1

    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    initializer_range: float = 0.02
    layer_norm_eps: float = 1e-12
    tie_word_embeddings: bool = True
    format_version: int = 1

    def __post_init__(self, **kwargs: Any) -> None:
        if self.format_version > FORMAT_VERSION:
            raise ValueError(
                f"This Lily model is stored in format {self.format_version}, and this code reads formats up to "
                f"{FORMAT_VERSION}. Upgrade lilymix."
            )
        self.cross_text_layers = list(self.cross_text_layers)
        self.cross_visual_layers = list(self.cross_visual_layers)
        self._check_shape()
        super().__post_init__(**kwargs)

    def _check_shape(self) -> None:
        if self.fusion not in ("mul", "sum"):
            raise ValueError(f"fusion is {self.fusion!r}; it must be 'mul' or 'sum'.")
        for prefix in ("", "visual_", "cross_"):
            width, heads = getattr(self, f"{prefix}hidden_size"), getattr(self, f"{prefix}num_attention_heads")
            if heads < 1 or width % heads:
                raise ValueError(f"{prefix}hidden_size ({width}) is not a multiple of its {heads} attention heads.")
        if not self.cross_text_layers or len(self.cross_text_layers) != len(self.cross_visual_layers):
            raise ValueError("cross_text_layers and cross_visual_layers must each list one layer per co-attention.")
        for name, depth in (
            ("cross_text_layers", self.num_hidden_layers),
            ("cross_visual_layers", self.visual_num_hidden_layers),
        ):
            positions = getattr(self, name)
            if positions != sorted(positions) or positions[0] < 0 or positions[-1] > depth:
                raise ValueError(f"{name} is {positions}; it must be in rising order, from 0 to {depth}.")
