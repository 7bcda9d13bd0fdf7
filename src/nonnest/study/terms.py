"""Three ways to a model's matrices for some samples, from the cheapest to the most general."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from nonnest._typing import Floats
from nonnest.errors import InputError
from nonnest.models.likelihood_model import LikelihoodModel as Model
from nonnest.study.distributions import Columns
from nonnest.study.populations import Samples

INTERCEPT = "Intercept"


@dataclass(frozen=True, eq=False)
class Stored:
    """The matrices of a pool, from which the compiled loop picks each sample's rows."""

    matrices: list[Floats]

    def __call__(self, samples: Samples) -> list[Floats]:
        return self.matrices


@dataclass(frozen=True)
class Plain:
    """Each equation's columns by name, stacked once for all the models that use them."""

    equations: tuple[tuple[str, ...], ...]

    def __call__(self, samples: Samples) -> list[Floats]:
        return [samples.shared(names, _stack, samples, names) for names in self.equations]


@dataclass(frozen=True, eq=False)
class Evaluated:
    """A formula, evaluated under the transforms and levels that `model` has learnt."""

    model: Any

    def __call__(self, samples: Samples) -> list[Floats]:
        return samples.shared(self, self.on, samples.columns)

    def on(self, columns: Columns) -> list[Floats]:
        import pandas as pd

        frame = pd.DataFrame(columns, copy=False)
        if isinstance(self.model, Model):
            return self.model.matrices_for(frame)
        (matrix,) = self.model.source.parts_for(frame)
        return [np.empty((len(frame), 0)) if matrix is None else matrix]


Terms: TypeAlias = Stored | Plain | Evaluated


def is_plain(name: str, columns: Columns) -> bool:
    """Whether this term of a formula is a column of real numbers, with none missing."""
    column = columns.get(name)
    if name == INTERCEPT or not name.isidentifier() or not isinstance(column, np.ndarray):
        return False
    return column.dtype.kind in "fiu" and bool(np.isfinite(column).all())


def own_matrices(model: Any) -> list[Any]:
    """The matrices of a model's own rows. A curve's x may instead be a frame."""
    if isinstance(model, Model):
        return model.matrices()
    if np.shape(model.x)[:1] != model.y.shape:
        raise InputError("To resample its rows, a curve's x must have one row for each y.")
    return [model.x]


def vectors_of(matrices: list[Any]) -> list[Floats]:
    return [column for matrix in matrices for column in np.column_stack([matrix]).T]


def take_rows(matrix: Any, rows: Any) -> Any:
    return getattr(matrix, "iloc", matrix)[rows]


def terms_for_new_rows(model: Any, pilot: Columns) -> Plain | Evaluated:
    equations = [tuple(model.param_names)]
    if isinstance(model, Model):
        equations = [block.columns for block in model.equations]
        if model.specification.family.transforms[-1] != "identity":
            equations[-1] = (INTERCEPT,)
    used = {name for names in equations for name in names} - {INTERCEPT}
    if all(is_plain(name, pilot) for name in used):
        return Plain(tuple(equations))
    return Evaluated(model)


def _stack(samples: Samples, names: tuple[str, ...]) -> Floats:
    shape = samples.uniforms.size, len(names)
    if names == (INTERCEPT,):
        return np.broadcast_to(1.0, shape)
    if len(names) == 1:
        return np.asarray(samples.columns[names[0]], float)[:, None]
    matrix = np.empty(shape, order="F")
    for name, column in zip(names, matrix.T, strict=True):
        column[:] = 1.0 if name == INTERCEPT else samples.columns[name]
    return matrix
