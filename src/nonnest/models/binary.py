"""Probit and logit."""

from __future__ import annotations

from typing import ClassVar

from numpy.typing import ArrayLike

from nonnest._core import Family
from nonnest.estimation.specification import Equation
from nonnest.families.outcomes import Move, Outcomes
from nonnest.families.structure import Structure, sequential_choices
from nonnest.inference.fit import Fit
from nonnest.models.likelihood_model import LikelihoodModel


class _Binary(LikelihoodModel):
    formula_shape = "y ~ regressors"
    outcomes = Outcomes(["0", "1"], [Move("1", 0b01, 0b10)])
    _family: ClassVar[Family]

    def __init__(self, y: ArrayLike, x: ArrayLike, weights: ArrayLike | None = None) -> None:
        super().__init__(self._family, self.outcomes, y, [Equation("", x)], weights)

    def structure(self, fit: Fit | None = None) -> Structure:
        return sequential_choices(self.link, self.outcomes, self.matrices())


class Probit(_Binary):
    """Pr(y = 1) = Phi(x b). `x` is used as given, with no intercept added."""

    title = "Probit"
    _family = Family.binary("probit")


class Logit(_Binary):
    """Pr(y = 1) = 1 / (1 + exp(-x b)). `x` is used as given, with no intercept added."""

    title = "Logit"
    _family = Family.binary("logit")
