"""The value of one factor of a formula, such as `x`, `log(x)` or `C(g)`, and its columns."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from formulaic.parser.types import Factor
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts
from formulaic.utils.cast import as_columns
from formulaic.utils.layered_mapping import LayeredMapping
from formulaic.utils.stateful_transforms import stateful_eval
from numpy.typing import ArrayLike

from nonnest._typing import Integers
from nonnest.data import syntax
from nonnest.data.columns import (
    Columns,
    as_column,
    as_floats,
    codes_among,
    distinct,
    is_numeric,
    listing,
)
from nonnest.errors import InputError

# What transforms such as scale() have learnt, by the text of their call.
Learnt: TypeAlias = dict[str, dict[str, object]]
# Where each row's value goes among a factor's or a term's columns, and that value.
Cells: TypeAlias = tuple[int | Integers, float | np.ndarray]


class Category(NamedTuple):
    """What C() returns. It takes the arguments of formulaic's, which only warns of a new level."""

    data: object
    contrasts: Contrasts | type[Contrasts] | ArrayLike | None = None
    levels: Sequence[Hashable] | None = None
    spans_intercept: bool = True


def evaluate(
    factor: Factor, columns: Columns, context: Mapping[str, object], learnt: Learnt
) -> object:
    """A factor's value in the rows of `columns`. Its transforms keep their state in `learnt`."""
    if not syntax.is_code(factor):
        column = columns[factor.expr]
        return as_floats(column) if is_numeric(column) else column
    names, operands = syntax.names_in(factor), {}
    for name in columns.keys() & names.values:
        column = columns[name]
        # Products of integers overflow, and booleans do not add.
        if is_numeric(column) and name not in names.verbatim:
            column = as_floats(column)
        operands[name] = pd.Series(column, copy=False)
    scope = LayeredMapping(LayeredMapping(operands, name="data"), context)
    with np.errstate(all="ignore"), _quoting(factor.expr):
        return stateful_eval(factor.expr, scope, None, learnt, None)


@contextmanager
def _quoting(code: str) -> Iterator[None]:
    """Turn whatever the user's code or its arguments raise into an error that quotes it."""
    try:
        yield
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"Cannot evaluate {code!r}: {reason}") from error


class NumberCoding:
    """A numeric factor: one column, or several, as a spline has."""

    is_dummies = False

    def __init__(self, code: str, value: object) -> None:
        self.code = code
        metadata = getattr(value, "__formulaic_metadata__", None)
        self.spans_intercept = bool(metadata and metadata.spans_intercept)
        if metadata and metadata.kind is Factor.Kind.CATEGORICAL:
            raise InputError(f"{code} gives a category: write it as C({code}), with any contrasts.")
        self._names = list(self._columns(value))

    def names(self, reduced: bool) -> list[str]:
        return self._names[reduced:]

    def read(self, value: object, strict: bool = True) -> list[np.ndarray]:
        """Its columns, from what `evaluate` gave."""
        return [np.asarray(column, float) for column in self._columns(value).values()]

    def cells(self, columns: list[np.ndarray], reduced: bool) -> list[Cells]:
        return list(enumerate(columns[reduced:]))

    def _columns(self, value: object) -> dict[str, np.ndarray]:
        split = value if type(value) is np.ndarray and value.ndim == 1 else as_columns(value)
        columns = {self.code: as_column(split)} if not isinstance(split, dict) else {
            f"{self.code}[{field}]": as_column(column) for field, column in split.items()
        }  # fmt: skip
        for name, column in columns.items():
            if column.dtype.kind not in "biuf":
                raise InputError(
                    f"{name!r} has the type {column.dtype}: convert it to real numbers, "
                    "or write it inside C() if it is a category."
                )
        return columns


class LevelCoding:
    """A category: its levels in the fitted rows, and the contrasts that give them columns."""

    def __init__(self, code: str, value: object) -> None:
        data, contrasts, levels, self.spans_intercept = _as_category(value)
        self.code = code
        with _quoting(code):
            self.levels = distinct(as_column(data)) if levels is None else list(levels)
            if len({*self.levels}) < len(self.levels):
                raise ValueError("a level is listed twice.")
            contrasts = TreatmentContrasts if contrasts is None else contrasts
            contrasts = contrasts() if isinstance(contrasts, type) else contrasts
            is_ready = isinstance(contrasts, Contrasts)
            self._contrasts: Contrasts = contrasts if is_ready else CustomContrasts(contrasts)
        self.is_dummies = isinstance(contrasts, TreatmentContrasts)
        if len(self.levels) == 1:
            raise InputError(
                f"The category {code!r} has a single level in the rows that use it: "
                "remove it from the formula."
            )

    def names(self, reduced: bool) -> list[str]:
        pattern = self._contrasts.get_factor_format(self.levels, reduced)
        return [pattern.format(name=self.code, field=field) for field in self._fields(reduced)]

    def read(self, value: object, strict: bool = True) -> list[np.ndarray]:
        """Each row's position among the levels, or NaN. If `strict`, a new level is an error."""
        data = as_column(_as_category(value).data)
        codes = codes_among(data, self.levels)
        is_partial = codes.min(initial=0) < 0
        if strict and is_partial and (unknown := distinct(data[codes < 0])):
            raise InputError(
                f"{self.code!r} holds {listing(unknown)}, which is not among its known levels: "
                f"{listing(self.levels)}."
            )
        return [np.where(codes < 0, np.nan, codes) if is_partial else codes]

    def cells(self, columns: list[np.ndarray], reduced: bool) -> list[Cells]:
        codes = np.asarray(columns[0], np.intp)
        if not self.is_dummies:
            with _quoting(self.code):
                table = np.asarray(self._contrasts.get_coding_matrix(self.levels, reduced), float)
            return [(place, column[codes]) for place, column in enumerate(table.T)]
        # A row of dummies has one cell to fill, however many levels there are.
        place_of = {level: place for place, level in enumerate(self._fields(reduced))}
        places = np.array([place_of.get(level, -1) for level in self.levels])
        return [(np.maximum(places, 0).take(codes), (places >= 0).take(codes))]

    def _fields(self, reduced: bool) -> Sequence[Hashable]:
        with _quoting(self.code):
            return self._contrasts.get_coding_column_names(self.levels, reduced)


Coding: TypeAlias = NumberCoding | LevelCoding


def learn_coding(code: str, value: object) -> Coding:
    is_text = getattr(getattr(value, "dtype", None), "kind", "f") in "OUT"
    return (LevelCoding if is_text or isinstance(value, Category) else NumberCoding)(code, value)


def _as_category(value: object) -> Category:
    return value if isinstance(value, Category) else Category(value)
