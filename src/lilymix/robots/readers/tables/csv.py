"""Deciding what each column of a CSV file holds, which the file itself does not say."""

import re
import warnings
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from lilymix.robots.keys import may_be_measured

_HEADER_BYTES = 2**16
_LABEL = r"\d{1,9}(\.\d{1,3})?"
_COUNTED = re.compile(r"time|step|frame|reward|^t$", re.IGNORECASE)
# How pandas writes a list, a tuple, an array or a tensor into a cell.
_VECTOR = re.compile(r"(?:array\(|tensor\()?[\[(](.*?)[\])](?:, dtype=[\w.]+)?\)?", re.DOTALL)
_SCALAR = r"(?:np\.\w+|tensor)\(([^()\[,]*)(?:, [^()]*)?\)"


def read_csv(path: Path) -> pa.Table:
    """Raises `ValueError`, or pandas' `ParserWarning`, for a file that is no table."""
    with path.open("rb") as file:
        start = file.read(_HEADER_BYTES).lstrip().partition(b"\n")[0]
    separator = max(",;\t", key=lambda mark: start.count(mark.encode()))
    sheet = _read(path, sep=separator)
    sheet = sheet.drop(columns=[name for name in sheet if name.startswith("Unnamed: ") and sheet[name].isna().all()])
    numeric = sheet.select_dtypes("number").columns
    labels = [name for name in numeric if not may_be_measured(name) and not _COUNTED.search(name)]
    spellings = _read(path, sep=separator, usecols=labels, dtype=str) if labels else sheet[[]]
    columns = {}
    for name in sheet:
        if name in spellings and _merges_labels(spellings[name], sheet[name]):
            columns[name] = pa.array(spellings[name].str.strip().reindex(sheet.index))
        else:
            columns[name] = _column(sheet[name])
    return pa.table(list(columns.values()), [name.strip() for name in columns])


def _read(path: Path, **options: Any) -> pd.DataFrame:
    with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):  # more cells than headings
        # By pandas' own list, a task called None or an operator called NA would be missing.
        options |= {"keep_default_na": False, "na_values": ["", "nan", "NaN", "-nan"]}
        return pd.read_csv(path, skipinitialspace=True, index_col=False, low_memory=False, **options).dropna(how="all")


def _merges_labels(texts: pd.Series, numbers: pd.Series) -> bool:
    """Whether labels such as 1.1 and 1.10, or 01 and 1, became one number. 1 and 1.0 are one."""
    distinct = pd.Series(texts.dropna().unique(), dtype="string").str.strip()
    plain = distinct.str.replace(r"\.0*$", "", regex=True)
    return bool(distinct.str.fullmatch(_LABEL).all() and plain.nunique() > numbers.nunique())


def _column(column: pd.Series) -> pa.Array:
    if pd.api.types.is_numeric_dtype(column):
        return pa.array(column)
    text, measured = column.astype("string").str.strip(), may_be_measured(str(column.name))
    if measured or text.str.startswith(("[", "(")).any():
        text = text.str.replace(_SCALAR, r"\1", regex=True)
    cells = text.dropna()
    if cells.str.lower().isin(["true", "false"]).all():
        return pa.array(text.str.lower() == "true")
    if cells.str.startswith(("[", "(", "array(", "tensor(")).sum() * 2 > len(cells):
        try:
            return pa.array([None if pd.isna(cell) else _vector(cell) for cell in text], pa.list_(pa.float64()))
        except ValueError as error:
            if measured and re.search(r"[\[(]\s*[-\d]", cells.iloc[0]):
                raise ValueError(f"the column {column.name!r} {error}.") from None
    # As text, a column with one spoilt cell would drop out of the action unseen. As NaN, the cell is reported.
    numbers = pd.to_numeric(text, errors="coerce")
    if measured and not _COUNTED.search(str(column.name)):
        # 1,200 is two different numbers in two countries.
        unclear = text[numbers.isna() & text.str.fullmatch("[-+\u2212(]?[0-9][0-9.,' \xa0]*[-)]?", na=False)]
        if len(unclear):
            raise ValueError(f"the column {column.name!r} holds {unclear.iloc[0]!r}. Write numbers as in -1200.5.")
    return pa.array(numbers if measured and numbers.count() * 2 > len(cells) else text)


def _vector(cell: str) -> list[float]:
    match = _VECTOR.fullmatch(cell)
    try:
        return [float(item) for item in (match[1] if match else cell).replace(",", " ").split()]
    except ValueError:
        raise ValueError(f"holds {cell[:60]!r}, which is not a whole, flat list of numbers") from None
