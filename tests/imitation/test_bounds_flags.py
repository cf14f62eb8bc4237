from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lilymix.errors import LilymixError
from lilymix.imitation.learning_config import read_bounds

WORDS = st.sampled_from(["a", "b", "=", " ", "%", "0", "5", ".", "-", "e", "nan", "inf", "0.1", "90%"])
ENTRIES = st.lists(st.lists(WORDS, max_size=4).map("".join), max_size=2)


@given(ENTRIES, ENTRIES)
def test_any_floors_and_caps_can_be_met_or_are_refused(floor, cap):
    try:
        floors, caps = read_bounds(SimpleNamespace(floor=floor, cap=cap), ["a", "b"], np.array([0.5, 0.5]))
    except LilymixError as error:
        assert "floor" in str(error) or "cap" in str(error)
    else:
        assert ((floors >= 0) & (floors <= caps) & (caps <= 1)).all() and floors.sum() <= 1 <= caps.sum()
