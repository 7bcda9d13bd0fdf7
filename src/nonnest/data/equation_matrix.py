"""One equation's matrix: learnt from the rows of a fit, and rebuilt alike for new rows.

Formulaic decides which columns a formula has. They are filled here, since its own way makes a
pandas object of each, and only warns of unknown levels and complex values.
"""

import math
from collections.abc import Mapping
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from formulaic import ModelSpec
from formulaic.parser.types import Factor

from nonnest._typing import Floats
from nonnest.data import syntax
from nonnest.data.arrays import MAX_PARAMS, Named
from nonnest.data.factors import Cells, Coding, Learnt, evaluate, learn_coding
from nonnest.data.frames import Columns, not_finite
from nonnest.data.plain import INTERCEPT
from nonnest.errors import InputError

# Beyond this many, repeating rows by their weights to learn a transform takes too much memory.
MAX_EXPANDED_ROWS = 10_000_000


class Product(NamedTuple):
    """Adjacent columns of a term. A factor marked True is reduced: it lacks its base level."""

    term: str
    factors: tuple[tuple[Factor, bool], ...]
    scale: float


class EquationMatrix:
    """Turns the columns of the data into the regressors that one part of a formula asks for."""

    def __init__(self, part: str, context: Mapping[str, object]) -> None:
        self.part = part
        self.factors = syntax.factors_in(part)
        self.names: tuple[str, ...] = ()
        self.uses: list[frozenset[str]] = []
        self._context = context
        self._learnt: Learnt = {}
        self._codings: dict[Factor, Coding] = {}
        self._layout: list[tuple[Product, list[int]]] = []

    def learn(self, columns: Columns, labels: pd.Index, weights: Floats | None) -> Named | None:
        """The matrix of the fitted rows. Fixes the names, levels and transforms."""
        values = self._evaluate(columns)
        if weights is not None and self._learnt and _are_counts(weights):
            # Means, knots and the like are those of the data that frequency weights abbreviate.
            rows = np.repeat(np.arange(len(labels)), weights.astype(np.intp))
            self._learnt = {}
            self._evaluate({name: column[rows] for name, column in columns.items()})
            values = self._evaluate(columns)
        self._codings = {f: learn_coding(f.expr, value) for f, value in values.items()}
        spanning = frozenset(f for f, coding in self._codings.items() if coding.spans_intercept)
        for piece in _products(self.part, spanning):
            names = [self._codings[factor].names(reduced) for factor, reduced in piece.factors]
            widths = [len(each) for each in names]
            if len(self.names) + math.prod(widths) > MAX_PARAMS:
                raise InputError(
                    f"With the categories of {piece.term}, an equation has over {MAX_PARAMS:,} "
                    "columns. Is that an identifier, or numbers stored as text?"
                )
            self._layout.append((piece, widths))
            self.names += tuple(":".join(each[::-1]) or INTERCEPT for each in product(*names[::-1]))
            used = syntax.columns_in([factor for factor, _ in piece.factors], columns)
            self.uses += [frozenset(used)] * math.prod(widths)
        return Named(self._fill(values, labels), self.names) if self.names else None

    def build(self, columns: Columns, labels: pd.Index) -> Floats | None:
        """The matrix of any rows whose columns have the types of the fitted ones."""
        return self._fill(self._evaluate(columns), labels) if self.names else None

    def factor_using_other_rows(self, columns: Columns) -> str | None:
        """A factor, such as I(x - x.mean()), that changes when a fitted row stands alone."""
        for factor in filter(syntax.is_code, self.factors):
            read = self._codings[factor].read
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

    def _fill(self, values: dict[Factor, object], labels: pd.Index) -> Floats:
        read = {factor: self._codings[factor].read(value) for factor, value in values.items()}
        for factor in filter(syntax.is_code, read):
            for column in read[factor]:
                if column.shape not in ((), labels.shape):
                    raise InputError(f"{factor.expr} must give one value for each row of the data.")
                if not np.isfinite(column).all():
                    raise not_finite(factor.expr, ~np.isfinite(column), labels)
        matrix, first = np.zeros((len(labels), len(self.names)), order="F"), 0
        for piece, widths in self._layout:
            cells: list[Cells] = [(first, piece.scale)]
            for number, (factor, reduced) in enumerate(piece.factors):
                stride = math.prod(widths[:number])
                cells = [
                    (place + stride * shift, value * times)
                    for shift, times in self._codings[factor].cells(read[factor], reduced)
                    for place, value in cells
                ]
            for place, value in cells:
                matrix[slice(None) if np.isscalar(place) else np.arange(len(labels)), place] = value
            first += math.prod(widths)
        return matrix


@lru_cache(maxsize=256)
def _products(part: str, spanning: frozenset[Factor]) -> list[Product]:
    """How formulaic keeps a part at full rank, found on stand-ins for its factors.

    That depends only on which factors have columns that add up to a constant, as dummies do.
    """
    factors = {f"f{number}": factor for number, factor in enumerate(syntax.factors_in(part))}
    stand_ins = {factor: Factor(name, eval_method="lookup") for name, factor in factors.items()}
    terms = syntax.parse(part)
    formula = [type(term)([stand_ins.get(f, f) for f in term.factors]) for term in terms]
    data = {name: ["a", "b"] if f in spanning else [0.0, 1.0] for name, f in factors.items()}
    spec = ModelSpec(type(terms)(formula, _ordering="none"), output="numpy", na_action="ignore")
    structure = spec.get_model_matrix(pd.DataFrame(data, index=[0, 1])).model_spec.structure
    return [
        Product(str(term), tuple((factors[f.factor.expr], f.reduced) for f in s.factors), s.scale)
        for term, row in zip(terms, structure, strict=True)
        for s in row.scoped_terms
    ]


def _are_counts(weights: Floats) -> bool:
    return bool(weights.sum() <= MAX_EXPANDED_ROWS and (weights % 1 == 0).all())
