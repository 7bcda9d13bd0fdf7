"""The complete rows of a data frame, as a model's outcome and matrices."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from formulaic.parser.types import Factor
from numpy.typing import ArrayLike

from nonnest._typing import Booleans, Floats, Integers
from nonnest.data import frames, response, syntax
from nonnest.data.arrays import as_weights
from nonnest.data.equation_matrix import EquationMatrix
from nonnest.data.factors import evaluate
from nonnest.data.formula import split
from nonnest.data.frames import Column, Columns, Frame, listing, not_finite, rows_named
from nonnest.data.namespace import Namespace
from nonnest.errors import InputError
from nonnest.families.outcomes import Outcomes


class FormulaRows:
    """What a formula made of the complete rows of `data`, and how to treat new rows alike.

    `outcomes=None` reads a numeric response. `extra` holds further right-hand sides, such as
    scale equations. `order` lists the outcome's labels, first to last, and `coding` numbers
    that are accepted for the outcomes besides those from 0 and from 1.

    `positions` and `labels` locate the kept rows in the user's frame. `variables` are the columns
    that the right-hand sides use.
    """

    def __init__(
        self,
        formula: str,
        data: object,
        outcomes: Outcomes | None,
        *,
        extra: Sequence[str] = (),
        weights: str | ArrayLike | None = None,
        order: response.Order | None = None,
        coding: Sequence[int] = (),
    ) -> None:
        self.formula = formula
        self.response, right = split(formula)
        self._table = table = Frame(data)
        self._left = syntax.left_factors(self.response)
        factors = [factor for part in (*right, *extra) for factor in syntax.factors_in(part)]
        self._context = Namespace(self._left + factors, table)
        self._equations = [EquationMatrix(part, self._context) for part in (*right, *extra)]
        self.variables = syntax.columns_in(factors, table.names)
        self._categories = {name for f in factors for name in syntax.names_in(f).categories}

        y, missing = self._read_response(outcomes, order, coding)
        raw = {name: table[name] for name in self.variables}
        gaps = {name: pd.isna(column) for name, column in raw.items()}
        gaps[self.response] = missing | gaps.get(self.response, False)
        if weights is not None:
            weights, gaps["weights="] = _read_weights(weights, table)
        self._keep = _complete_rows(gaps, len(table))
        if weights is not None and (weights == 0).any():
            gaps["weights="] |= self._has_uncounted_level(raw, weights)
            self._keep = _complete_rows(gaps, len(table))
        self.labels = table.index[self._keep]
        self.n_dropped = len(table) - len(self.labels)
        self.y = y[self._keep]
        self.weights = as_weights(None if weights is None else weights[self._keep], len(self.y))

        self._columns = {name: self._learn_column(name, raw[name], factors) for name in raw}
        self.parts = [e.learn(self._columns, self.labels, self.weights) for e in self._equations]

    @property
    def positions(self) -> Integers:
        return np.arange(len(self._table))[self._keep]

    @property
    def uses(self) -> list[list[frozenset[str]] | None]:
        """For each column of each part, the variables from which it is computed."""
        return [equation.uses or None for equation in self._equations]

    @cached_property
    def levels(self) -> dict[str, list[Hashable]]:
        """The values, in order, of each variable that enters as a category."""
        return {
            name: frames.distinct(column)
            for name, column in self._columns.items()
            if column.dtype.kind in "bO" or name in self._categories
        }

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The kept rows of the columns that the formula uses."""
        names = syntax.columns_in(self._left, self._table.names)
        left = {name: self._table[name][self._keep] for name in names}
        return pd.DataFrame(left | self._columns, index=self.labels, copy=False)

    def parts_for(self, new: object) -> list[Floats | None]:
        """The matrices of new rows, under the levels and transforms of the fitted rows."""
        with frames.PANDAS_LOCK:
            table = Frame(new)
            if self._factor_using_other_rows:
                raise InputError(
                    f"A row's value of {self._factor_using_other_rows!r} depends on the other "
                    "rows, so it cannot be computed for new ones. Use center() or scale(), which "
                    "remember the fitted rows, or compute the column beforehand."
                )
            columns = {name: self._conform(name, table) for name in self.variables}
            return [equation.build(columns, table.index) for equation in self._equations]

    def column(self, values: str | ArrayLike, label: str = "The vector") -> np.ndarray:
        """The kept rows of a named column, or of a vector with a value for each row."""
        if self.n_dropped and np.shape(values) == (len(self.labels),):
            return Frame(pd.DataFrame(index=self.labels)).vector(values, label).to_numpy()
        return self._table.vector(values, label).iloc[self._keep].to_numpy()

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"parts": []}  # the model holds them

    def _has_uncounted_level(self, raw: Columns, weights: Floats) -> Booleans:
        """The rows of any level that has only zero weights, which the expanded data lack."""
        counted = np.intersect1d(self.positions, np.flatnonzero(weights))
        flagged = np.zeros(len(weights), bool)
        for name, column in raw.items():
            if len(counted) and (name in self._categories or not frames.is_numeric(column)):
                flagged |= frames.codes_among(column, frames.distinct(column[counted])) < 0
        return flagged

    def _read_response(
        self, outcomes: Outcomes | None, order: response.Order | None, coding: Sequence[int]
    ) -> tuple[np.ndarray, Booleans]:
        columns = {factor.expr: self._left_column(factor) for factor in self._left}
        if len(columns) < len(self._left):
            raise InputError(f"The left side {self.response!r} names a column twice.")
        if outcomes is not None:
            codes = response.read_codes(columns, outcomes, order, coding, self._table.index)
            return codes, codes == response.UNKNOWN
        values = response.read_numbers(columns, order)
        if np.isinf(values).any():
            raise not_finite(self.response, np.isinf(values), self._table.index)
        return values.copy(), np.isnan(values)

    def _left_column(self, factor: Factor) -> Column:
        table = self._table
        if not syntax.is_code(factor):
            return table[factor.expr]
        # A comparison turns a missing value into False, so it sees only the complete rows.
        inputs = {name: table[name] for name in syntax.columns_in([factor], table.names)}
        rows = np.flatnonzero(~np.any([pd.isna(column) for column in inputs.values()], axis=0))
        inputs = {name: frames.with_plain_type(column[rows]) for name, column in inputs.items()}
        column = frames.as_column(evaluate(factor, inputs, self._context, {}))
        if column.shape != rows.shape:
            raise InputError(f"{factor.expr} must give one value for each row of the data.")
        if pd.isna(column).any():
            raise not_finite(factor.expr, pd.isna(column), table.index[rows])
        return frames.as_column(pd.Series(column, index=rows).reindex(range(len(table))))

    def _learn_column(self, name: str, raw: Column, factors: list[Factor]) -> Column:
        column = _finite(name, frames.with_plain_type(raw[self._keep]), self.labels)
        is_text = isinstance(column, pd.Categorical) and not isinstance(raw, pd.Categorical)
        if is_text and not any(name in syntax.names_in(factor).verbatim for factor in factors):
            # A stray word says that the column is damaged, even from a row that was dropped.
            frames.check_text(name, raw if self.n_dropped else column, self._table.index)
        return column

    def _conform(self, name: str, table: Frame) -> Column:
        """A column of new rows, in the type of the fitted one."""
        column, fitted, labels = table[name], self._columns[name], table.index
        if (missing := pd.isna(column)).any():
            raise InputError(
                f"Column {name!r} is missing in {rows_named(missing, labels)} of the new data: "
                "fill it in, or leave those rows out."
            )
        if isinstance(fitted, pd.Categorical):
            codes = frames.codes_among(column, fitted.categories.tolist())
            if (codes < 0).any():
                raise InputError(
                    f"Column {name!r} holds {listing(pd.unique(column[codes < 0]))}, which the "
                    f"fitted rows do not. Its levels are {listing(fitted.categories)}."
                )
            return pd.Categorical.from_codes(codes, dtype=fitted.dtype)
        if frames.is_numeric(fitted) and not frames.is_numeric(column):
            raise InputError(f"Column {name!r} must hold numbers, as it does in the fitted rows.")
        return _finite(name, frames.with_plain_type(column), labels)

    @cached_property
    def _factor_using_other_rows(self) -> str | None:
        found = (equation.factor_using_other_rows(self._columns) for equation in self._equations)
        return next(filter(None, found), None)


