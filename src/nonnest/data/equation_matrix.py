"""One equation's matrix: learnt from the rows of a fit, and rebuilt alike for new rows.

Formulaic decides which columns a formula has. They are filled here, since its own way makes a
pandas object of each, and only warns of unknown levels and complex values.
"""

import math
from collections.abc import Container, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache, reduce
from itertools import product
from operator import mul
from typing import NamedTuple

import numpy as np
import pandas as pd
from formulaic import ModelSpec, SimpleFormula
from formulaic.materializers.base import EncodedTermStructure
from formulaic.parser.types import Factor, Term

from nonnest._typing import Booleans, Floats, Integers
from nonnest.data import syntax
from nonnest.data.arrays import MAX_PARAMS, Named
from nonnest.data.columns import Column, Columns, not_finite
from nonnest.data.factors import Coding, Learnt, evaluate, learn_coding
from nonnest.data.namespace import works_by_row
from nonnest.data.plain import INTERCEPT
from nonnest.errors import InputError


class TermColumns(NamedTuple):
    """The columns that a term gave. Those of `dummies` are 0 or 1, with at most one 1 in a row."""

    name: str
    span: slice
    dummies: bool


class Product(NamedTuple):
    """Adjacent columns of a term. A factor marked True is reduced: it lacks its base level."""

    term: str
    factors: tuple[tuple[Factor, bool], ...]
    scale: float


class EquationMatrix:
    """Turns the columns of the data into the regressors that one part of a formula asks for.

    Without `own_intercept`, other parameters play that role: the part is coded as if it had an
    intercept, whatever it says, but gets no column for one.
    """

    def __init__(
        self, part: str, known: Container[str], context: Mapping[str, object], own_intercept: bool
    ) -> None:
        self.part = part
        self.factors = syntax.factors_in(part)
        self.variables = dict.fromkeys(syntax.columns_in(self.factors, known))
        self.names: tuple[str, ...] = ()
        self.terms: list[TermColumns] = []
        self.uses: list[frozenset[str]] = []
        self._context, self._own_intercept = context, own_intercept
        self._learnt: Learnt = {}
        self._codings: dict[Factor, Coding] = {}
        self._layout: list[tuple[Product, list[int]]] = []
        self._fitted: Columns = {}

    @property
    def main_effects(self) -> list[str]:
        """The variables that are a term by themselves, bare or in C()."""
        alone = [term.factors[0] for term in syntax.parse(self.part) if len(term.factors) == 1]
        names = [syntax.names_in(f).categories if syntax.is_code(f) else [f.expr] for f in alone]
        return [name for each in names for name in each if name in self.variables]

    def learn(self, columns: Columns, labels: pd.Index, repeats: Integers | None) -> Named | None:
        """The matrix of the fitted rows, each of which transforms count `repeats` times."""
        values = self._learn(columns, repeats)
        return Named(self._fill(values, labels), self.names) if self.names else None

    def learn_from_some(
        self,
        columns: Columns,
        labels: pd.Index,
        repeats: Integers | None,
        needed: Booleans,
        whole: Mapping[str, tuple[Column, Booleans]],
    ) -> Named | None:
        """The matrix of all rows, learnt from the `needed` ones, with NaN where it is undefined.

        `columns` and `repeats` are of the needed rows. `whole` gives each column in all rows, and
        the rows in which it has a usable value.
        """
        values = self._learn(columns, repeats)
        if not self.names:
            return None
        usable = np.all([np.ones_like(needed), *(rows for _, rows in whole.values())], axis=0)
        with suppress(InputError):
            self._check_rows_stand_alone()
            every_row = {name: column for name, (column, _) in whole.items()}
            found = {f: self._evaluate_in_range(f, every_row, usable) for f in self.factors}
            matrix = self._fill(found, labels, needed)
            matrix[np.flatnonzero(~usable)] = np.nan
            return Named(matrix, self.names)
        # Any error that is left is in a needed row.
        matrix = np.full((len(needed), len(self.names)), np.nan, order="F")
        matrix[needed] = self._fill(values, labels[needed])
        return Named(matrix, self.names)

    def build(self, columns: Columns, labels: pd.Index) -> Floats | None:
        """The matrix of any rows whose columns have the types of the fitted ones."""
        self._check_rows_stand_alone()
        return self._fill(self._evaluate(columns), labels) if self.names else None

    def _learn(self, columns: Columns, repeats: Integers | None) -> dict[Factor, object]:
        """Fix the transforms, levels and names. Returns each factor's value."""
        self._fitted = columns
        values = self._evaluate(columns)
        if repeats is not None and self._learnt:
            rows, self._learnt = np.repeat(np.arange(len(repeats)), repeats), {}
            self._evaluate({name: column[rows] for name, column in columns.items()})
            values = self._evaluate(columns)
        self._codings = {f: learn_coding(f.expr, value) for f, value in values.items()}
        spanning = frozenset(f for f, coding in self._codings.items() if coding.spans_intercept)
        names: list[str] = []
        for piece in _products(self.part, spanning, self._own_intercept):
            factors = [factor for factor, _ in piece.factors]
            fields = [self._codings[factor].names(reduced) for factor, reduced in piece.factors]
            widths = [len(each) for each in fields]
            span = slice(len(names), len(names) + math.prod(widths))
            if span.stop > MAX_PARAMS:
                raise InputError(
                    f"With the categories of {piece.term}, an equation has over {MAX_PARAMS:,} "
                    "columns. Is that an identifier, or numbers stored as text?"
                )
            names += [":".join(each[::-1]) or INTERCEPT for each in product(*fields[::-1])]
            dummies = piece.scale == 1 and {self._codings[f].is_dummies for f in factors} == {True}
            self.terms.append(TermColumns(piece.term, span, dummies))
            self.uses += [frozenset(syntax.columns_in(factors, columns))] * math.prod(widths)
            self._layout.append((piece, widths))
        self.names = tuple(names)
        return values

    def _check_rows_stand_alone(self) -> None:
        if self._factor_using_other_rows:
            raise InputError(
                f"A row's value of {self._factor_using_other_rows!r} depends on the other rows, so "
                "it cannot be computed for new ones. Use center() or scale(), which remember the "
                "fitted rows, or compute the column beforehand."
            )

    @cached_property
    def _factor_using_other_rows(self) -> str | None:
        """A factor, such as I(x - x.mean()), that changes when a fitted row stands alone."""
        for factor in self.factors:
            if works_by_row(factor, self._context):
                continue
            read, columns = self._codings[factor].read, self._fitted
            together = np.column_stack(read(evaluate(factor, columns, self._context, self._learnt)))
            tolerance = 1e-9 * np.abs(together).max(axis=0)
            for row in {*together.argmin(axis=0), *together.argmax(axis=0)}:
                single = {name: column[row : row + 1] for name, column in columns.items()}
                try:
                    alone = np.ravel(read(evaluate(factor, single, self._context, self._learnt)))
                except InputError:
                    return factor.expr
                if not (np.abs(alone - together[row]) <= tolerance).all():
                    return factor.expr
        return None

    def _evaluate(self, columns: Columns) -> dict[Factor, object]:
        return {f: evaluate(f, columns, self._context, self._learnt) for f in self.factors}

    def _evaluate_in_range(self, factor: Factor, columns: Columns, usable: Booleans) -> object:
        """If a factor refuses some rows, as a spline does, unmark those beyond the fitted range."""
        with suppress(InputError):
            return evaluate(factor, columns, self._context, self._learnt)
        clipped = dict(columns)
        for name in syntax.columns_in([factor], columns):
            if (fitted := self._fitted[name]).dtype.kind in "iuf":
                clipped[name] = np.clip(columns[name], fitted.min(), fitted.max())
                usable &= clipped[name] == columns[name]
        return evaluate(factor, clipped, self._context, self._learnt)

    def _fill(
        self, values: dict[Factor, object], labels: pd.Index, needed: Booleans | None = None
    ) -> Floats:
        """The matrix, with NaN in any row that is not `needed` and has an undefined factor."""
        read = {f: self._codings[f].read(value, needed is None) for f, value in values.items()}
        undefined = []
        for factor, columns in read.items():
            if not syntax.is_code(factor) and not self._codings[factor].is_dummies:
                continue  # A bare column of numbers has been checked.
            for number, column in enumerate(columns):
                if column.shape not in ((), labels.shape):
                    raise InputError(f"{factor.expr} must give one value for each row of the data.")
                if (gaps := ~np.isfinite(column)).any():
                    if needed is None or (gaps & needed).any():
                        raise not_finite(factor.expr, gaps, labels)
                    columns[number] = np.where(gaps, 0.0, column)
                    undefined.append(gaps)
        matrix, first = np.zeros((len(labels), len(self.names)), order="F"), 0
        for piece, widths in self._layout:
            factors = [self._codings[f].cells(read[f], reduced) for f, reduced in piece.factors]
            strides = [math.prod(widths[:number]) for number in range(len(widths))]
            for cells in product(*factors):
                place = first + sum(s * where for s, (where, _) in zip(strides, cells, strict=True))
                value = reduce(mul, [value for _, value in cells] or [1.0])
                rows = slice(None) if isinstance(place, int) else np.arange(len(labels))
                matrix[rows, place] = value if piece.scale == 1 else piece.scale * value
            first += math.prod(widths)
        if undefined:
            matrix[np.flatnonzero(np.any(undefined, axis=0))] = np.nan
        return matrix


