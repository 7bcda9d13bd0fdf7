"""Penalties that give a separated likelihood a finite maximum.

Each is called as `penalty(likelihood, theta, order)` and returns its value, gradient and Hessian
in theta, up to `order`. Its value is -inf where it is undefined.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import ClassVar

import numpy as np
from scipy.special import expit

from nonnest._core import Likelihood
from nonnest._typing import Booleans, Floats
from nonnest.errors import InputError, check_choice, option
from nonnest.estimation.information import half_log_determinant
from nonnest.estimation.specification import Derivatives, Penalty, Specification, zero_derivatives
from nonnest.families.transforms import IDENTITY

PENALTIES = ("firth", "cauchy", "logf")

# The published priors are stated for utilities whose errors each have variance 1.
_PRIOR_SCALE = np.sqrt(2)
# With several indices, Firth's Hessian holds the cube of this many numbers.
MAX_FIRTH_PARAMS = 300


def make_penalty(
    name: str,
    specification: Specification,
    outcome_sets: Sequence[int],
    intercepts: Booleans,
    measured: Sequence[int] = (),
) -> Penalty:
    """The penalty called `name`, for a model whose outcomes are these sets of leaves.

    The `measured` equations are in the units of the first response. Their slopes are judged against
    its standard deviation, and their intercepts, which follow its origin, go free.
    """
    check_choice("penalty", name, PENALTIES)
    if name == "firth":
        sets = tuple(map(int, outcome_sets))
        firth = option("penalty", "firth")
        remedy = f"Use {option('penalty', 'cauchy')} or {option('penalty', 'logf')}."
        if specification.family.n_responses:
            raise InputError(f"{firth} is for models of a choice, not of a number. {remedy}")
        if any(first & second for first, second in combinations(sets, 2)):
            raise InputError(
                f"{firth} needs the expected information, which overlapping outcomes leave "
                f"undefined. {remedy}"
            )
        if specification.n_params > MAX_FIRTH_PARAMS and len(specification.widths) > 1:
            raise InputError(
                f"{firth} takes at most {MAX_FIRTH_PARAMS} parameters in several equations, and "
                f"the model has {specification.n_params}. {remedy}"
            )
        return Firth(sets)
    penalised = np.array([transform is IDENTITY for transform in specification.transforms])
    has_unit = np.repeat(np.isin(range(len(specification.widths)), measured), specification.widths)
    penalised &= ~(has_unit & intercepts)
    if name == "logf":
        return LogF(penalised, has_unit[penalised])
    return Cauchy(penalised, has_unit[penalised], np.where(intercepts, 10.0, 2.5)[penalised])


class _Prior:
    is_bounded: ClassVar[bool] = True
    needs_every_value: ClassVar[bool] = False

    def __str__(self) -> str:
        return type(self).__name__.lower()


@dataclass(frozen=True, eq=False)
class _CoefficientPrior(_Prior):
    """Independent priors on the `penalised` parameters, which are linear in theta."""

    penalised: Booleans
    has_unit: Booleans  # For each of them, whether it is in the units of the first response.

    def log_density(self, c: Floats) -> tuple[Floats, Floats, Floats]:
        """The log density of each scaled coefficient, with its two derivatives."""
        raise NotImplementedError

    def __call__(self, likelihood: Likelihood, theta: Floats, order: int) -> Derivatives:
        factors = np.full(len(self.has_unit), _PRIOR_SCALE)
        if self.has_unit.any():
            factors[self.has_unit] /= _spread_of_response(likelihood)
        to_scaled = factors[:, None] * likelihood.coefficient_jacobian()[self.penalised]
        scaled = factors * likelihood.coefficients(theta)[self.penalised]
        values, slopes, curvatures = self.log_density(scaled)
        gradient, hessian = zero_derivatives(len(theta), order)
        if order > 0:
            gradient += slopes @ to_scaled
        if order > 1:
            hessian += (to_scaled.T * curvatures) @ to_scaled
        return float(values.sum()), gradient, hessian


def _spread_of_response(likelihood: Likelihood) -> float:
    assert likelihood.responses is not None
    y = likelihood.responses[0]
    seen = np.isfinite(y)
    return float(np.cov(y[seen], aweights=likelihood.weights[seen], ddof=0)) ** 0.5 or 1.0


@dataclass(frozen=True, eq=False)
class Cauchy(_CoefficientPrior):
    """Cauchy priors centred on zero."""

    scales: Floats

    def log_density(self, c: Floats) -> tuple[Floats, Floats, Floats]:
        spread = self.scales**2 + c**2
        curvatures = 2 * (c**2 - self.scales**2) / spread / spread
        return -np.log1p((c / self.scales) ** 2), -2 * c / spread, curvatures


class LogF(_CoefficientPrior):
    """Log-F(1, 1) priors."""

    def log_density(self, c: Floats) -> tuple[Floats, Floats, Floats]:
        return c / 2 - np.logaddexp(0, c), -np.tanh(c / 2) / 2, -expit(c) * expit(-c)


@dataclass(frozen=True)
class Firth(_Prior):
    """Jeffreys' prior: half the log determinant of the expected information about theta."""

    outcome_sets: tuple[int, ...]
    # As a game's payoffs grow, so does the information about the later moves that lead to them.
    is_bounded: ClassVar[bool] = False
    needs_every_value: ClassVar[bool] = True

    def __call__(self, likelihood: Likelihood, theta: Floats, order: int) -> Derivatives:
        with np.errstate(over="ignore", invalid="ignore"):
            return half_log_determinant(likelihood, self.outcome_sets, theta, order)
