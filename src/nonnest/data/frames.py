"""Columns of pandas and polars frames, read by position and given plain types."""

import re
import threading
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api.extensions import ExtensionArray
from pandas.api.types import infer_dtype, is_hashable

from nonnest._typing import Booleans, Floats, Integers
from nonnest.errors import InputError, suggestion

Column: TypeAlias = np.ndarray | ExtensionArray
Columns: TypeAlias = Mapping[str, Column]

# Most pandas calls save and restore the process's warning filters. Two threads that do so at once
# leave a temporary filter in place for good, so whatever threads may run holds this around pandas.
PANDAS_LOCK = threading.RLock()
# From pandas 3, a shallow copy of a frame is safe from later writes to the original.
_COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
# Digits with the marks that people put around them: -1.5, 1,200, 12%, $3, <5, (4), 1e-3.
_NUMERAL = re.compile(r"[\W]{0,4}\d[\d.,'\s]*([eE][-+]?\d+)?[\W]{0,4}")
_REAL = ("integer", "floating", "mixed-integer-float", "decimal", "empty")


class Frame:
    """The user's data, whatever library holds them. Columns are converted only when read."""

    def __init__(self, data: Any) -> None:
        if isinstance(data, pd.DataFrame):
            data = data.copy(deep=False)
        elif hasattr(data, "get_column"):
            data = data.clone()
        elif isinstance(data, Mapping) or getattr(getattr(data, "dtype", None), "names", None):
            try:
                data = pd.DataFrame(data)
            except ValueError as error:
                raise InputError(f"data must hold columns of one length. {error}.") from error
        else:
            raise InputError(
                "data must be a pandas or polars DataFrame, or a dict of columns, "
                f"not {type(data).__name__}."
            )
        self._data = data
        self.names = Counter(list(data.columns))
        self.index: pd.Index = getattr(data, "index", pd.RangeIndex(len(data)))

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, name: str) -> Column:
        if not self.names[name]:
            raise no_such_column(name, self.names)
        if self.names[name] > 1:
            raise InputError(f"The data have several columns named {name!r}: rename one.")
        column = self._data[name]
        column = as_column(column if isinstance(column, pd.Series) else _from_polars(column))
        if column.dtype == object and not all(map(is_hashable, column[:100])):
            raise InputError(f"Column {name!r} holds lists or arrays: give it one value a row.")
        return column

    def vector(self, values: str | ArrayLike, label: str) -> pd.Series:
        """One value a row, from a column's name or from a vector."""
        if isinstance(values, str):
            return pd.Series(self[values], copy=False)
        if isinstance(values, pd.Series) and self._shares_labels(values.index):
            values = values.loc[self.index]
        if np.shape(values) != (len(self),):
            raise InputError(
                f"{label} must be a column's name, or {len(self):,} values, one for each row of "
                f"the data; its shape is {np.shape(values)}."
            )
        return pd.Series(values.array if isinstance(values, pd.Series) else np.array(values))

    def _shares_labels(self, index: pd.Index) -> bool:
        """Whether `index` holds our rows' labels, in another order or among others."""
        return not index.equals(self.index) and index.is_unique and self.index.isin(index).all()


def to_pandas(data: object) -> pd.DataFrame:
    """Any frame that a formula can read, as a pandas frame."""
    if isinstance(data, pd.DataFrame):
        return data
    table = Frame(data)
    return pd.DataFrame({name: table[name] for name in table.names}).set_axis(table.index)


def as_column(values: object) -> Column:
    """The bare array of a series or a list."""
    values = getattr(values, "__wrapped__", values)  # Formulaic's transforms return proxies.
    if isinstance(values, pd.Series):
        return values.values if isinstance(values.dtype, np.dtype) else values.array
    return values if isinstance(values, Column) else np.asarray(values)


def no_such_column(name: str, known: Iterable[object]) -> InputError:
    names = [str(column) for column in known]
    dotted = [column for column in names if column.startswith(f"{name}.")]
    hint = f" Inside a function, write `{dotted[0]}` in backticks." if dotted else ""
    return InputError(
        f"The data have no column {name!r}."
        + (hint or suggestion(name, names) or f" They have {listing(names)}.")
    )


