"""Re-Mix on robot data: mixture weights, subsets, exports and the final policy."""

from functools import partial

from lilymix.lazy_imports import submodule

__getattr__ = partial(submodule, __name__)
