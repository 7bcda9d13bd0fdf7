"""Equations that only some outcomes need, as only selected rows need the outcome equation.

Such an equation's matrix may hold NaN in the other rows. Whatever it holds there must not reach
the fit, since even a value that is multiplied by zero would change the scaling and the rank.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from nonnest._core.stand_ins import with_stand_ins
from nonnest._typing import Booleans, Floats, Integers

# The codes of the outcomes that need an equation, by its position. All need any other equation.
Needs: TypeAlias = Mapping[int, Collection[int]]


class SetAside(NamedTuple):
    """The rows that do not need an equation, and their own values of its columns."""

    rows: Integers
    values: Floats

    @property
    def lacking(self) -> Integers:
        """The rows in which the equation has no value."""
        return self.rows[~np.isfinite(self.values).all(axis=1)]

    def restore(self, matrix: Floats) -> None:
        """Put the rows' own values in place of their stand-ins. A row that lacks one gets NaN."""
        matrix[self.rows] = self.values
        matrix[self.lacking] = np.nan


def rows_needing(needed_by: Collection[int], codes: Integers) -> Booleans:
    """Which rows have one of these outcome codes. A code of -1, for unknown, is none of them."""
    table = np.zeros(max(*needed_by, codes.max(initial=0), 0) + 2, bool)
    table[list(needed_by)] = True
    return table.take(codes)


def set_aside(
    matrix: Floats, needed_by: Collection[int], codes: Integers, weights: Floats | None
) -> tuple[Floats, SetAside]:
    """A matrix to fit with, in which copies of the rows that need it stand in for the others.

    Unlike zeros, copies leave an intercept constant, a dummy a dummy, and each column's size and
    the rank those of the needed rows. If no row needs it, the outcomes only hold a place until
    others are simulated, and the matrix stays as it is.
    """
    bits = sum([1 << code for code in needed_by])
    held, rows, values = with_stand_ins(matrix, codes, bits, weights)
    return held, SetAside(rows, values)
