"""Three ways to a model's row data for some samples, from the cheapest to the most general."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from nonnest._typing import Floats, Integers
from nonnest.data import plain
from nonnest.models.base import Model
from nonnest.study.distributions import Columns
from nonnest.study.populations import Samples


@dataclass(frozen=True, eq=False)
class StoredRows:
    """All the rows that are resampled, from which the batch loop picks each sample's."""

    arrays: list[Floats]

    def __call__(self, samples: Samples) -> list[Floats]:
        return self.arrays


@dataclass(frozen=True)
class StackedColumns:
    """Each equation's columns by name, stacked once for all the models that use them."""

    model: Model

    def __call__(self, samples: Samples) -> list[Floats]:
        size = samples.uniforms.size
        given = [
            samples.shared(block.columns, plain.stack, block.columns, samples.columns, size)
            for block in self.model.given_blocks
        ]
        return self.model.complete(given, size)


@dataclass(frozen=True, eq=False)
class EvaluatedFormula:
    """A formula, evaluated under the transforms and levels that `model` has learnt."""

    model: Model

    def __call__(self, samples: Samples) -> list[Floats]:
        return samples.shared(self, self.model.matrices_for, samples.columns)


RowData: TypeAlias = StoredRows | StackedColumns | EvaluatedFormula


def for_new_rows(model: Model, pilot: Columns) -> StackedColumns | EvaluatedFormula:
    used = {name for block in model.given_blocks for name in block.columns} - {plain.INTERCEPT}
    if all(plain.is_plain(name, pilot) for name in used):
        return StackedColumns(model.without_rows())
    return EvaluatedFormula(model)


def take_rows(arrays: Sequence[Floats], rows: Integers | slice) -> list[Floats]:
    """A curve's x may be a frame."""
    return [getattr(array, "iloc", array)[rows] for array in arrays]


def vectors_of(arrays: Sequence[Floats]) -> list[Floats]:
    return [column for array in arrays for column in np.column_stack([array]).T]
