"""Robot datasets in any supported format to one folder with a config per domain."""

from functools import partial

from lilymix.lazy_imports import submodule

__getattr__ = partial(submodule, __name__)
