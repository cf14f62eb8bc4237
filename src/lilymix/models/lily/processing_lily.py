"""Instructions and paths as Lily's input tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from transformers import BatchFeature, ProcessorMixin

WHOLE_IMAGE = (0.0, 0.0, 1.0, 1.0)
VISUAL_INPUTS = ("visual_features", "visual_locations", "node_ids", "visual_attention_mask")
PAIR_COLUMNS = ("instruction", "node_features", "key_headings", "node_headings", "node_turn_known")


@dataclass(frozen=True)
class Node:
    """One viewpoint of a path, seen in K views. Angles are radians, right and up positive; NaN is unknown.

    Attributes:
        features: (K, F), one per frame, panorama view or region.
        headings: (K,) or one for all: where each view looks.
        elevations: Likewise.
        heading: Where the agent faces on arriving.
        next_heading: Where the next step goes.
        boxes: (K, 4) corners x1, y1, x2, y2 as fractions of the image; by default the whole image.
    """

    features: np.ndarray
    headings: ArrayLike = 0.0
    elevations: ArrayLike = 0.0
    heading: float = 0.0
    next_heading: float = 0.0
    boxes: ArrayLike = WHOLE_IMAGE


def encode_locations(
    headings: ArrayLike,
    elevations: ArrayLike,
    heading: ArrayLike,
    next_heading: ArrayLike,
    boxes: ArrayLike = WHOLE_IMAGE,
) -> np.ndarray:
    """The 11 location numbers of views, (..., 11) float32. The arguments are `Node`'s, and broadcast.

    They are the box and its area, then the sine and cosine of: the view's heading against the agent's, its elevation,
    and its heading against the next step. An unknown angle gives zero for both, which no real angle does.
    """
    x1, y1, x2, y2 = np.moveaxis(np.asarray(boxes), -1, 0)
    angles = (np.subtract(headings, heading), elevations, np.subtract(headings, next_heading))
    columns = [x1, y1, x2, y2, (x2 - x1) * (y2 - y1), *(wave(angle) for angle in angles for wave in (np.sin, np.cos))]
    return np.nan_to_num(np.stack(np.broadcast_arrays(*columns), axis=-1)).astype(np.float32)


def tour_nodes(
    features: Sequence[np.ndarray],
    frame_headings: Sequence[ArrayLike],
    travel_headings: ArrayLike,
    turn_known: ArrayLike,
) -> list[Node]:
    """The N nodes of a path through a video. Headings are degrees on one scale here, as datasets store them.

    Args:
        features: Per node, (K, F).
        frame_headings: Per node, (K,): where its frames look.
        travel_headings: (N,), the way the camera moves at each node.
        turn_known: (N,), false where a node's heading cannot be compared with the previous node's.
    """
    travel = np.asarray(travel_headings, dtype=float)
    turns = np.append(np.where(np.asarray(turn_known)[1:], np.diff(travel), np.nan), 0.0)
    return [
        Node(frames, np.radians(np.subtract(headings, ahead)), next_heading=np.radians(turn))
        for frames, headings, ahead, turn in zip(features, frame_headings, travel, turns, strict=True)
    ]


def path_layout(path: Sequence[Node]) -> tuple[np.ndarray, np.ndarray]:
    """Locations (N, 11) and node ids (N,) of a path's tokens. A node's mean token is first, level, at heading zero."""
    node_ids = np.repeat(np.arange(len(path)), [len(node.features) + 1 for node in path])
    tokens = np.zeros((len(node_ids), 8))
    tokens[:, 4:] = WHOLE_IMAGE
    start = 0
    for node in path:
        own = tokens[start : start + len(node.features) + 1]
        own[1:, 0], own[1:, 1], own[1:, 4:] = node.headings, node.elevations, node.boxes
        own[:, 2], own[:, 3] = node.heading, node.next_heading
        start += len(own)
    return encode_locations(tokens[:, 0], tokens[:, 1], tokens[:, 2], tokens[:, 3], tokens[:, 4:]), node_ids


def with_mean_token(features: np.ndarray) -> np.ndarray:
    """(K, F) -> (K + 1, F) float32: a node's views after their mean."""
    features = np.asarray(features, dtype=np.float32)
    return np.concatenate([features.mean(0, keepdims=True), features])


def pad_rows(rows: Sequence[np.ndarray], value: int = 0) -> np.ndarray:
    """Stack arrays of different lengths, padding on the right."""
    padded = np.full((len(rows), max(map(len, rows)), *rows[0].shape[1:]), value, dtype=rows[0].dtype)
    for target, row in zip(padded, rows, strict=True):
        target[: len(row)] = row
    return padded


