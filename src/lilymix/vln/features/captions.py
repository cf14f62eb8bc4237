"""View and object features from captions of the views, for those who do not have the images."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from transformers import AutoModel, AutoTokenizer

from lilymix.errors import LilymixError, format_list
from lilymix.hub.locations import load_pretrained, public_name
from lilymix.textfiles import StrPath, read_json
from lilymix.vln.matterport.graphs import Graph
from lilymix.vln.matterport.objects import VisibleObject
from lilymix.vln.matterport.views import VIEW_COUNT

DEFAULT_CAPTION_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
PREFIX = "captions:"
_WORD = re.compile(r" *[^ ]+| +")  # with the spaces before it, which some tokenizers count as part of it


class CaptionEncoder:
    """A text as the normalised sum of the input embeddings of its distinct word pieces. No layer of the model runs.

    ```python
    from lilymix import CaptionEncoder

    views = CaptionEncoder().embed(["a kitchen with a sink"] * 36)  # (36, 384), as `Navigator.step` takes them
    ```
    """

    def __init__(self, model: StrPath = DEFAULT_CAPTION_MODEL) -> None:
        self.name = PREFIX + public_name(model)
        self.tokenizer = load_pretrained(AutoTokenizer, model, trust_remote_code=False)
        embeddings = load_pretrained(AutoModel, model, trust_remote_code=False).get_input_embeddings()
        self.word_vectors: np.ndarray = embeddings.weight.detach().float().numpy()
        self._pieces: dict[str, list[int]] = {}

    @property
    def feature_size(self) -> int:
        return self.word_vectors.shape[1]

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """(len(texts), feature_size) float32. An empty text gives zeros."""
        if isinstance(texts, str):
            raise LilymixError("Give a list of texts, one for each view.")
        words = {text: _WORD.findall(text) for text in dict.fromkeys(texts)}
        self._tokenize(set().union(*words.values()))
        sums = np.zeros((len(words), self.feature_size), np.float32)
        for row, of_text in zip(sums, words.values(), strict=True):
            pieces = {piece for word in of_text for piece in self._pieces[word]}
            self.word_vectors[sorted(pieces)].sum(0, out=row)
        rows = {text: row for row, text in enumerate(words)}
        return _normalised(sums)[[rows[text] for text in texts]]

    def _tokenize(self, words: set[str]) -> None:
        """Each word once: captions use few words, and tokenizing them whole takes most of the time."""
        if new := [word for word in words if word not in self._pieces]:
            encoded = self.tokenizer(new, add_special_tokens=False, split_special_tokens=True, verbose=False)
            self._pieces |= zip(new, encoded["input_ids"], strict=True)


def _normalised(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-12)


def _view_text(view: Any, where: str) -> str:
    match view:
        case {"global_cap": caption, "dense_cap": [*regions]}:  # LangNav's record
            objects = [region.get("obj_class") if isinstance(region, dict) else None for region in regions]
        case {"caption": caption}:
            objects = view.get("objects") or []
        case _:
            caption, objects = view, []
    if not (isinstance(caption, str) and isinstance(objects, list) and all(isinstance(name, str) for name in objects)):
        raise LilymixError(f'{where}: {view!r:.80} is neither a text nor {{"caption": TEXT, "objects": [TEXT, ...]}}.')
    return " ".join([caption, *objects])


def _view_texts(views: Any, where: str) -> list[str]:
    """From a list, or from a mapping with the keys "0" to "35" as in LangNav's files."""
    numbers = [str(number) for number in range(VIEW_COUNT)]
    if isinstance(views, dict) and views.keys() == set(numbers):
        views = [views[number] for number in numbers]
    if not isinstance(views, list) or len(views) != VIEW_COUNT:
        raise LilymixError(f"{where} must list {VIEW_COUNT} views: 12 headings looking down, level and up.")
    return [_view_text(view, where) for view in views]


def caption_files(folder: Path) -> dict[str, Path]:
    """A folder's SCAN.json or SCAN.json.gz, by scan."""
    matches = ((re.fullmatch(r"([^.].*)\.json(\.gz)?", file.name), file) for file in sorted(folder.glob("*")))
    return {match[1]: file for match, file in matches if match}


def read_captions(path: StrPath, graph: Graph) -> dict[str, list[str]]:
    """The text of each of the 36 views, by viewpoint: its caption, and then the names of its detected objects."""
    content = read_json(path)
    if not isinstance(content, dict):
        raise LilymixError(f"{path} is not a file of captions: it must map each viewpoint to its {VIEW_COUNT} views.")
    given = {name.strip(): views for name, views in content.items()}
    if missing := [name for name in graph.linked_viewpoints if name not in given]:
        raise LilymixError(f"{path} has no captions of viewpoint {format_list(missing)}. Add them.")
    return {name: _view_texts(given[name], f"{path}, viewpoint {name}") for name in graph.viewpoints if name in given}


def object_features(views: np.ndarray, objects: Mapping[str, VisibleObject]) -> np.ndarray:
    """(K, F): each object as the (36, F) views that show it, weighted by its boxes' areas.

    Its annotated name is not used, since that is the label which REVERIE's instructions were written from.
    """
    areas = np.zeros((len(objects), VIEW_COUNT), np.float32)
    for row, obj in zip(areas, objects.values(), strict=True):
        row[list(obj.views)] = [max(width * height, 1) for _, _, width, height in obj.boxes]
    return _normalised(areas @ views)
