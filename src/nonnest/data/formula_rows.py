"""The complete rows of a data frame, as a model's outcome and matrices."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nonnest._typing import Booleans, Floats, Integers
from nonnest.data import response as outcome
from nonnest.data import syntax
from nonnest.data.arrays import Named, as_weights
from nonnest.data.equation_matrix import Columns, EquationMatrix, evaluate, not_finite
from nonnest.data.formula import split
from nonnest.data.frames import (
    Frame,
    as_floats,
    check_text,
    is_numeric,
    listing,
    rows_named,
    with_plain_type,
)
from nonnest.data.namespace import Namespace
from nonnest.errors import InputError
from nonnest.families.outcomes import Outcomes


class FormulaRows:
    """What a formula made of a data frame, and how to treat new rows in the same way.

    `positions` and `labels` locate the kept rows in the user's frame. `variables` are the columns
    that the right-hand sides use.
    """

    def __init__(
        self,
        formula: str,
        table: Frame,
        outcomes: Outcomes | None,
        extra: Sequence[str],
        weights: Any,
        order: Any,
        coding: Sequence[int],
    ) -> None:
        self.formula = formula
        self.response, right = split(formula)
        self._table = table
        self._designs = [EquationMatrix(part) for part in (*right, *extra)]
        self._left = syntax.left_factors(self.response)
        factors = [factor for design in self._designs for factor in design.factors]
        self._factors = self._left + factors
        self._context = Namespace(self._factors, table)
        self.variables = self._columns_in(factors)

        y, missing = self._read_response(outcomes, order, coding)
        raw = {name: table[name] for name in self.variables}
        gaps = {name: pd.isna(column.array) for name, column in raw.items()}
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

        self._columns = {name: self._learn_column(name, column) for name, column in raw.items()}
        self.parts = self._learn_parts()

    @property
    def positions(self) -> Integers:
        return np.arange(len(self._table))[self._keep]

    @property
    def uses(self) -> list[list[frozenset[str]] | None]:
        """For each column of each part, the variables from which it is computed."""
        return [design.uses if design.terms else None for design in self._designs]

    @cached_property
    def levels(self) -> dict[str, list[Any]]:
        """The values, in order, of each variable that enters as a category."""
        declared = self._names("categories", self._factors)
        return {
            name: column.astype("category").cat.categories.tolist()
            for name, column in self._columns.items()
            if column.dtype.kind in "bO" or name in declared
        }

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The kept rows of the columns that the formula uses."""
        left = {name: self._kept(self._table[name]) for name in self._columns_in(self._left)}
        return pd.DataFrame(left | self._columns, copy=False).set_axis(self.labels)

    def parts_for(self, new: Any) -> list[Floats | None]:
        """The matrices of new rows, under the levels and transforms of the fitted rows."""
        table = Frame(new)
        if self._depends_on_other_rows:
            raise InputError(
                f"A row's value of {self._depends_on_other_rows!r} depends on the other rows, so "
                "it cannot be computed for new ones. Use center() or scale(), which remember the "
                "fitted rows, or compute the column beforehand."
            )
        columns = {name: self._conform(name, table[name], table.index) for name in self.variables}
        columns = self._operands(columns)
        return [
            design.build(columns, self._context, table.index) if design.terms else None
            for design in self._designs
        ]

    def column(self, values: Any, label: str = "The vector") -> np.ndarray:
        """The kept rows of a named column, or of a vector with a value for each row."""
        if self.n_dropped and np.shape(values) == (len(self.labels),):
            return Frame(pd.DataFrame(index=self.labels)).vector(values, label).to_numpy()
        return self._kept(self._table.vector(values, label)).to_numpy()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"parts": []}  # the model holds them

    def _names(self, role: str, factors: Iterable[Any]) -> list[str]:
        return [name for factor in factors for name in getattr(syntax.names_in(factor), role)]

    def _columns_in(self, factors: Iterable[Any]) -> list[str]:
        names = dict.fromkeys(self._names("values", factors))
        return [name for name in names if name in self._table.names]

    def _kept(self, column: pd.Series) -> pd.Series:
        return pd.Series(column.array[self._keep], copy=False) if self.n_dropped else column

    def _has_uncounted_level(self, raw: Columns, weights: Floats) -> Booleans:
        """The rows of any level that has only zero weights, which the expanded data lack."""
        counted = np.intersect1d(self.positions, np.flatnonzero(weights))
        declared = self._names("categories", self._factors)
        flagged = np.zeros(len(weights), bool)
        for name, column in raw.items():
            if len(counted) and (name in declared or not is_numeric(column)):
                flagged |= ~column.isin(column.iloc[counted]).to_numpy(bool)
        return flagged

    def _read_response(
        self, outcomes: Outcomes | None, order: Any, coding: Sequence[int]
    ) -> tuple[np.ndarray, Booleans]:
        columns = {factor.expr: self._left_column(factor) for factor in self._left}
        if len(columns) < len(self._left):
            raise InputError(f"The left side {self.response!r} names a column twice.")
        if outcomes is not None:
            codes = outcome.read_codes(columns, outcomes, order, coding, self._table.index)
            return codes, codes == outcome.UNKNOWN
        values = outcome.read_numbers(columns, order)
        if np.isinf(values).any():
            raise not_finite(self.response, np.isinf(values), self._table.index)
        return values.copy(), np.isnan(values)

    def _left_column(self, factor: Any) -> pd.Series:
        if not syntax.is_code(factor):
            return self._table[factor.expr]
        # A comparison turns a missing value into False, so it sees only the complete rows.
        inputs = pd.DataFrame({name: self._table[name] for name in self._columns_in([factor])})
        inputs = inputs.dropna()
        columns = self._operands({name: with_plain_type(inputs[name]) for name in inputs})
        value = evaluate(factor.expr, columns, self._context, {})
        if np.shape(value) != (len(inputs),):
            raise InputError(f"{factor.expr} must give one value for each row of the data.")
        column = pd.Series(getattr(value, "__wrapped__", value), index=inputs.index)
        if column.isna().any():
            raise not_finite(factor.expr, column.isna().to_numpy(), self._table.index[inputs.index])
        return column.reindex(range(len(self._table)))

    def _learn_column(self, name: str, raw: pd.Series) -> pd.Series:
        column = with_plain_type(self._kept(raw))
        _check_finite(name, column, self.labels)
        if column.dtype == "category" and raw.dtype != "category" and name not in self._verbatim:
            # A stray word says that the column is damaged, even from a row that was dropped.
            check_text(name, raw if self.n_dropped else column, self._table.index)
        if column.dtype.kind in "cmM" and any(f.expr == name for f in self._factors):
            raise InputError(
                f"Column {name!r} has the type {column.dtype}: convert it to real numbers, "
                f"or write C({name}) if it is a category."
            )
        return column

    def _learn_parts(self) -> list[Named | None]:
        columns = self._operands(self._columns)
        return [
            Named(design.learn(columns, self._context, self.labels, self.weights), design.names)
            if design.terms
            else None
            for design in self._designs
        ]

    @cached_property
    def _verbatim(self) -> set[str]:
        quantities = self._names("quantities", self._factors)
        return set(self._names("verbatim", self._factors)).difference(quantities)

    def _operands(self, columns: Columns) -> dict[str, pd.Series]:
        """Quantities as floats, since products of integers overflow and booleans do not add."""
        return {
            name: column.astype(np.float64)
            if column.dtype.kind in "bi" and name not in self._verbatim
            else column
            for name, column in columns.items()
        }

    def _conform(self, name: str, column: pd.Series, labels: pd.Index) -> pd.Series:
        """A column of new rows, in the type of the fitted one."""
        fitted = self._columns[name].dtype
        if (missing := pd.isna(column.array)).any():
            raise InputError(
                f"Column {name!r} is missing in {rows_named(missing, labels)} of the new data: "
                "fill it in, or leave those rows out."
            )
        if isinstance(fitted, pd.CategoricalDtype):
            codes = fitted.categories.get_indexer(column)
            if (codes < 0).any():
                raise InputError(
                    f"Column {name!r} holds {listing(column[codes < 0].unique())}, which the "
                    f"fitted rows do not. Its levels are {listing(fitted.categories)}."
                )
            return pd.Series(pd.Categorical.from_codes(codes, dtype=fitted))
        if fitted.kind in "bif" and not is_numeric(column):
            raise InputError(f"Column {name!r} must hold numbers, as it does in the fitted rows.")
        column = with_plain_type(column)
        _check_finite(name, column, labels)
        return column

    @cached_property
    def _depends_on_other_rows(self) -> str | None:
        """A regressor, such as I(x - x.mean()), that changes when a fitted row stands alone."""
        columns = self._operands(self._columns)
        for design in (design for design in self._designs if design.has_code):
            together = design.build(columns, self._context, self.labels)
            tolerance = 1e-9 * np.abs(together).max(axis=0)
            for row in {*together.argmin(axis=0), *together.argmax(axis=0)}:
                single = {name: pd.Series(column.array[[row]]) for name, column in columns.items()}
                try:
                    alone = design.build(single, self._context, self.labels[[row]])[0]
                except InputError:
                    return design.part
                if (changed := np.abs(alone - together[row]) > tolerance).any():
                    return design.names[changed.argmax()]
        return None


