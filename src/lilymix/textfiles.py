"""Reading the files that people type or save, with errors that name the file and the cause."""

import difflib
import gzip
import json
import os
import re
import zlib
from collections.abc import Callable, Iterable
from decimal import Decimal
from pathlib import Path
from typing import Any

import yaml

from lilymix.errors import LilymixError, check_all

StrPath = str | os.PathLike[str]


def read_text(path: StrPath) -> str:
    """A UTF-8 file's text, without a byte-order mark and with plain line ends. A `.gz` file is unpacked."""
    opener = gzip.open if Path(path).suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            return file.read()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise LilymixError(f"{path} is not a whole gzip file ({error}). Download it again, or rename it.") from error
    except IsADirectoryError as error:
        raise LilymixError(f"{path} is a folder. Give the file in it that you mean.") from error
    except OSError as error:
        raise LilymixError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise LilymixError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error


def read_lines(path: StrPath) -> list[str]:
    """The lines that hold something, without the spaces around them."""
    lines = [line.strip() for line in read_text(path).split("\n")]
    for number, line in enumerate(lines, start=1):
        if control := re.search(r"[\x00-\x08\x0e-\x1f]", line):
            raise LilymixError(f"{path}: line {number} holds the control character {control[0]!a}. Save plain UTF-8.")
    return list(filter(None, lines))


def read_json(path: StrPath) -> Any:
    """A JSON file's value. A repeated key is an error, since one of its values would be lost unseen."""

    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        result = dict(pairs)
        if len(result) < len(pairs):
            _refuse_repeats((key for key, _ in pairs), path)
        return result

    try:
        return json.loads(read_text(path), object_pairs_hook=mapping)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise LilymixError(f"{path} is not valid JSON: {error.msg} at {where}. Mend or replace it.") from error
    except RecursionError as error:
        raise LilymixError(f"{path} is nested too deeply to be read. Check that it is the right file.") from error


class AsTyped(str):
    """A YAML word such as `010`, `1.10` or `no`. As a name it is this text; `meaning` is its number or truth value."""

    meaning: bool | int | float


def read_yaml(path: StrPath) -> Any:
    """A YAML file's value, made of plain types only. A repeated key is an error.

    Keys are text. A value whose spelling YAML would lose is `AsTyped`.
    """

    class Loader(yaml.SafeLoader):
        def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
            if node.tag.endswith(":timestamp"):
                return node.value
            value = super().construct_object(node, deep)
            if not isinstance(value, int | float) or str(value).lower() == node.value.lower():
                return value
            word = AsTyped(node.value)
            word.meaning = int(word) if word.isdecimal() else value  # 010 is ten
            return word

        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
            _refuse_repeats((key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)), path)
            self.flatten_mapping(node)
            for key, _ in node.value:
                key.tag = self.DEFAULT_SCALAR_TAG if isinstance(key, yaml.ScalarNode) else key.tag
            return super().construct_mapping(node, deep)

    # PyYAML takes 1e-5 for text.
    Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), None)
    # Text that is pasted from a web page has no-break spaces, which nobody can see, where YAML needs plain ones.
    text = re.sub(r"(?m)(^-?|:)[ \xa0]+(-\xa0)?", lambda match: match[0].replace("\xa0", " "), read_text(path))
    try:
        return yaml.load(text, Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise LilymixError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error


def read_all(*files: tuple[Callable[[Any], Any], StrPath | None]) -> list[Any]:
    """Each path by its reader, or None where none is given. One error names every faulty file."""
    return check_all(lambda file: None if file[1] is None else file[0](file[1]), files)


def check_names(given: Iterable[Any], valid: Iterable[str], what: str, where: object) -> None:
    """Refuse the first name that is not valid, and list those that are. `what` is a noun such as "domain"."""
    choices = list(valid)
    for name in given:
        if name not in choices:
            close = difflib.get_close_matches(str(name), choices, n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise LilymixError(f"{where}: unknown {what} {name!r}.{hint} Valid names: {', '.join(choices) or 'none'}.")


def natural_order(text: str, decimals: bool = False) -> list[tuple[Decimal, str]]:
    """A sort key that puts `demo_2` before `demo_10`, and with `decimals`, `0.25` before `0.5`."""
    runs = re.split(r"(\d+(?:\.\d+)?)" if decimals else r"(\d+)", text)
    return [(Decimal(run if index % 2 else -1), run) for index, run in enumerate(runs)]


def _refuse_repeats(keys: Iterable[str], path: StrPath) -> None:
    seen = set()
    for key in keys:
        if key in seen:
            raise LilymixError(f"{path} gives the key {key!r} twice. Keep one of them.")
        seen.add(key)
