"""Penalties that give a separated likelihood a finite maximum."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from nonnest._core import Likelihood
from nonnest._core.penalties import Jeffreys, Prior, Term
from nonnest._typing import Booleans, Floats
from nonnest.errors import InputError, check_choice, option
from nonnest.estimation.specification import Penalty, Specification
from nonnest.families.transforms import IDENTITY

PENALTIES = ("firth", "cauchy", "logf")

# The published priors are stated for utilities whose errors each have variance 1.
_PRIOR_SCALE = np.sqrt(2)
# With several indices, Firth's Hessian holds the cube of this many numbers.
MAX_FIRTH_PARAMS = 300
_MOST_EXACT_WORK = 2e8  # Rows times the cube of the parameters, for a model of one index.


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
        return _Firth(sets)
    penalised = np.array([transform is IDENTITY for transform in specification.transforms])
    has_unit = np.repeat(np.isin(range(len(specification.widths)), measured), specification.widths)
    penalised &= ~(has_unit & intercepts)
    scales = np.where(intercepts, 10.0, 2.5) if name == "cauchy" else 1.0
    return _CoefficientPrior(name, _PRIOR_SCALE * penalised / scales, has_unit)


@dataclass(frozen=True, eq=False)
class _CoefficientPrior(Penalty):
    """Independent priors on the coefficients times `factors`, of which 0 leaves one free."""

    name: str
    factors: Floats
    has_unit: Booleans  # Whether each is in the units of the first response.

    def bind(self, likelihood: Likelihood) -> Term:
        return Prior(likelihood, self.name == "cauchy", self.factors, self.has_unit)


@dataclass(frozen=True)
class _Firth(Penalty):
    """Jeffreys' prior: half the log determinant of the expected information about theta."""

    outcome_sets: tuple[int, ...]
    name = "firth"
    # As a game's payoffs grow, so does the information about the later moves that lead to them.
    is_bounded = False
    needs_every_value = True

    def bind(self, likelihood: Likelihood) -> Term:
        return Jeffreys(likelihood, self.outcome_sets, _MOST_EXACT_WORK)
