"""Probit with sample selection."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from nonnest._core import Family
from nonnest.data.arrays import Named, as_codes
from nonnest.estimation.specification import Equation
from nonnest.families.outcomes import Move, Outcomes
from nonnest.models.base import Model


class Selection(Model):
    """A row is selected if x b + e1 > 0, and then ends in war if z c + e2 > 0.

    `y` is 0 (status quo: not selected), 1 (capitulation) or 2 (war). The errors are standard
    normal with correlation rho, the last parameter. The matrices are used as given.
    """

    title = "Probit with selection"
    outcomes = Outcomes(
        ["status quo", "capitulation", "war"],
        [Move("selection", 0b001, 0b110), Move("outcome", 0b010, 0b100)],
    )
    _family = Family.selection()

    def __init__(
        self, y: ArrayLike, x: ArrayLike, z: ArrayLike, weights: ArrayLike | None = None
    ) -> None:
        ones = Named(np.broadcast_to(1.0, (len(as_codes(y, 3)), 1)), ("rho",))
        equations = [Equation("selection", x), Equation("outcome", z), Equation("", ones, stage=-1)]
        super().__init__(self._family, self.outcomes, y, equations, weights)

    @classmethod
    def from_formula(cls, formula: str, data: Any, weights: Any = None, order: Any = None) -> Self:
        """Build the model from "selected + outcome ~ selection's regressors | the outcome's"."""
        return cls._from_parts(formula, data, ["selection", "outcome"], weights, order)