def _check_finite(name: str, column: pd.Series, labels: pd.Index) -> None:
    if column.dtype.kind == "f" and (infinite := np.isinf(column.to_numpy())).any():
        raise not_finite(name, infinite, labels)


def _read_weights(weights: Any, table: Frame) -> tuple[Floats, Booleans]:
    """The weights, and the rows that lack one. Only a column of the data may have gaps."""
    column = table.vector(weights, "weights")
    if not is_numeric(column):
        raise InputError(f"weights must be numbers, not {listing(column.dropna().unique(), 3)}.")
    values = as_floats(column)
    return values, np.isnan(values) & isinstance(weights, str)


def _complete_rows(gaps: dict[str, Booleans], n_rows: int) -> Integers | slice:
    incomplete = np.zeros(n_rows, dtype=bool)
    for missing in gaps.values():
        incomplete |= missing
    if not n_rows:
        raise InputError("The data have no rows.")
    if incomplete.all():
        worst = max(gaps, key=lambda name: gaps[name].sum())
        raise InputError(
            f"No row is complete: {worst!r} is missing in {gaps[worst].sum():,} of {n_rows:,} rows."
        )
    return np.flatnonzero(~incomplete) if incomplete.any() else slice(None)


def read(
    formula: str,
    data: Any,
    outcomes: Outcomes | None,
    *,
    extra: Sequence[str] = (),
    weights: Any = None,
    order: Any = None,
    coding: Sequence[int] = (),
) -> FormulaRows:
    """Read the complete rows of `data`.

    `outcomes=None` reads a numeric response. `extra` holds further right-hand sides, such as
    scale equations. `order` lists the outcome's labels, first to last, and `coding` numbers
    that are accepted for the outcomes besides those from 0 and from 1.
    """

    return FormulaRows(formula, Frame(data), outcomes, extra, weights, order, coding)