@lru_cache(maxsize=256)
def _products(part: str, spanning: frozenset[Factor], own_intercept: bool) -> list[Product]:
    """The columns of each term, of which there are none that earlier terms already span."""
    terms = list(syntax.parse(part))
    if not own_intercept:
        terms = [*syntax.parse("1"), *(term for term in terms if term.degree)]
    factors = {f"f{number}": factor for number, factor in enumerate(syntax.factors_in(part))}
    stand_ins = {factor: Factor(name, eval_method="lookup") for name, factor in factors.items()}
    shape = tuple(tuple(stand_ins.get(f, f) for f in term.factors) for term in terms)
    structure = _structure(shape, tuple((name, f in spanning) for name, f in factors.items()))
    products = [
        Product(str(term), tuple((factors[f.factor.expr], f.reduced) for f in s.factors), s.scale)
        for term, row in zip(terms, structure, strict=True)
        for s in row.scoped_terms
    ]
    return products if own_intercept else products[1:]


@lru_cache(maxsize=256)
def _structure(
    terms: tuple[tuple[Factor, ...], ...], spans_intercept: tuple[tuple[str, bool], ...]
) -> list[EncodedTermStructure]:
    """How formulaic keeps these terms at full rank, found on two made-up rows.

    That depends only on which factors have columns that add up to a constant, as dummies do.
    """
    data = {name: ["a", "b"] if spans else [0.0, 1.0] for name, spans in spans_intercept}
    formula = SimpleFormula(map(Term, terms), _ordering="none")
    spec = ModelSpec(formula, output="numpy", na_action="ignore")
    return spec.get_model_matrix(pd.DataFrame(data, index=[0, 1])).model_spec.structure
