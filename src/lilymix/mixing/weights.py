"""Mixture weights by domain name, and the weights.json that stores them."""

import json
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from lilymix.errors import LilymixError
from lilymix.hub.cards import RunRecord, render_card, saved_files
from lilymix.hub.output import CARD, OutputFolder, output_kind
from lilymix.hub.push import push_folder
from lilymix.hub.weights_file import (
    FORMAT_VERSION,
    KIND,
    SAVED_KIND,
    WEIGHTS_FILE,
    normalize_weights,
    read_weights_file,
)
from lilymix.mixing.published import PUBLISHED
from lilymix.textfiles import StrPath, check_names


@dataclass(frozen=True)
class MixtureWeights:
    """The probability of drawing an example from each domain.

    ```python
    from lilymix import MixtureWeights

    print(MixtureWeights.from_pretrained("mix").weights)
    ```

    Args:
        weights: Shares by domain name, on any scale. They are normalised to sum to 1.
        domains: What is known about each domain, such as its `size`, `signal` and the `reason` for its weight.
        history: `steps`, and under `weights` each domain's weight at those steps.
        run: The `RunRecord` of what made the weights, as a mapping.
    """

    weights: dict[str, float]
    domains: dict[str, dict[str, Any]] = field(default_factory=dict)
    history: dict[str, Any] = field(default_factory=dict)
    run: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "weights", normalize_weights(self.weights))

    @property
    def sizes(self) -> dict[str, int]:
        """The number of training examples of each domain that records one."""
        return {name: about["size"] for name, about in self.domains.items() if "size" in about}

    def episode_weights(self, name: str) -> dict[str, float]:
        """How likely the steps of a domain's episodes are, by the digest of their actions. Any other counts as 1."""
        return self.domains.get(name, {}).get("episode_weights", {})

    def probabilities(self, names: Sequence[str], left_out: Iterable[str] = ()) -> np.ndarray:
        """(D,) the weights in the order of `names`. A name that only one side has is an error.

        The exception is a weight of 0 whose name is surely no slip: it is described in `domains`, or in `left_out`.
        """
        known = {*self.domains, *left_out}
        given = [name for name, weight in self.weights.items() if weight > 0 or name not in known]
        check_names(given, names, "domain", "The weights")
        if missing := [name for name in names if name not in self.weights]:
            raise LilymixError(
                f"The weights say nothing about {', '.join(map(repr, missing))}. Give every domain a weight; "
                f"0 leaves one out. The domains are: {', '.join(names)}."
            )
        return np.array([self.weights[name] for name in names])

    def to_dict(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION} | {key: value for key, value in asdict(self).items() if value}

    @classmethod
    def from_pretrained(cls, source: StrPath, revision: str | None = None) -> Self:
        """Load a JSON or YAML file, a folder with a weights.json, a Hub id, or a published mixture by its name."""
        if source in PUBLISHED and not Path(source).exists():
            mixture = PUBLISHED[str(source)]
            domains = {name: {"size": size} for name, size in mixture.sizes.items()}
            return cls(mixture.weights, domains, run=RunRecord(data={"source": mixture.source}).public())
        return cls(**read_weights_file(f"{source}@{revision}" if revision else source))

    def write_weights(self, folder: Path) -> None:
        content = json.dumps(self.to_dict(), indent=2, ensure_ascii=False, allow_nan=False)
        (folder / WEIGHTS_FILE).write_text(content + "\n", encoding="utf-8")

    def write_files(self, folder: Path, name: str) -> None:
        """Write weights.json and a card into a staging folder. The card's snippet loads them as `name`."""
        self.write_weights(folder)
        card = render_card(KIND, name, RunRecord(**self.run), mixture=self, percent=percent)
        (folder / CARD).write_text(card, encoding="utf-8")

    def save_pretrained(self, save_directory: StrPath) -> None:
        """Write weights.json and its card. Files that lilymix did not write are never replaced."""
        folder = Path(save_directory).expanduser()
        beside_model = saved_files(folder) and output_kind(folder) in (None, SAVED_KIND)
        if beside_model and (WEIGHTS_FILE in saved_files(folder) or not (folder / WEIGHTS_FILE).exists()):
            self.write_weights(folder)  # the card there is that of the model which a trainer saved
            return
        with OutputFolder(save_directory, SAVED_KIND, writes=(WEIGHTS_FILE, CARD)) as output:
            self.write_files(output.stage, output.name)
            output.commit()

    def push_to_hub(
        self, repo_id: str, private: bool = True, token: str | None = None, revision: str | None = None
    ) -> Any:
        """Publish weights.json and its card."""
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary) / "weights"
            self.save_pretrained(folder)
            return push_folder(folder, repo_id, private=private, token=token, revision=revision)


def weights_folder(source: StrPath) -> Path:
    """The folder that cannot be a run's output while it reads these weights, since the run would replace them."""
    path = Path(source)
    return path.parent if path.name == WEIGHTS_FILE else path


def percent(share: float) -> str:
    """A share for people to read. A small one never looks like zero."""
    return "under 0.1%" if 0 < share < 0.001 else f"{share:.1%}"
