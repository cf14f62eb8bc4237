import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from lilymix.errors import LilymixError
from lilymix.robots.readers.tables.csv import read_csv
from lilymix.robots.readers.tables.text import TextFile

SHAPES = st.tuples(st.integers(1, 3), st.integers(1, 30))
CELLS = st.sampled_from(
    ["", " ", "1", "01", "1.0", "-0", "1e999", "nan", "true", "x", '"[1, 2]"', "[3]", "[", '"', "()"]
)


@given(arrays(np.float32, SHAPES, elements=st.floats(-1e3, 1e3, width=32)), st.sampled_from([list, tuple, np.array]))
def test_vectors_come_back_as_pandas_wrote_them(tmp_path_factory, values, form):
    file = tmp_path_factory.getbasetemp() / "vectors.csv"
    pd.DataFrame({"state": [form(row) for row in values]}).to_csv(file, index=False)
    np.testing.assert_allclose(read_csv(file)["state"].to_pylist(), values, rtol=1e-6, atol=1e-7)


@given(st.lists(st.from_regex(r"0?[1-3](\.[1-3]0?)?", fullmatch=True), min_size=1, max_size=6))
def test_distinct_labels_stay_distinct(tmp_path_factory, labels):
    (file := tmp_path_factory.getbasetemp() / "labels.csv").write_text("\n".join(["operator", *labels]))
    read = read_csv(file)["operator"].to_pylist()
    assert len(set(read)) == len(set(labels)) == len(set(zip(read, labels, strict=True)))


@given(st.lists(st.lists(CELLS, min_size=1, max_size=4).map(",".join), max_size=4))
def test_any_cells_give_a_table_or_are_refused_by_name(tmp_path_factory, rows):
    file = tmp_path_factory.mktemp("cells") / "any.csv"
    file.write_text("\n".join(["episode, action,note", *rows]))
    try:
        table = TextFile(file)
    except LilymixError as error:
        assert "any.csv" in str(error)
    else:
        assert table.columns == ["episode", "action", "note"] and len(table) <= len(rows)
