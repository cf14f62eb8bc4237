"""Group DRO over domains of any kind of data, and the weights that it learns."""

from functools import partial

from lilymix.lazy_imports import submodule

__getattr__ = partial(submodule, __name__)