def read(formula: str, data: object, outcomes: Outcomes | None, **options: Any) -> FormulaRows:
    """Read the complete rows of `data`. The options are those of `FormulaRows`."""
    with frames.PANDAS_LOCK:
        return FormulaRows(formula, data, outcomes, **options)


def _finite(name: str, column: Column, labels: pd.Index) -> Column:
    if column.dtype.kind == "f" and (infinite := np.isinf(column)).any():
        raise not_finite(name, infinite, labels)
    return column


def _read_weights(weights: str | ArrayLike, table: Frame) -> tuple[Floats, Booleans]:
    """The weights, and the rows that lack one. Only a column of the data may have gaps."""
    column = frames.as_column(table.vector(weights, "weights"))
    if not frames.is_numeric(column):
        raise InputError(f"weights must be numbers, not {listing(frames.distinct(column), 3)}.")
    values = frames.as_floats(column)
    return values, np.isnan(values) & isinstance(weights, str)


def _complete_rows(gaps: dict[str, Booleans], n_rows: int) -> Integers | slice:
    incomplete = np.logical_or.reduce(list(gaps.values()))
    if not n_rows:
        raise InputError("The data have no rows.")
    if incomplete.all():
        worst = max(gaps, key=lambda name: gaps[name].sum())
        raise InputError(
            f"No row is complete: {worst!r} is missing in {gaps[worst].sum():,} of {n_rows:,} rows."
        )
    return np.flatnonzero(~incomplete) if incomplete.any() else slice(None)
