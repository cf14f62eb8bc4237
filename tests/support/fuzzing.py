"""Strategies for spoiling a valid file."""

import copy

from hypothesis import strategies as st

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=5,
)


@st.composite
def spoilt(draw, valid):
    """`valid`, made of lists and dicts, with one value at any depth replaced or deleted."""
    holder, key = [copy.deepcopy(valid)], 0
    root = holder
    while isinstance(value := holder[key], list | dict) and value and draw(st.integers(0, 5)):
        holder, key = value, draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    if holder is not root and draw(st.integers(0, 3)) == 0:
        del holder[key]
    else:
        holder[key] = draw(JSON)
    return root[0]
