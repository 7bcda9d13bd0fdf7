"""One equation's matrix: learnt from the rows of a fit, and rebuilt alike for new rows."""

import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec
from formulaic.errors import DataMismatchWarning
from formulaic.materializers import PandasMaterializer
from formulaic.utils.null_handling import find_nulls
from formulaic.utils.stateful_transforms import stateful_eval

from nonnest._typing import Floats
from nonnest.data import syntax
from nonnest.data.arrays import MAX_PARAMS
from nonnest.data.frames import rows_named
from nonnest.errors import InputError

Columns = Mapping[str, pd.Series]

# Beyond this many, repeating rows by their weights to learn a transform takes too much memory.
MAX_EXPANDED_ROWS = 10_000_000


class EquationMatrix:
    """Turns the columns of the data into the regressors that one part of a formula asks for."""

    def __init__(self, part: str) -> None:
        self.part = part
        self.terms = list(syntax.parse(part))
        self.factors = list(dict.fromkeys(f for term in self.terms for f in term.factors))
        self.names: tuple[str, ...] = ()
        self.uses: list[frozenset[str]] = []
        self._spec: ModelSpec | None = None

    @property
    def has_code(self) -> bool:
        return any(map(syntax.is_code, self.factors))

    def learn(
        self, columns: Columns, context: Mapping[str, Any], labels: pd.Index, weights: Floats | None
    ) -> Floats:
        """The matrix of the fitted rows. Fixes the names, levels and transforms."""
        self._check_levels(columns)
        if self.has_code or any(len(term.factors) > 1 for term in self.terms):
            matrix = self._learn_spec(columns, context, labels, weights)
            assert self._spec is not None
            layout = [(name, row.term) for row in self._spec.structure for name in row.columns]
        else:
            matrix = self.build(columns, context, labels)
            layout = [(name, term) for name, term, _ in self._main_effects(columns)]
        self.names = tuple(name for name, _ in layout)
        self.uses = [frozenset(columns.keys() & _variables(term)) for _, term in layout]
        return matrix

    def build(self, columns: Columns, context: Mapping[str, Any], labels: pd.Index) -> Floats:
        """The matrix of any rows whose columns have the types of the fitted ones."""
        if self._spec is not None:
            return self._materialise(self._spec, columns, context, labels)[0]
        return np.stack(
            [np.broadcast_to(values, len(labels)) for _, _, values in self._main_effects(columns)],
            dtype=np.float64,
        ).T

    def _main_effects(self, columns: Columns) -> Iterator[tuple[str, Any, Any]]:
        """Formulaic's coding of bare columns, at a small part of its cost in time and memory."""
        spans_constant = False
        for term in self.terms:
            name = term.factors[0].expr
            if not _variables(term):
                if not spans_constant:
                    yield "Intercept", term, 1.0
                spans_constant = True
            elif isinstance(values := columns[name].array, pd.Categorical):
                skipped, mark = (1, "T.") if spans_constant else (0, "")
                for code, level in list(enumerate(values.categories))[skipped:]:
                    yield f"{name}[{mark}{level}]", term, values.codes == code
                spans_constant = True
            else:
                yield name, term, np.asarray(values)

    def _learn_spec(
        self, columns: Columns, context: Mapping[str, Any], labels: pd.Index, weights: Floats | None
    ) -> Floats:
        blank = ModelSpec(formula=syntax.parse(self.part), na_action="ignore", output="pandas")
        matrix, self._spec = self._materialise(blank, columns, context, labels)
        if weights is None or not self._spec.transform_state or not _are_counts(weights):
            return matrix
        # Means, knots and the like are those of the data that frequency weights abbreviate.
        rows = np.repeat(np.arange(len(labels)), weights.astype(np.intp))
        expanded = {name: pd.Series(column.array[rows]) for name, column in columns.items()}
        state: dict[str, Any] = {}
        for factor in filter(syntax.is_code, self.factors):
            evaluate(factor.expr, expanded, context, state)
        self._spec = self._spec.update(transform_state=state)
        return self.build(columns, context, labels)

    def _materialise(
        self, spec: ModelSpec, columns: Columns, context: Mapping[str, Any], labels: pd.Index
    ) -> tuple[Floats, ModelSpec]:
        used = {
            name: columns[name]
            for term in self.terms
            for name in _variables(term)
            if name in columns
        }
        frame = pd.DataFrame(used, index=pd.RangeIndex(len(labels)), copy=False)
        materializer = PandasMaterializer(frame, context=context)
        with _evaluating(self.part):
            result = materializer.get_model_matrix(spec)
            matrix = result.to_numpy(dtype=np.float64)
        undefined = {
            name: ~np.isfinite(values)
            for name, values in zip(result.columns, matrix.T, strict=True)
        }
        for code, factor in materializer.factor_cache.items():
            if factor.metadata.kind.value == "categorical":
                # A missing level would pass for the base level.
                undefined[code] = np.isin(frame.index, list(find_nulls(factor.values)))
        for name, rows in undefined.items():
            if rows.any():
                raise not_finite(name, rows, labels)
        return matrix, result.model_spec

    def _check_levels(self, columns: Columns) -> None:
        width = 0
        for term in self.terms:
            levels = {name: columns[name].nunique() for name in _categories(term, columns)}
            width += math.prod(levels.values())
            if width > MAX_PARAMS:
                raise InputError(
                    f"With the categories of {term}, an equation has over {MAX_PARAMS:,} columns. "
                    "Is that an identifier, or numbers stored as text?"
                )
            if 1 in levels.values():
                raise InputError(
                    f"The category {min(levels, key=levels.__getitem__)!r} has a single level in "
                    "the complete rows: remove it from the formula."
                )


def evaluate(code: str, columns: Columns, context: Mapping[str, Any], state: dict[str, Any]) -> Any:
    """The value of one factor. Transforms keep what they learn in `state`."""
    names = PandasMaterializer(pd.DataFrame(columns), context=context).layered_context
    with _evaluating(code):
        return stateful_eval(code, names, None, state, None)


def not_finite(name: str, rows: np.ndarray, labels: pd.Index) -> InputError:
    return InputError(
        f"{name!r} is infinite or undefined in {rows_named(rows, labels)}. "
        "Correct or leave out those rows, or choose a transform that is defined for them."
    )


@contextmanager
def _evaluating(text: str) -> Iterator[None]:
    """Turns whatever the user's expressions raise into an error that quotes them."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        # Formulaic only warns of an unknown level, and then codes it as the base.
        warnings.simplefilter("error", DataMismatchWarning)
        warnings.simplefilter("error", np.exceptions.ComplexWarning)
        try:
            yield
        except DataMismatchWarning as error:
            unknown = str(error).partition("): ")[2].partition(". They")[0]
            raise InputError(f"In {text!r}, {unknown} is not among the known levels.") from error
        except Exception as error:
            reason = str(error).partition("\n")[0]
            raise InputError(f"Cannot evaluate {text!r}: {reason}") from error


def _variables(term: Any) -> list[str]:
    return [name for factor in term.factors for name in syntax.names_in(factor).values]


def _categories(term: Any, columns: Columns) -> Iterator[str]:
    for factor in term.factors:
        if syntax.is_code(factor):
            yield from (name for name in syntax.names_in(factor).categories if name in columns)
        elif factor.expr in columns and columns[factor.expr].dtype == "category":
            yield factor.expr


def _are_counts(weights: Floats) -> bool:
    return bool(weights.sum() <= MAX_EXPANDED_ROWS and (weights % 1 == 0).all())
