"""Mixture weights by domain name, and the weights.json that stores them."""

import json
import math
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from lilymix.errors import LilymixError
from lilymix.hub.cards import RunRecord, render_card
from lilymix.hub.locations import locate
from lilymix.hub.output import CARD, OutputFolder
from lilymix.hub.push import push_folder
from lilymix.mixing.published import PUBLISHED
from lilymix.textfiles import StrPath, check_names, read_json, read_yaml

KIND = "mixture-weights"
WEIGHTS_FILE = "weights.json"
FORMAT_VERSION = 1

_EXAMPLE = '{"weights": {"kitchen": 0.7, "workshop": 0.3}}'


@dataclass(frozen=True)
class MixtureWeights:
    """The probability of drawing an example from each domain.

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
    def from_dict(cls, content: Any, where: object = "The weights") -> Self:
        """Read the content of a weights file. `where` names it in errors."""
        if not isinstance(content, Mapping):
            raise LilymixError(f"{where} holds no mixture weights. The simplest valid file is {_EXAMPLE}.")
        version = content.get("format_version", FORMAT_VERSION)
        if not isinstance(version, int) or version > FORMAT_VERSION:
            raise LilymixError(f"{where} has format {version!r}; this lilymix reads {FORMAT_VERSION}. Upgrade it.")
        parts = {str(key).strip(): value for key, value in content.items() if key != "format_version"}
        try:
            check_names(parts, ["weights", "domains", "history", "run"], "key", where)
        except LilymixError as error:
            raise LilymixError(f"{error} The simplest valid file is {_EXAMPLE}.") from None
        weights = normalize_weights(parts.pop("weights", None), where)
        _check_details(parts, where)
        return cls(weights, **parts)

    @classmethod
    def from_pretrained(cls, source: StrPath, revision: str | None = None) -> Self:
        """Load a JSON or YAML file, a folder with a weights.json, a Hub id, or a published mixture by its name."""
        if source in PUBLISHED and not Path(source).exists():
            mixture = PUBLISHED[str(source)]
            domains = {name: {"size": size} for name, size in mixture.sizes.items()}
            return cls(mixture.weights, domains, run=RunRecord(data={"source": mixture.source}).public())
        path = locate(f"{source}@{revision}" if revision else source, allow_patterns=[WEIGHTS_FILE])
        if path.is_dir():
            path = path / WEIGHTS_FILE
            if not path.is_file():
                raise LilymixError(f"{source} has no {WEIGHTS_FILE}. Give a weights file or the output of `mix learn`.")
        return cls.from_dict(read_yaml(path) if path.suffix.lower() in (".yaml", ".yml") else read_json(path), path)

    def write_files(self, folder: Path, name: str) -> None:
        """Write weights.json and a card into a staging folder. The card's snippet loads them as `name`."""
        content = json.dumps(self.to_dict(), indent=2, ensure_ascii=False, allow_nan=False)
        (folder / WEIGHTS_FILE).write_text(content + "\n", encoding="utf-8")
        card = render_card(KIND, name, RunRecord(**self.run), mixture=self, percent=percent)
        (folder / CARD).write_text(card, encoding="utf-8")

    def save_pretrained(self, save_directory: StrPath) -> None:
        """Write weights.json and its card. Files that lilymix did not write are never replaced."""
        with OutputFolder(save_directory, "saved-weights", writes=(WEIGHTS_FILE, CARD)) as output:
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


def read_shares(given: Any, where: object) -> dict[str, float]:
    """Numbers by domain name as people type them: stray spaces are dropped, and "25%" is 0.25."""
    if not isinstance(given, Mapping) or not given:
        raise LilymixError(f"{where}: expected a number for each domain name, as in {_EXAMPLE}.")
    shares: dict[str, float] = {}
    for key, value in given.items():
        name, text = str(key).strip(), str(value).strip()
        if name in shares:
            raise LilymixError(f"{where}: the domain {name!r} is given twice. Keep one of them.")
        try:
            shares[name] = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        except ValueError:
            raise LilymixError(f"{where}: {name!r} has {value!r}, which is not a number such as 0.25 or 25%.") from None
        if not 0 <= shares[name] < math.inf:
            raise LilymixError(f"{where}: {name!r} has {value}. A share must be finite and at least 0.")
    return shares


def normalize_weights(given: Any, where: object = "The weights") -> dict[str, float]:
    """Shares on any one scale, as probabilities."""
    shares = read_shares(given, where)
    if not any(shares.values()):
        raise LilymixError(f"{where}: every weight is 0. Give at least one domain some weight.")
    if len({str(value).strip().endswith("%") for key, value in given.items() if shares[str(key).strip()]}) > 1:
        raise LilymixError(f"{where}: some weights have a per cent sign and some do not. Write them all one way.")
    largest = max(shares.values())
    if largest <= 1 and math.isclose(math.fsum(shares.values()), 1, abs_tol=1e-12, rel_tol=0):
        return shares  # so that saving and loading changes no digit
    total = math.fsum(share / largest for share in shares.values())
    return {name: share / largest / total for name, share in shares.items()}


def _check_details(parts: dict[str, Any], where: object) -> None:
    for key, part in parts.items():
        if not isinstance(part, Mapping):
            raise LilymixError(f"{where}: {key!r} must be a mapping. It is optional, so you can also delete it.")
    check_names(parts.get("run", {}), list(asdict(RunRecord())), "key under 'run'", where)
    for name, about in parts.get("domains", {}).items():
        size = about.get("size", 0) if isinstance(about, Mapping) else None
        if not isinstance(size, int) or size < 0:
            raise LilymixError(f'{where}: under "domains", {name!r} needs a mapping such as {{"size": 1200}}.')
