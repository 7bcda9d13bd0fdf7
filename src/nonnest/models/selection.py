"""Probit with sample selection."""

from types import MappingProxyType

from numpy.typing import ArrayLike

from nonnest._core import Family
from nonnest.estimation.specification import Equation
from nonnest.families.outcomes import Move, Outcomes
from nonnest.families.structure import Structure, sequential_choices
from nonnest.inference.fit import Fit
from nonnest.models.likelihood_model import LikelihoodModel


class Selection(LikelihoodModel):
    """A row is selected if x b + e1 > 0, and then ends in war if z c + e2 > 0.

    `y` is 0 (status quo: not selected), 1 (capitulation) or 2 (war). The errors are standard
    normal with correlation rho, the last parameter. The matrices are used as given, and `z` may
    hold NaN in rows that are not selected.
    """

    title = "Probit with selection"
    formula_shape = "selected + outcome ~ selection | outcome"
    outcomes = Outcomes(
        ["status quo", "capitulation", "war"],
        [Move("selection", 0b001, 0b110), Move("outcome", 0b010, 0b100)],
    )
    needs = MappingProxyType({1: (1, 2)})
    _family = Family.selection()

    def __init__(
        self, y: ArrayLike, x: ArrayLike, z: ArrayLike, weights: ArrayLike | None = None
    ) -> None:
        equations = [Equation("selection", x), Equation("outcome", z), Equation("rho", None, 0, -1)]
        super().__init__(self._family, self.outcomes, y, equations, weights)

    def structure(self, fit: Fit | None = None) -> Structure:
        """With rho at zero, it is one probit after another."""
        own = super().structure()
        terms = own.terms[:2]
        columns, rows = [term.columns for term in terms], [term.rows for term in terms]
        independent = sequential_choices("probit", self.outcomes, columns, rows)
        return own._replace(reductions=[independent], lists_all_reductions=True)
