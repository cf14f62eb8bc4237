"""Turn users' text into names that are safe as folders, config names and columns."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from lilymix.errors import LilymixError
from lilymix.fingerprints import digest
from lilymix.robots.keys import key_parts

MAX_NAME_BYTES = 96
_RESERVED_ON_WINDOWS = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def safe_name(text: str) -> str:
    """Keep letters and digits of any script, `_`, `-` and inner dots. A safe name is returned unchanged."""
    name = re.sub(r"[^\w.-]+|\.{2,}", "_", unicodedata.normalize("NFC", text))
    name = name.encode()[:MAX_NAME_BYTES].decode(errors="ignore").strip("._-")
    if _RESERVED_ON_WINDOWS.fullmatch(name):
        return safe_name(f"x_{name}")
    return name or "unnamed"


def check_name(name: str) -> str:
    """Refuse, instead of quietly changing, a name that the user chose."""
    if safe_name(name) != name:
        raise LilymixError(
            f"{name!r} cannot name a domain. Use letters, digits, '_', '-' and '.', starting and ending with a letter "
            f"or a digit, in at most {MAX_NAME_BYTES} bytes; for example {safe_name(name)!r}."
        )
    return name


def unique_names(texts: Iterable[str]) -> dict[str, str]:
    """A safe name for each distinct text. Names that would clash, even by case alone, get a hash of their text."""
    names = {text: safe_name(text) for text in texts}
    clashes: dict[str, list[str]] = {}
    for text, name in names.items():
        clashes.setdefault(name.casefold(), []).append(text)
    for group in clashes.values():
        if len(group) > 1:
            for text in group:
                stem = names[text].encode()[: MAX_NAME_BYTES - 9].decode(errors="ignore")
                names[text] = f"{stem}-{digest(text)[:8]}"
    return names


def camera_columns(keys: Sequence[str]) -> dict[str, str]:
    """The stored column of each camera: `observation.images.top` becomes `image_top`."""
    columns: dict[str, str] = {}
    for key in keys:
        parts = key_parts(key)
        while len(parts) > 1 and parts[0] in ("observation", "observations", "obs", "images", "image", "video"):
            parts.pop(0)
        column = safe_name("_".join(parts))
        column = column if "image" in column else f"image_{column}"
        while column in columns.values():
            column += "_2"
        columns[key] = column
    return columns
