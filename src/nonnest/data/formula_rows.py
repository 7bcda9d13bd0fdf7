"""The rows of a data frame that a model can use, as its outcome and matrices."""

from collections.abc import Hashable, Sequence
from functools import cached_property, partial, reduce
from operator import or_
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from nonnest._typing import Booleans, Floats, Integers
from nonnest.data import kept_rows, syntax
from nonnest.data.arrays import Named, as_typed_weights
from nonnest.data.columns import (
    Column,
    Columns,
    as_column,
    as_floats,
    codes_among,
    conform,
    conform_where_possible,
    distinct,
    is_numeric,
    kind_of,
    listing,
    refuse_infinity,
    rows_named,
    with_plain_type,
)
from nonnest.data.equation_matrix import EquationMatrix, TermColumns
from nonnest.data.formula import split
from nonnest.data.frames import PANDAS_LOCK, Frame, check_text
from nonnest.data.left_sides import LeftSide, Levels, Numbers
from nonnest.data.namespace import Namespace
from nonnest.data.needs import Needs, rows_needing
from nonnest.data.outcome_codes import Order
from nonnest.data.response import Response
from nonnest.errors import InputError, option, suggestion

# Beyond this many, repeating rows by their weights to learn a transform takes too much memory.
MAX_EXPANDED_ROWS = 10_000_000


