"""House-tour videos to labelled frames, rooms, trajectories and instructions."""

from functools import partial

from lilymix.lazy_imports import submodule

__getattr__ = partial(submodule, __name__)
