"""One camera's frames in one episode, decoded only when asked for."""

import io
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from lilymix.errors import LilymixError
from lilymix.robots.limits import check_resolution

JPEG_QUALITY = 90
Size = tuple[int, int]  # height, width

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG")


@dataclass(frozen=True, slots=True)
class Codec:
    """Packets can follow one another in a file where this is equal."""

    name: str
    pixel_format: str
    size: Size
    parameters: bytes


@dataclass(frozen=True, slots=True)
class Stretch:
    """Packets of a video file that can be decoded without any others, and that show some consecutive steps."""

    path: Path
    codec: Codec
    first_pts: int
    packets: int
    lead: int
    """Frames before the first step's, from the key frame that it needs."""
    steps: int
    delay: int
    """The most places by which a frame is decoded later than it is shown."""
    size: int
    """Of its packets, in bytes."""


class Frames(ABC):
    where: str
    missing: int = 0
    """How many of the episode's steps have no frame."""

    @abstractmethod
    def images(self, steps: Iterable[int], size: Size | None = None) -> Iterator[Image.Image]:
        """RGB images of the given steps, which must rise, at `size` or as recorded."""

    def arrays(self, steps: Iterable[int], size: Size | None = None) -> Iterator[np.ndarray]:
        """The same as (H, W, 3) uint8."""
        return map(np.asarray, self.images(steps, size))

    def jpegs(self, steps: Iterable[int], size: Size) -> Iterator[bytes]:
        return map(encode_jpeg, self.images(steps, size))

    def cheap_steps(self, steps: np.ndarray) -> np.ndarray:
        """Those of `steps`, and at least one, whose frames are decoded without decoding others."""
        return steps

    def stretch(self, steps: np.ndarray) -> Stretch | None:
        """The packets that show exactly these steps, where there are such."""
        return None

    def check(self) -> None:  # noqa: B027 (most have nothing to do)
        """Raise for whatever is wrong and can be told without decoding."""


class MissingFrames(Frames):
    """A camera that has nothing for this episode."""

    def __init__(self, where: str, steps: int) -> None:
        self.where, self.missing = where, steps

    def images(self, steps: Iterable[int], size: Size | None = None) -> Iterator[Image.Image]:
        raise LilymixError(f"{self.where} is missing. Restore it, or pass --no_images.")


class EncodedFrames(Frames):
    """Image files, as bytes. `missing` must be given where `files` loads them lazily."""

    bgr = False
    """Red and blue changed places when the files were written."""

    def __init__(self, where: str, files: Sequence[Any], missing: int | None = None) -> None:
        self.where, self.files = where, files
        self.missing = sum(not file for file in files) if missing is None else missing

    def images(self, steps: Iterable[int], size: Size | None = None) -> Iterator[Image.Image]:
        for step in steps:
            with self._opened(bytes(self.files[step]), step) as image:
                yield self._decode(image, size)

    def jpegs(self, steps: Iterable[int], size: Size) -> Iterator[bytes]:
        for step in steps:
            data = bytes(self.files[step])
            with self._opened(data, step) as image:
                # A JPEG that is fit already loses nothing more, but is decoded all the same to find damage now.
                fit = image.format == "JPEG" and image.mode == "RGB" and image.size == size[::-1]
                fit = fit and data.endswith(b"\xff\xd9") and "exif" not in image.info and not self.bgr
                decoded = self._decode(image, size)
            yield data if fit else encode_jpeg(decoded)

    def _decode(self, image: Image.Image, size: Size | None) -> Image.Image:
        decoded = _decode(image, size)
        return Image.merge("RGB", decoded.split()[::-1]) if self.bgr else decoded

    @contextmanager
    def _opened(self, data: bytes, step: int) -> Iterator[Image.Image]:
        try:
            with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
                check_resolution(image.size, self.where)
                yield image
        except (OSError, SyntaxError, Image.DecompressionBombError) as error:
            raise LilymixError(
                f"{self.where}: the image of step {step} cannot be decoded ({error}). Replace it, or pass --no_images."
            ) from error


class ArrayFrames(Frames):
    """Pixels indexed by step: (H, W, C) or (C, H, W), as bytes or as floats in 0-1 or 0-255."""

    def __init__(self, where: str, pixels: Any) -> None:
        self.where, self.pixels = where, pixels

    def images(self, steps: Iterable[int], size: Size | None = None) -> Iterator[Image.Image]:
        for step in steps:
            pixels = np.asarray(self.pixels[step])
            if pixels.shape[-1] > 4:
                pixels = pixels.transpose(1, 2, 0)
            if pixels.dtype != np.uint8:
                if not (pixels.min() >= 0 and pixels.max() <= 255):
                    raise LilymixError(
                        f"{self.where}: step {step} has values outside 0-255, so it is not a plain colour image. "
                        "Choose other --cameras, or pass --no_images."
                    )
                unit = pixels.dtype.kind == "f" and pixels.max() <= 1
                pixels = np.rint(pixels * (255 if unit else 1)).astype(np.uint8)
            yield _decode(Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels[..., :3]), size)


def is_image_shape(shape: Sequence[int]) -> bool:
    if len(shape) != 3:
        return False
    return (shape[2] in (1, 3, 4) and min(shape[:2]) >= 8) or (shape[0] in (1, 3, 4) and min(shape[1:]) >= 8)


def is_image_file(data: bytes) -> bool:
    return data.startswith(_SIGNATURES)


def encode_jpeg(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=JPEG_QUALITY)
    return buffer.getvalue()


def _decode(image: Image.Image, size: Size | None) -> Image.Image:
    if size is None:
        return image.convert("RGB")
    image.draft("RGB", size[::-1])  # JPEG can decode straight to a half, a quarter or an eighth
    return image.convert("RGB").resize(size[::-1], Image.Resampling.BILINEAR)