class FormulaRows:
    """What a formula made of a data frame, and how to treat new rows alike.

    Parameters
    ----------
    formula, data, weights, weight_type, order, drop_unvarying
        Those of `from_formula`.
    outcomes
        What the left side holds. None is one number.
    extra
        Further right-hand sides, such as scale equations.
    coding
        Numbers that are accepted for the outcomes, besides those from 0 and from 1.
    needs
        The outcomes that need a part, where not all do. It learns from their rows alone, and is
        NaN in any other row for which it cannot be computed.

    Attributes
    ----------
    labels, positions
        Where the kept rows are in the user's frame.
    n_dropped, n_incomplete, n_unvarying
        The rows left out: all of them, those that lack a value, and those of `unvarying_units`.
    outcome_labels
        The user's own name for each outcome, or None if the data only number them.
    variables
        The columns that the right-hand sides use.
    weights, weight_type
        The kept rows' weights, on the user's scale, and their type.
    """

    def __init__(
        self,
        formula: str,
        data: object,
        outcomes: LeftSide | None,
        *,
        extra: Sequence[str] = (),
        weights: str | ArrayLike | None = None,
        weight_type: str | None = None,
        order: Order | None = None,
        coding: Sequence[int] = (),
        needs: Needs | None = None,
        drop_unvarying: bool | str | Sequence[str] = False,
    ) -> None:
        self.formula = formula
        self.response, right = split(formula)
        self._table = table = Frame(data)
        parts, left = [*right, *extra], syntax.left_factors(self.response)
        self._factors = [factor for part in parts for factor in syntax.factors_in(part)]
        context = Namespace(left + self._factors, table)
        self.response_names = [factor.expr for factor in left]
        self.variables = syntax.columns_in(self._factors, table.names)
        self._used = syntax.columns_in(left + self._factors, table.names)
        self._equations = [
            EquationMatrix(part, table.names, context, outcomes is not Levels.ORDERED or k > 0)
            for k, part in enumerate(parts)
        ]
        self._numbers = list(range(len(parts)))

        self._left, self._needs = syntax.columns_in(left, table.names), dict(needs or {})
        self._read_response = partial(
            Response, left, context=context, kind=outcomes or Numbers(), order=order, coding=coding
        )
        response = self._read_response(table)
        raw = {name: table[name] for name in self.variables}
        needed = {k: rows_needing(codes, response.codes) for k, codes in (needs or {}).items()}
        # If no row needs a part, the outcomes only hold a place until others are simulated.
        needed = {k: rows for k, rows in needed.items() if rows.any()}
        given, kept, counted = self._complete_rows(response, raw, needed, weights)
        self.n_incomplete = len(table) - int(kept.sum())
        self.unvarying_units: dict[str, list[Hashable]] = {}
        if drop_unvarying:
            kept &= ~self._unvarying_rows(drop_unvarying, response, raw, counted)
        self._keep = slice(None) if kept.all() else np.flatnonzero(kept)
        self.labels = table.index if kept.all() else table.index[self._keep]
        self.n_dropped = len(table) - len(self.labels)
        self.n_unvarying = self.n_dropped - self.n_incomplete
        self.y, self.outcome_labels = response.of_rows(self._keep)
        self.move_labels = response.move_labels
        self.weights = None if given is None else given[self._keep]
        self.weight_type = as_typed_weights(self.weights, weight_type, len(self.y))[1]

        needed = {k: rows[self._keep] for k, rows in needed.items() if not rows[kept].all()}
        self._columns = {name: self._learn_column(name, raw[name], needed) for name in raw}
        self._examples: dict[str, int] = {}
        matrices = [self._learn_part(k, raw, needed) for k in self._numbers]
        if outcomes is Levels.UNORDERED:
            self._numbers[: len(right)] = _part_of_each_outcome(len(right), self.outcome_labels)
        self.parts = [matrices[k] for k in self._numbers]

    @property
    def positions(self) -> Integers:
        return np.arange(len(self._table))[self._keep]

    @property
    def dropped(self) -> list[str]:
        """A phrase for each reason why rows were left out."""
        phrases = []
        if self.n_incomplete:
            phrases.append(f"{_rows(self.n_incomplete, 'incomplete row')} dropped")
        if self._n_dropped_by_outcome:
            phrases[0] += f", {self._n_dropped_by_outcome:,} only for what their outcome needs"
        if self.n_unvarying:
            units = (f"{len(found):,} of {name}" for name, found in self.unvarying_units.items())
            phrases.append(
                f"{_rows(self.n_unvarying, 'row')} dropped in units whose outcome never varies "
                f"({' and '.join(units)})"
            )
        return phrases

    @property
    def uses(self) -> list[list[frozenset[str]] | None]:
        """For each column of each part, the variables from which it is computed."""
        return [self._equations[k].uses or None for k in self._numbers]

    @property
    def terms(self) -> list[list[TermColumns]]:
        """For each part, its terms with the columns that they gave."""
        return [self._equations[k].terms for k in self._numbers]

    @cached_property
    def levels(self) -> dict[str, list[Hashable]]:
        """The values, in order, of each variable that enters as a category."""
        return {
            name: distinct(column)
            for name, column in self._columns.items()
            if column.dtype.kind == "b" or self._is_category(name, column)
        }

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The kept rows of the columns that the formula uses. Values not needed may be missing."""
        whole = {k: v for k, v in self._columns.items() if len(v) == len(self.labels)}
        with PANDAS_LOCK:
            for name in [name for name in self._used if name not in whole]:
                column = self._table[name][self._keep]
                is_plain = name in self._columns and not pd.isna(column).any()
                whole[name] = with_plain_type(column) if is_plain else column
            return pd.DataFrame({n: whole[n] for n in self._used}, index=self.labels, copy=False)

    def fitted_value(self, variable: str) -> object:
        """One of a variable's values, from a row in which every part could use it."""
        return self._columns[variable][self._examples.get(variable, 0)]

    def parts_for(self, new: object) -> list[Floats | None]:
        """The matrices of new rows, under the levels and transforms of the fitted rows."""
        with PANDAS_LOCK:
            table = Frame(new, snapshot=False)
            columns = {
                name: conform(name, table[name], fitted, table.index)
                for name, fitted in self._columns.items()
            }
            matrices = [equation.build(columns, table.index) for equation in self._equations]
        return [matrices[k] for k in self._numbers]

    def outcomes_of(self, new: object) -> tuple[np.ndarray, pd.DataFrame]:
        """The y of new rows, and their variables with stand-ins for values that they do not need.

        A few rows may not show how the outcome is coded, so they are read beside the fitted ones.
        """
        with PANDAS_LOCK:
            table, n_fitted = Frame(new, snapshot=False), len(self.labels)
            both = {n: _joined(self._table[n][self._keep], table[n]) for n in self._left}
            response = self._read_response(Frame(both))
            if (missing := response.missing[n_fitted:]).any():
                raise InputError(
                    f"The outcome {self.response!r} is missing or unknown in "
                    f"{rows_named(missing, table.index)}. Leave those rows out."
                )
            y, labels = response.of_rows(slice(None))
            if labels != self.outcome_labels or not np.array_equal(y[:n_fitted], self.y, True):
                raise InputError(
                    f"The new rows change what {self.response!r} means, as an outcome does that "
                    "the fitted rows lack. Leave those rows out, or compute it as a column."
                )
            codes = response.codes[n_fitted:]
            needed = {k: rows_needing(wanted, codes) for k, wanted in self._needs.items()}
            columns = {name: table[name] for name in self.variables}
            for name, column in columns.items():
                if (rows := self._rows_using(name, needed)) is not None:
                    example = self._columns[name][[self._examples.get(name, 0)]]
                    places = np.where(rows, np.arange(len(rows)) + 1, 0)
                    columns[name] = _joined(example, column)[places]
            return y[n_fitted:], pd.DataFrame(columns, table.index)

    def column(self, values: str | ArrayLike, label: str = "The vector") -> np.ndarray:
        """The kept rows of a named column, or of a vector with a value for each row."""
        with PANDAS_LOCK:
            return self._table.kept_values(values, self._keep, label)

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"parts": []}  # the model holds them

    def _is_category(self, name: str, column: Column) -> bool:
        return name in self._declared or kind_of(column) not in "biufcmM"

    @cached_property
    def _declared(self) -> set[str]:
        return {name for factor in self._factors for name in syntax.names_in(factor).categories}

    def _rows_using(self, name: str, needed: dict[int, Booleans]) -> Booleans | None:
        """The rows that need a variable, or None if all do."""
        if not needed:
            return None
        users = [k for k, equation in enumerate(self._equations) if name in equation.variables]
        return reduce(or_, [needed[k] for k in users]) if {*users} <= needed.keys() else None

    def _complete_rows(
        self,
        response: Response,
        raw: Columns,
        needed: dict[int, Booleans],
        weights: str | ArrayLike | None,
    ) -> tuple[Floats | None, Booleans, Booleans]:
        """Every row's weight, the rows that have all they need, and those of them with weight."""
        gaps = {name: pd.isna(column) for name, column in raw.items()}
        by_outcome = {n: rows for n in gaps if (rows := self._rows_using(n, needed)) is not None}
        gaps |= {name: gaps[name] & rows for name, rows in by_outcome.items()}
        gaps[self.response] = response.missing | gaps.get(self.response, False)
        self._n_dropped_by_outcome = kept_rows.count_lacking_only(by_outcome, gaps)
        if weights is None:
            complete = kept_rows.complete_rows(gaps)
            return None, complete, complete
        given = _read_weights(weights, self._table)
        # Only a column of the data may have gaps. In a vector they are refused later.
        gaps[option("weights")] = np.isnan(given) & isinstance(weights, str)
        complete = kept_rows.complete_rows(gaps)
        counted = complete & (given != 0)
        if (given == 0).any():
            # The data that the weights stand for lack any level whose rows all have zero weight.
            for k, equation in enumerate(self._equations):
                rows = needed.get(k, complete.copy())
                for name in [n for n in equation.variables if self._is_category(n, raw[n])]:
                    complete &= ~(rows & kept_rows.has_uncounted_level(raw[name], counted & rows))
            if isinstance(response.kind, Levels):
                complete &= ~kept_rows.has_uncounted_level(response.codes, counted)
        return given, complete, counted

    def _unvarying_rows(
        self,
        chosen: bool | str | Sequence[str],
        response: Response,
        raw: Columns,
        counted: Booleans,
    ) -> Booleans:
        argument = option("drop_unvarying")
        if isinstance(response.kind, Numbers):
            raise InputError(f"{argument} is for discrete outcomes, and this one is a number.")
        effects = [
            n for e in self._equations for n in e.main_effects if self._is_category(n, raw[n])
        ]
        names = [chosen] if isinstance(chosen, str) else chosen if np.iterable(chosen) else effects
        for name in names or ["unit"]:
            if name not in effects:
                raise InputError(
                    f"{argument} drops units that have fixed effects, and the formula has no term "
                    f"such as C({name}).{suggestion(name, effects)}"
                )
        dropped, self.unvarying_units = kept_rows.find_unvarying(
            {name: raw[name] for name in names},
            response.codes,
            counted,
            response.kind is Levels.ORDERED,
        )
        if dropped[counted].all():
            raise InputError(f"The outcome varies within no unit of {listing(names)}.")
        return dropped

    def _learn_column(self, name: str, raw: Column, needed: dict[int, Booleans]) -> Column:
        """A variable's values in the kept rows that need it."""
        column, labels = raw[self._keep], self.labels
        if (rows := self._rows_using(name, needed)) is not None:
            positions = np.flatnonzero(rows)
            column, labels = column.take(positions), labels.take(positions)
        column = refuse_infinity(name, with_plain_type(column), labels)
        is_text = isinstance(column, pd.Categorical) and not isinstance(raw, pd.Categorical)
        if is_text and not any(name in syntax.names_in(f).verbatim for f in self._factors):
            if self.n_dropped and rows is None:
                # A stray word says that the column is damaged, even from a row that was dropped.
                check_text(name, raw, self._table.index)
            else:
                check_text(name, column, labels)
        return column

    def _learn_part(self, k: int, raw: Columns, needed: dict[int, Booleans]) -> Named | None:
        equation, weights = self._equations[k], self.weights
        columns = {name: self._columns[name] for name in equation.variables}
        if k not in needed:
            return equation.learn(columns, self.labels, self._repeats(weights))
        rows = needed[k]
        if not rows.any():
            raise InputError(f"No complete row has an outcome that needs {equation.part!r}.")
        whole = {}
        for name, column in columns.items():
            among = self._rows_using(name, needed)
            if among is not rows:
                own = np.flatnonzero(rows if among is None else rows[among])
                columns[name], self._examples[name] = column.take(own), int(own[0])
            if among is None:
                whole[name] = column, np.ones(len(rows), bool)
            else:
                whole[name] = conform_where_possible(raw[name][self._keep], column)
        repeats = self._repeats(None if weights is None else weights[rows])
        return equation.learn_from_some(columns, self.labels, repeats, rows, whole)

    def _repeats(self, weights: Floats | None) -> Integers | None:
        """How often each row counts when a transform learns its means, knots and the like."""
        if weights is None:
            return None
        are_counts = self.weight_type == "frequency" and (weights % 1 == 0).all()
        if are_counts and weights.sum() <= MAX_EXPANDED_ROWS:
            return weights.astype(np.intp)
        return None if weights.all() else (weights > 0).astype(np.intp)


