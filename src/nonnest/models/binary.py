"""Probit and logit."""

from typing import Any, ClassVar, Self

from numpy.typing import ArrayLike

from nonnest._core import Family
from nonnest.estimation.specification import Equation
from nonnest.families.outcomes import Move, Outcomes
from nonnest.models.base import Model


class _Binary(Model):
    _family: ClassVar[Family]
    outcomes = Outcomes(["0", "1"], [Move("1", 0b01, 0b10)])

    def __init__(self, y: ArrayLike, x: ArrayLike, weights: ArrayLike | None = None) -> None:
        super().__init__(self._family, self.outcomes, y, [Equation("", x)], weights)

    @classmethod
    def from_formula(cls, formula: str, data: Any, weights: Any = None, order: Any = None) -> Self:
        """Build the model from "y ~ x1 + x2". For labels, `order` lists the 0 and then the 1."""
        return cls._from_parts(formula, data, ["regressors"], weights, order)


class Probit(_Binary):
    """Pr(y = 1) = Phi(x b). `x` is used as given, with no intercept added."""

    title = "Probit"
    _family = Family.binary("probit")


class Logit(_Binary):
    """Pr(y = 1) = 1 / (1 + exp(-x b)). `x` is used as given, with no intercept added."""

    title = "Logit"
    _family = Family.binary("logit")
