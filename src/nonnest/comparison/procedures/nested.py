"""What the tests of a model against a larger one that contains it have in common."""

from __future__ import annotations

import numpy as np

from nonnest._typing import Floats
from nonnest.comparison.circumstances import Circumstances
from nonnest.comparison.differences import Numbers
from nonnest.comparison.record import Rule, Test
from nonnest.comparison.results import NestedResult
from nonnest.errors import InputError

# The larger model may trail by this much log-likelihood, for rounding and loose convergence.
_SLACK = 1e-3
_NOT_NESTED = (
    "The models are not nested: neither is a special case of the other. Use the verdict of "
    "compare, or their AIC. If you know that they are, give lr_test or f_test assume_nested=True."
)


class NestedTest(Test[NestedResult]):
    """A test that can choose only the larger model. Unknown nesting is taken on trust."""

    needs_nesting = uses_larger_fit = takes_undetermined = True

    def objection(self, circumstances: Circumstances) -> str | None:
        if objection := super().objection(circumstances):
            return objection
        if not circumstances.counts_params:
            return "This test counts parameters, which a bare vector lacks. Pass fits."
        return _NOT_NESTED if circumstances.relation == "non-nested" else None

    def leads(self, numbers: Numbers, rule: Rule) -> Floats:
        return numbers["extra_params"]

    def statistics(self, numbers: Numbers, rule: Rule) -> Floats:
        return np.maximum(2 * numbers["lr"] * np.sign(numbers["extra_params"]), 0.0)

    def result(self, numbers: Numbers, rule: Rule, circumstances: Circumstances) -> NestedResult:
        extra = int(numbers["extra_params"][0])
        if not extra and not numbers["identical"][0]:
            raise InputError(_NOT_NESTED)
        # At a jump in the density, a search can only come near the supremum.
        is_exact = self.uses_larger_fit and not circumstances.support_moves
        if is_exact and numbers["lr"][0] * np.sign(extra) < -_SLACK:
            raise InputError(
                "The larger model fits worse than the smaller, so either they are not nested or "
                "it has missed its maximum. Refit it from the smaller one's estimates."
            )
        return NestedResult.extending(self.figures(numbers, rule, circumstances), df=abs(extra))