def read(formula: str, data: object, outcomes: LeftSide | None, **options: Any) -> FormulaRows:
    """Read the usable rows of `data`. The options are those of `FormulaRows`."""
    with PANDAS_LOCK:
        return FormulaRows(formula, data, outcomes, **options)


def _joined(fitted: Column, new: Column) -> Column:
    """One column, in which a level that the fitted rows' category lacks is missing."""
    if isinstance(fitted, pd.Categorical):
        codes = np.append(fitted.codes, codes_among(new, fitted.categories.tolist()))
        return pd.Categorical.from_codes(codes, dtype=fitted.dtype, validate=False)
    return as_column(pd.concat([pd.Series(fitted), pd.Series(new)], ignore_index=True))


def _rows(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count > 1)}"


def _read_weights(weights: str | ArrayLike, table: Frame) -> Floats:
    column = as_column(table.vector(weights, "weights"))
    if not is_numeric(column):
        raise InputError(f"weights must be numbers, not {listing(distinct(column), 3)}.")
    return as_floats(column).copy()


def _part_of_each_outcome(n_parts: int, labels: Sequence[str] | None) -> list[int]:
    assert labels is not None
    if n_parts not in (1, len(labels) - 1):
        raise InputError(
            f"The formula has {n_parts} parts, but the outcome has {len(labels)} values. Give one "
            f"part for all, or one for each value after the first: {listing(labels[1:])}."
        )
    return [k % n_parts for k in range(len(labels) - 1)]
