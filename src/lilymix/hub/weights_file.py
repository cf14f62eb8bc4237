"""Reading a file of mixture weights, as lilymix writes it or as people type it."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from lilymix.errors import LilymixError
from lilymix.hub.cards import RunRecord
from lilymix.hub.locations import locate
from lilymix.textfiles import StrPath, check_names, read_json, read_yaml

KIND = "mixture-weights"
SAVED_KIND = "saved-weights"  # of an output folder that `save_pretrained` wrote, and no command
WEIGHTS_FILE = "weights.json"
FORMAT_VERSION = 1
_EXAMPLE = '{"weights": {"kitchen": 0.7, "workshop": 0.3}}'


def read_weights_file(source: StrPath) -> dict[str, Any]:
    """The checked parts of a JSON or YAML file, of a folder's weights.json, or of a Hub repository's."""
    where = locate(source, allow_patterns=[WEIGHTS_FILE])
    if where.is_dir() and not (where := where / WEIGHTS_FILE).is_file():
        raise LilymixError(f"{source} has no {WEIGHTS_FILE}. Give a weights file or the output of `mix learn`.")
    content = read_yaml(where) if where.suffix.lower() in (".yaml", ".yml") else read_json(where)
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
    return parts | {"weights": weights}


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
        within = about.get("episode_weights", {})
        if not isinstance(within, Mapping) or not all(
            isinstance(weight, int | float) and 0 < weight < math.inf for weight in within.values()
        ):
            raise LilymixError(f"{where}: the episode_weights of {name!r} must be numbers above 0. Or delete them.")
