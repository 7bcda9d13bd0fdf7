"""Every statistical test, and the rule that picks the one on which a verdict rests."""

from __future__ import annotations

from nonnest.comparison.circumstances import Circumstances
from nonnest.comparison.procedures.clarke import CLARKE, CLARKE_BINOMIAL
from nonnest.comparison.procedures.least_squares import F
from nonnest.comparison.procedures.likelihood_ratio import LR, ROBUST_LR
from nonnest.comparison.procedures.shi import ADJUSTED, SHI
from nonnest.comparison.procedures.variance import VARIANCE
from nonnest.comparison.procedures.vuong import CAUTIOUS_VUONG, VUONG
from nonnest.comparison.record import Test

# A pair's verdict rests on the first of these that `decides` it.
_DECISIVE = (ROBUST_LR, F, LR, CAUTIOUS_VUONG, ADJUSTED, SHI)
# What a report gives beside the verdict, where it applies.
FOR_REFERENCE = (VARIANCE, VUONG, CLARKE, CLARKE_BINOMIAL)
TESTS: dict[str, Test] = {test.name: test for test in (*_DECISIVE, *FOR_REFERENCE)}


def verdict_test(circumstances: Circumstances) -> Test:
    """The test that holds its level for such a pair. If it objects, there is no verdict."""
    return next(test for test in _DECISIVE if test.decides(circumstances))


def usual_tests(circumstances: Circumstances) -> list[Test]:
    """What a study runs unless it is told otherwise."""
    tests = (verdict_test(circumstances), VUONG, CLARKE)
    return [test for test in tests if not test.objection(circumstances)]
