"""Import things when they are first needed, so that a program which uses no model never waits for torch."""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def submodule(package: str, name: str) -> ModuleType:
    """For a package's `__getattr__`, so that `lilymix.hub.push.push_folder` works after `import lilymix`."""
    if name.startswith("_") or importlib.util.find_spec(f"{package}.{name}") is None:
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    return importlib.import_module(f"{package}.{name}")


def register_models() -> None:
    """Make the Auto classes know lilymix's models: now if transformers is loaded, and otherwise as soon as it is."""
    if "transformers" in sys.modules:
        importlib.import_module("lilymix.models")
    else:
        sys.meta_path.insert(0, _AfterTransformers())


class _AfterTransformers:
    """An import hook that leaves the finding and loading to the others, and then removes itself."""

    def find_spec(self, name: str, path: Any, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "transformers":
            return None
        others = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, others))
        load = spec.loader.exec_module

        def load_and_register(module: ModuleType) -> None:
            del spec.loader.exec_module
            load(module)
            sys.meta_path.remove(self)
            register_models()

        spec.loader.exec_module = load_and_register
        return spec
