"""Cards for datasets, models and mixture weights, written from the run that made them."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path, PurePath
from typing import Any

import jinja2
import yaml
from huggingface_hub.repocard import REGEX_YAML_BLOCK
from markupsafe import Markup

from lilymix.errors import LilymixError, first_line
from lilymix.fingerprints import to_plain
from lilymix.hub.output import CARD
from lilymix.textfiles import StrPath, read_json, read_text

FORMAT_VERSION = 1
RECORD_FILE = "lilymix.json"
OTHER_MODEL = "trained-model"

# An underscore between two word characters starts no emphasis, and names are full of them.
_MARKDOWN = re.compile(r"[\\`*\[\]|#~$]|(?<![^\W_])_|_(?![^\W_])|(?<=\w):(?=//)|(?<=www)\.")


@dataclass(frozen=True)
class RunRecord:
    """What made an artefact: its data, the settings that differ from the defaults, and what was measured."""

    data: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    results: Mapping[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()

    def public(self) -> dict[str, Any]:
        """The record in JSON types, with local paths cut to their last part."""
        return _without_local_paths(json.loads(json.dumps(asdict(self), default=to_plain)))

    def save(self, folder: Path, kind: str, files: Sequence[str] = ()) -> None:
        """`files` are those of the model that the record lies beside, and are what a push takes."""
        content = {"format_version": FORMAT_VERSION, "kind": kind, **self.public()}
        if files:
            content["files"] = list(files)
        (folder / RECORD_FILE).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, folder: StrPath) -> "RunRecord":
        content = read_json(Path(folder) / RECORD_FILE)
        return cls(content["data"], content["settings"], content["results"], content["notes"])


def saved_files(folder: Path) -> list[str]:
    """The files of the model that a run saved in this folder."""
    return read_json(folder / RECORD_FILE).get("files", []) if (folder / RECORD_FILE).is_file() else []


def render_card(
    kind: str, source: str, run: RunRecord | None = None, header: Mapping[str, Any] | None = None, **context: Any
) -> str:
    """The card of templates/`kind`.md.jinja. Without a run it is the general card of that kind.

    Values print as plain text, whatever they hold. For code, `source` is a quoted Python string, and the `literal`
    filter makes one of any value. A template may `{% set card_header = {...} %}` to add to the YAML header.

    Args:
        source: The name by which the usage snippet loads the artefact.
        header: Entries for the YAML header.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lilymix.hub"),
        undefined=jinja2.StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["literal"] = literal
    values = {"name": source, "source": literal(source), "run": run.public() if run else None, **context}
    module = environment.get_template(f"{kind}.md.jinja").make_module(values)
    entries = {"tags": ["lilymix", kind], **getattr(module, "card_header", {}), **(header or {})}
    entries["lilymix"] = {"format_version": FORMAT_VERSION, "kind": kind, "source": source} | entries.get("lilymix", {})
    body = re.sub(r"\n{3,}", "\n\n", str(module)).strip()
    return join_card(entries, body)


def join_card(header: Mapping[str, Any], text: str) -> str:
    return f"---\n{yaml.safe_dump(header, sort_keys=False)}---\n\n{text.strip()}\n"


def split_card(card: str, where: object) -> tuple[dict[str, Any], str]:
    """A card's YAML header, which may be empty, and its text. A `lilymix` entry in the header is whole."""
    match = REGEX_YAML_BLOCK.search(card)
    if match is None:
        return {}, card
    try:
        header = yaml.safe_load(match[2])
    except (yaml.YAMLError, ValueError) as error:
        raise LilymixError(f"The card of {where} has a header that is not valid YAML: {first_line(error)}") from error
    if not isinstance(header, dict):
        return {}, card
    ours = header.get("lilymix")
    if "lilymix" in header and not (isinstance(ours, dict) and ours.keys() >= {"format_version", "kind", "source"}):
        raise LilymixError(f"The card of {where} has lost part of its `lilymix` entry. Restore it, or make it again.")
    return header, card[match.end() :]


def read_card_header(folder: Path) -> dict[str, Any]:
    """The YAML at the top of a folder's card; empty if there is no card or no header."""
    return split_card(read_text(folder / CARD), folder)[0] if (folder / CARD).is_file() else {}


def model_kind(model: Any) -> str:
    """The `model_type` of one of lilymix's models, and `OTHER_MODEL` for any other."""
    config: Any = getattr(model, "config", None)
    return config.model_type if hasattr(config, "format_version") else OTHER_MODEL


def render_model_card(
    model: Any, source: str, run: RunRecord | None = None, header: Mapping[str, Any] | None = None
) -> str:
    """The card of a model that has been saved. Its template also sees `config` and `architecture`."""
    config = getattr(model, "config", None)
    library = "transformers" if hasattr(config, "model_type") else "pytorch"
    entries = {"library_name": library, **(header or {})}
    context = {"config": config, "architecture": type(model).__name__, "library": library}
    return render_card(model_kind(model), source, run, entries, **context)


def retarget_card(card: str, old_source: str, new_source: str) -> str:
    """The card with its snippets loading `new_source`, for a folder that is pushed under another name."""
    return re.sub(
        r"(?ms)^```python\n.*?^```",
        lambda code: code[0].replace(f"({literal(old_source)}", f"({literal(new_source)}"),
        card,
    )


def literal(value: Any) -> Markup:
    """A Python string literal that cannot close the code block around it."""
    return Markup(json.dumps(str(value), ensure_ascii=False).replace("`", r"\x60"))


def _as_text(value: Any) -> str:
    if isinstance(value, Markup):
        return value
    text = " ".join(_describe(value).split())
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _MARKDOWN.sub(lambda match: "\\" + match[0], text)


def _describe(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1e4 else f"{value:.0f}"
    if isinstance(value, Mapping):
        return "; ".join(f"{key}: {_describe(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_describe, value))
    return str(value)


def _without_local_paths(value: Any) -> Any:
    if isinstance(value, dict):
        return {_without_local_paths(key): _without_local_paths(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_local_paths(item) for item in value]
    if isinstance(value, str):
        named = re.match(r"[^/\\=]+=", value) and not os.path.exists(value)  # noqa: PTH110
        name, equals, path = value.partition("=") if named else ("", "", value)
        # A relative path looks like a Hub id. As on reading, one that exists is a path.
        relative = len(PurePath(path).parts) > 1 and os.path.exists(path)  # noqa: PTH110 (Path's raises on long text)
        if relative or PurePath(path).is_absolute() or path.startswith(("~/", "../")):
            return name + equals + PurePath(path).name
    return value
