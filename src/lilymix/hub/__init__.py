"""Writing output folders safely, their cards, and moving them to and from the Hub."""

from functools import partial

from lilymix.lazy_imports import submodule

__getattr__ = partial(submodule, __name__)
