"""Columns of pandas and polars frames, read by position and given plain types."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_hashable

from nonnest._typing import Booleans
from nonnest.errors import InputError, suggestion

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

    def __getitem__(self, name: str) -> pd.Series:
        if not self.names[name]:
            raise no_such_column(name, self.names)
        if self.names[name] > 1:
            raise InputError(f"The data have several columns named {name!r}: rename one.")
        column = self._data[name]
        if not isinstance(column, pd.Series):
            column = _from_polars(column)
        if column.dtype == object and not all(map(is_hashable, column.iloc[:100])):
            raise InputError(f"Column {name!r} holds lists or arrays: give it one value a row.")
        return column.reset_index(drop=True)

    def vector(self, values: Any, label: str) -> pd.Series:
        """One value a row, from a column's name or from a vector."""
        if isinstance(values, str):
            return self[values]
        if isinstance(values, pd.Series) and self._shares_labels(values.index):
            values = values.loc[self.index]
        if np.ndim(values) != 1 or len(values) != len(self):
            raise InputError(
                f"{label} must be a column's name, or {len(self):,} values, one for each row of "
                f"the data; its shape is {np.shape(values)}."
            )
        return pd.Series(values.array if isinstance(values, pd.Series) else np.array(values))

    def _shares_labels(self, index: pd.Index) -> bool:
        """Whether `index` holds our rows' labels, in another order or among others."""
        return not index.equals(self.index) and index.is_unique and self.index.isin(index).all()


def to_pandas(data: Any) -> pd.DataFrame:
    """Any frame that a formula can read, as a pandas frame."""
    if isinstance(data, pd.DataFrame):
        return data
    table = Frame(data)
    return pd.DataFrame({name: table[name] for name in table.names}).set_axis(table.index)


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


def is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "biuf" or (column.dtype == object and _object_kind(column) != "O")


def as_floats(column: pd.Series) -> np.ndarray:
    """A numeric or boolean column, with NaN where it is missing."""
    if isinstance(column.dtype, np.dtype) and column.dtype != object:
        return np.asarray(column, dtype=np.float64)
    return column.to_numpy(dtype=np.float64, na_value=np.nan)


def with_plain_type(column: pd.Series) -> pd.Series:
    """A complete column as NumPy numbers, booleans or dates, or as the categories in it."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.remove_unused_categories()
    kind = _object_kind(column) if column.dtype == object else column.dtype.kind
    if kind in "biuf":
        return column.astype({"b": np.bool_, "f": np.float64}.get(kind, np.int64))
    return column if kind in "cmM" else column.astype("category")


def check_text(name: str, column: pd.Series, labels: pd.Index) -> None:
    """Refuse a column of text that looks like damaged numbers."""
    codes, distinct = pd.factorize(column)
    levels = pd.Index(distinct, dtype=object)
    numeral = np.array([_NUMERAL.fullmatch(str(level)[:60]) is not None for level in levels])
    if numeral.mean() < 0.5 and numeral[codes[codes >= 0]].mean() < 0.5:
        return
    strays = levels[pd.isna(pd.to_numeric(levels, errors="coerce"))]
    if len(strays):
        rows = rows_named(column.isin(strays).to_numpy(), labels)
        raise InputError(
            f"Column {name!r} holds numbers, but also {listing(strays, 4)} ({rows}). Correct "
            f"those or mark them as missing; or write C({name}) if the column is a category."
        )
    if not all(str(level).isdigit() for level in levels):
        raise InputError(
            f"Column {name!r} holds numbers stored as text, such as {listing(levels[:1])}. "
            f"Convert them to numbers; or write C({name}) if the column is a category."
        )


def _object_kind(column: pd.Series) -> str:
    held = infer_dtype(column, skipna=True)
    return {"boolean": "b", "integer": "i"}.get(held, "f" if held in _REAL else "O")


def _from_polars(column: Any) -> pd.Series:
    # Polars' own to_pandas needs pyarrow, which few of its users have.
    if type(column.dtype).__name__ == "Enum":
        order = column.dtype.categories.to_list()
        return pd.Series(pd.Categorical(column.to_numpy(), categories=order, ordered=True))
    return pd.Series(column.to_numpy())