def listing(values: Iterable[object], most: int = 8) -> str:
    """The first few values, as a message shows them."""
    shown = [repr(v.item() if isinstance(v, np.generic) else v)[:60] for v in values]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more if shown else "none"


def rows_named(flagged: Booleans, labels: pd.Index) -> str:
    """The first flagged row by its label, and how many others there are."""
    others = int(flagged.sum()) - 1
    first = f"row {labels[int(flagged.argmax())]}"
    return f"{first} and {others:,} more" if others else first


def not_finite(name: str, rows: Booleans, labels: pd.Index) -> InputError:
    return InputError(
        f"{name!r} is infinite or undefined in {rows_named(rows, labels)}. "
        "Correct or leave out those rows, or choose a transform that is defined for them."
    )


def is_numeric(column: Column) -> bool:
    return _kind(column) in "biuf"


def as_floats(column: Column) -> Floats:
    """A numeric or boolean column, with NaN where it is missing."""
    if isinstance(column, ExtensionArray):
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    filled = np.where(pd.isna(column), np.nan, column) if column.dtype == object else column
    return np.asarray(filled, np.float64)


def with_plain_type(column: Column) -> Column:
    """A complete column as NumPy numbers, booleans or dates, or as the categories in it."""
    kind = _kind(column)
    if kind in "biuf":
        dtype = {"b": np.bool_, "f": np.float64}.get(kind, np.int64)
        return np.array(column, dtype, copy=None if _COPIES_ON_WRITE else True)
    return column if kind in "cmM" else pd.Categorical(column).remove_unused_categories()


def distinct(column: Column) -> list[Hashable]:
    """The values in a column, in order. Whole numbers are integers even if a gap made floats."""
    values = pd.Categorical(column).remove_unused_categories().categories.tolist()
    is_whole = all(isinstance(v, float) and v.is_integer() and abs(v) < 2**53 for v in values)
    return list(map(int, values)) if is_whole else values


def codes_among(column: Column, levels: Sequence[Hashable]) -> Integers:
    """Each row's position in `levels`, or -1."""
    if isinstance(column, pd.Categorical):
        rows, seen = column.codes, column.categories
    else:
        rows, seen = pd.factorize(column)
    code_of = {level: code for code, level in enumerate(levels)}
    return np.array([*(code_of.get(value, -1) for value in pd.Index(seen).tolist()), -1])[rows]


def check_text(name: str, column: Column | pd.Series, labels: pd.Index) -> None:
    """Refuse a column of text that looks like damaged numbers."""
    codes, seen = pd.factorize(column)
    levels = pd.Index(seen, dtype=object)
    numeral = np.array([_NUMERAL.fullmatch(str(level)[:60]) is not None for level in levels])
    if numeral.mean() < 0.5 and numeral[codes[codes >= 0]].mean() < 0.5:
        return
    strays = levels[pd.isna(pd.to_numeric(levels, errors="coerce"))]
    if len(strays):
        rows = rows_named(pd.Index(column).isin(strays), labels)
        raise InputError(
            f"Column {name!r} holds numbers, but also {listing(strays, 4)} ({rows}). Correct "
            f"those or mark them as missing; or write C({name}) if the column is a category."
        )
    if not all(str(level).isdigit() for level in levels):
        raise InputError(
            f"Column {name!r} holds numbers stored as text, such as {listing(levels[:1])}. "
            f"Convert them to numbers; or write C({name}) if the column is a category."
        )


def _kind(column: Column) -> str:
    """NumPy's letter for what a column holds, even if it holds Python objects."""
    if column.dtype != object:
        return column.dtype.kind
    held = infer_dtype(column, skipna=True)
    return {"boolean": "b", "integer": "i"}.get(held, "f" if held in _REAL else "O")


def _from_polars(column: Any) -> pd.Series:
    # Polars' own to_pandas needs pyarrow, which few of its users have.
    if type(column.dtype).__name__ == "Enum":
        order = column.dtype.categories.to_list()
        return pd.Series(pd.Categorical(column.to_numpy(), categories=order, ordered=True))
    return pd.Series(column.to_numpy())
