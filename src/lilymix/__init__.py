"""Make and mix training data for embodied agents.

Each command's function and settings, the datasets, the trainers and the models come from here. `__init__.pyi` lists
them, and each is imported when it is first used. Importing this also registers the models with the Auto classes.
"""

import ast
import importlib
import importlib.metadata
from pathlib import Path
from typing import Any

from lilymix.lazy_imports import register_models, submodule

_LISTED = ast.parse(Path(__file__).with_suffix(".pyi").read_bytes()).body
_MODULES = {name.name: line.module for line in _LISTED if isinstance(line, ast.ImportFrom) for name in line.names}
__all__ = sorted(_MODULES)
__version__ = importlib.metadata.version("lilymix")


def __getattr__(name: str) -> Any:
    return getattr(importlib.import_module(_MODULES[name]), name) if name in _MODULES else submodule(__name__, name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


register_models()
