"""Pre-training Lily, and fine-tuning and scoring it on R2R and REVERIE."""

from functools import partial

from lilymix.lazy_imports import submodule

__getattr__ = partial(submodule, __name__)
