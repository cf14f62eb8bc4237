"""Embed images with any open_clip model, and label them by their nearest prompts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Lock

import numpy as np
import torch
from PIL import Image
from scipy.special import entr, softmax

from lilymix.devices import cast_weights, default_device, fast_dtype, infer
from lilymix.errors import LilymixError
from lilymix.fingerprints import file_digest
from lilymix.hub.locations import downloading, locate, model_revision, public_name

DEFAULT_ENCODER = "ViT-B-32-quickgelu/openai"
PROMPT = "a photo of a {}"
BATCH_SIZE = 32
_TOKENIZER_FILES = ("tokenizer*", "special_tokens_map.json", "*.model", "vocab.*", "merges.txt")


@dataclass(frozen=True)
class EncoderWeights:
    """An encoder that is on disk: the name and revision to record, and what open_clip loads it by."""

    name: str
    revision: str | None
    model_name: str
    tag: str | None = None


def locate_encoder(name: str) -> EncoderWeights:
    """Download an encoder named `ARCHITECTURE/TAG` (open_clip.list_pretrained), by Hub id or by folder."""
    import open_clip

    architecture, _, tag = name.partition("/")
    if Path(name).is_dir() or architecture not in open_clip.list_models():
        source = name.removeprefix("hf-hub:").removeprefix("local-dir:")
        folder = locate(
            source, "model", allow_patterns=["open_clip_config.json", "open_clip_model.safetensors", *_TOKENIZER_FILES]
        )
        if not (folder / "open_clip_config.json").is_file():
            raise LilymixError(
                f"{name} is not an open_clip model: it has no open_clip_config.json. "
                f"Name one as ARCHITECTURE/TAG, such as {DEFAULT_ENCODER}, or by its Hub id or folder."
            )
        if not (folder / "open_clip_model.safetensors").is_file():
            folder = locate(source, "model", allow_patterns=["open_clip_*"])
        return EncoderWeights(public_name(source), model_revision(source), f"local-dir:{folder}")

    tags = open_clip.list_pretrained_tags_by_model(architecture)
    if tag not in tags:
        choices = ", ".join(f"{architecture}/{known}" for known in tags) or "none"
        raise LilymixError(f"The encoder {name} names no pretrained weights. open_clip has: {choices}.")
    config = open_clip.get_pretrained_cfg(architecture, tag)
    if config.get("quick_gelu") and f"{architecture}-quickgelu" in open_clip.list_models():
        architecture += "-quickgelu"  # these weights give other features under the plain activation
    with downloading(f"Cannot download the encoder {name}.", "Check the connection."):
        weights = Path(open_clip.pretrained.download_pretrained(config))
    revision = weights.parent.name if weights.parent.parent.name == "snapshots" else file_digest(weights)
    return EncoderWeights(f"{architecture}/{tag}", revision, architecture, tag)


def batch_size(device: torch.device) -> int:
    """Images at a time. It follows the device's whole memory, since what is free now would change the rounding."""
    if device.type == "cpu":
        return 8  # more no longer fit the cache
    gigabytes = torch.cuda.get_device_properties(device).total_memory / 2**30 if device.type == "cuda" else 4
    return int(np.clip(8 * gigabytes, 8, BATCH_SIZE))


class ImageEncoder:
    """An open_clip model in inference mode. `dtype` is by default bfloat16 where the hardware has it."""

    def __init__(
        self,
        name: str | EncoderWeights = DEFAULT_ENCODER,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        import open_clip

        weights = locate_encoder(name) if isinstance(name, str) else name
        self.name, self.revision = weights.name, weights.revision
        self.device = torch.device(device or default_device())
        self.dtype = dtype or fast_dtype(self.device)
        with downloading(f"Cannot load the encoder {weights.name}:", "Check its files."):
            model, self._preprocess = open_clip.create_model_from_pretrained(
                weights.model_name, weights.tag, device=self.device
            )
            self._tokenizer = open_clip.get_tokenizer(weights.model_name)
        self._model = model.eval().requires_grad_(False)
        cast_weights(self._model, self.dtype)
        self.logit_scale = float(model.logit_scale.exp())
        self._prompts: dict[str, np.ndarray] = {}
        self._prompts_lock = Lock()

    @property
    def feature_size(self) -> int:
        return self.embed_prompts(["a room"]).shape[1]

    def embed(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """N images (H, W, 3) uint8 of any sizes -> (N, F) float32, not normalised, as feature files hold them."""
        features, count = [], batch_size(self.device)
        for start in range(0, len(images), count):
            pixels = torch.stack([self._preprocess(Image.fromarray(i)) for i in images[start : start + count]])
            features.append(infer(self.device, self.dtype, partial(self._encode_images, pixels)))
        return np.concatenate(features) if features else np.zeros((0, self.feature_size), np.float32)

    def _encode_images(self, pixels: torch.Tensor) -> np.ndarray:
        return self._model.encode_image(pixels.to(self.device)).float().cpu().numpy()

    def embed_prompts(self, prompts: Sequence[str]) -> np.ndarray:
        """K sentences -> (K, F) float32 unit vectors, computed once."""
        with self._prompts_lock:
            if new := [prompt for prompt in dict.fromkeys(prompts) if prompt not in self._prompts]:
                features = infer(self.device, self.dtype, partial(self._encode_texts, new))
                self._prompts |= zip(new, features, strict=True)
        return np.stack([self._prompts[prompt] for prompt in prompts])

    def _encode_texts(self, texts: list[str]) -> np.ndarray:
        # One at a time: a batch's size changes its rounding, and so would what was asked before.
        features = [self._model.encode_text(tokens[None]) for tokens in self._tokenizer(texts).to(self.device)]
        return torch.nn.functional.normalize(torch.cat(features).float(), dim=1).cpu().numpy()

    def keep_only_prompts(self, prompts: Sequence[str]) -> None:
        """Embed these, and free the text tower, which is over half of a SigLIP model."""
        self.embed_prompts(prompts)
        for name, _ in list(self._model.named_children()):
            if name != "visual":
                delattr(self._model, name)

    def logits(self, features: np.ndarray, prompts: Sequence[str]) -> np.ndarray:
        """(N, F) image features -> (N, K) scaled cosine similarities to whole sentences."""
        return self.class_logits(features, [[prompt] for prompt in prompts])

    def class_logits(self, features: np.ndarray, classes: Sequence[Sequence[str]]) -> np.ndarray:
        """(N, F) image features -> (N, K) scaled cosine similarities to the mean of each class's sentences."""
        means = np.stack([self.embed_prompts(prompts).mean(axis=0) for prompts in classes])
        return self.logit_scale * _unit(features.astype(np.float32)) @ _unit(means).T

    def probabilities(self, features: np.ndarray, labels: Sequence[str]) -> np.ndarray:
        """(N, F) image features -> (N, K), one softmax over "a photo of a LABEL"."""
        return softmax(self.logits(features, prompts_for(labels)), axis=1)


def prompts_for(labels: Sequence[str]) -> list[str]:
    return [PROMPT.format(label) for label in labels]


def entropy_bits(probabilities: np.ndarray) -> np.ndarray:
    """(N, K) -> (N,)."""
    return entr(probabilities).sum(axis=1) / np.log(2)


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-12)
