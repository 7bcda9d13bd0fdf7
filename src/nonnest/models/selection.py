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
    """A row is selected if x b + e1 > 0, and then has the outcome 1 if z c + e2 > 0.

    The errors are standard normal with correlation rho, the last parameter.

    Parameters
    ----------
    y
        0 if the row is not selected; otherwise 1 for the outcome 0, and 2 for the outcome 1.
    x, z
        Each equation's regressors, used as given. In unselected rows `z` may hold NaN.
    weights, weight_type
        A weight for each row, and whether they are "frequency" or "sampling" weights. By default
        whole numbers are frequencies, and any others sampling weights.

    Examples
    --------
    >>> import pandas as pd
    >>> import nonnest
    >>> data = pd.read_csv("examples/crisis.csv")
    >>> nonnest.Selection.from_formula("a + r ~ x1 + x2 | z1", data).outcomes.names
    ('not a', 'a, not r', 'a, r')
    """

    title = "Probit with selection"
    formula_shape = "selected + outcome ~ selection | outcome"
    outcomes = Outcomes(
        ["status quo", "capitulation", "war"],
        [Move("selection", 0b001, 0b110), Move("outcome", 0b010, 0b100)],
    )
    # Data and options may use the names above, which are those of the default game.
    _neutral_outcomes = outcomes.labelled(["not selected", "selected, 0", "selected, 1"])
    is_named_by_columns = True
    needs = MappingProxyType({1: (1, 2)})
    _family = Family.selection()

    def __init__(
        self,
        y: ArrayLike,
        x: ArrayLike,
        z: ArrayLike,
        weights: ArrayLike | None = None,
        weight_type: str | None = None,
    ) -> None:
        equations = [Equation("selection", x), Equation("outcome", z), Equation("rho", None, 0, -1)]
        super().__init__(self._family, self._neutral_outcomes, y, equations, weights, weight_type)

    def structure(self, fit: Fit | None = None) -> Structure:
        """With rho at zero, it is one probit after another."""
        own = super().structure()
        terms = own.terms[:2]
        columns, rows = [term.columns for term in terms], [term.rows for term in terms]
        independent = sequential_choices("probit", self.outcomes, columns, rows)
        return own._replace(reductions=[independent], lists_all_reductions=True)