def pad_paths(paths: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> dict[str, np.ndarray]:
    """Lily's visual inputs, from each path's features (N, F), locations (N, 11) and node ids (N,)."""
    columns = [*zip(*paths, strict=True), [np.ones_like(node_ids) for _, _, node_ids in paths]]
    return dict(zip(VISUAL_INPUTS, map(pad_rows, columns), strict=True))


class LilyProcessor(ProcessorMixin):
    """Makes Lily's inputs from instructions and paths, or from rows of a dataset's `pairs` config.

    ```python
    from datasets import load_dataset
    from lilymix import LilyProcessor

    inputs = LilyProcessor.from_pretrained("lily")(pairs=load_dataset("youtube-vln", split="train")[:2])
    ```

    Args:
        tokenizer: A BERT-style tokenizer.
        max_text_length: A longer instruction loses its middle, so that its start and its goal remain.
        max_nodes: A longer path is refused.
    """

    _auto_class = "AutoProcessor"

    def __init__(self, tokenizer: Any, max_text_length: int = 256, max_nodes: int = 32) -> None:
        super().__init__(tokenizer)
        self.max_text_length = max_text_length
        self.max_nodes = max_nodes

    def __call__(
        self,
        text: str | Sequence[str] | None = None,
        paths: Sequence[Sequence[Node]] | None = None,
        pairs: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
        return_tensors: str = "pt",
    ) -> BatchFeature:
        """Encode B pairs, padded to the longest.

        Args:
            text: One instruction for all paths, or one per path. With `pairs`, it replaces their instructions.
            paths: Lists of `Node`s.
            pairs: In place of `paths`: a row of the `pairs` config, a list of rows, or a slice of the dataset.
            return_tensors: "pt" or "np".
        """
        if pairs is not None:
            if paths is not None:
                raise ValueError("Give paths or pairs, not both.")
            rows = _as_rows(pairs)
            text = [row["instruction"] for row in rows] if text is None else text
            paths = [_row_nodes(row) for row in rows]
        if text is None or paths is None or len(paths) == 0:
            raise ValueError("Give text= with at least one path in paths=, or rows of the `pairs` config in pairs=.")
        texts = [text] * len(paths) if isinstance(text, str) else list(text)
        if len(texts) != len(paths):
            raise ValueError(f"There are {len(texts)} instructions for {len(paths)} paths; give one, or one per path.")
        return BatchFeature({**self.encode_text(texts), **self.encode_paths(paths)}, tensor_type=return_tensors)

    def tokenize(self, texts: Sequence[str]) -> list[np.ndarray]:
        """Unpadded ids. "[MASK]" or "[SEP]" in an instruction is text like any other."""
        distinct = list(dict.fromkeys(texts))
        encoded = self.tokenizer(distinct, split_special_tokens=True, verbose=False)["input_ids"]
        head = self.max_text_length // 2
        tail = self.max_text_length - head
        ids = {
            text: np.array(row if len(row) <= self.max_text_length else row[:head] + row[-tail:], dtype=np.int64)
            for text, row in zip(distinct, encoded, strict=True)
        }
        return [ids[text] for text in texts]

    def encode_text(self, texts: Sequence[str]) -> dict[str, np.ndarray]:
        """`input_ids` and `attention_mask`, (B, L)."""
        ids = self.tokenize(texts)
        return {
            "input_ids": pad_rows(ids, self.tokenizer.pad_token_id),
            "attention_mask": pad_rows([np.ones_like(row) for row in ids]),
        }

    def encode_paths(self, paths: Sequence[Sequence[Node]]) -> dict[str, np.ndarray]:
        """`visual_features` (B, N, F), `visual_locations` (B, N, 11), `node_ids` and `visual_attention_mask` (B, N)."""
        for path in paths:
            if not 0 < len(path) <= self.max_nodes:
                raise ValueError(f"A path has {len(path)} nodes; Lily takes 1 to {self.max_nodes}.")
            if any(np.ndim(node.features) != 2 or len(node.features) == 0 for node in path):
                raise ValueError("A node's features must be a (views, width) array with at least one view.")
        features = [np.concatenate([with_mean_token(node.features) for node in path]) for path in paths]
        return pad_paths([(tokens, *path_layout(path)) for tokens, path in zip(features, paths, strict=True)])

    @property
    def model_input_names(self) -> list[str]:
        return ["input_ids", "attention_mask", *VISUAL_INPUTS]


def _as_rows(pairs: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    if not isinstance(pairs, Mapping):
        return [row for part in pairs for row in _as_rows(part)]
    if missing := [column for column in PAIR_COLUMNS if column not in pairs]:
        raise ValueError(f"The row lacks {', '.join(missing)}. Give rows of a youtube-vln dataset's `pairs` config.")
    if isinstance(pairs["instruction"], str):
        return [pairs]
    return [{column: pairs[column][index] for column in PAIR_COLUMNS} for index in range(len(pairs["instruction"]))]


def _row_nodes(row: Mapping[str, Any]) -> list[Node]:
    features = [np.asarray(feature, dtype=np.float32)[None] for feature in row["node_features"]]
    key_headings = list(np.asarray(row["key_headings"], dtype=float))
    return tour_nodes(features, key_headings, row["node_headings"], row["node_turn_known"])
