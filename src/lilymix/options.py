"""Fields of the settings dataclasses, from which the command line makes its flags."""

from dataclasses import field
from typing import Any


def per_source(text: str) -> Any:
    """A flag that may be repeated, once for each source."""
    return option(None, text, action="extend")


def option(default: Any, text: str, **metadata: Any) -> Any:
    """A field with its help text. `metadata` goes to argparse, as `choices` does."""
    return field(default=default, metadata={"help": text, **metadata})
