"""The likelihood-ratio test of a model against a larger one that contains it."""

from __future__ import annotations

import numpy as np
from scipy import special

from nonnest._typing import Floats
from nonnest.comparison.candidates import Cluster
from nonnest.comparison.circumstances import Circumstances
from nonnest.comparison.differences import Differences, Numbers
from nonnest.comparison.pair import Pair
from nonnest.comparison.record import Rule, Test
from nonnest.comparison.results import NestedResult
from nonnest.comparison.tails import mixture_tail
from nonnest.errors import InputError

# The larger model may trail by this much log-likelihood, for rounding and loose convergence.
_SLACK = 1e-3
_NOT_NESTED = (
    "The models are not nested: neither is a special case of the other. Use the verdict of "
    "compare, or their AIC. If you know that they are, give lr_test or f_test assume_nested=True."
)
_ON_EDGE = (
    "The smaller model lies on the edge of the larger one's parameters, so the p-value is too "
    "large: for one such parameter, twice what it should be."
)


def lr_test(
    a: object,
    b: object,
    *,
    robust: bool | None = None,
    alpha: float = 0.05,
    cluster: Cluster = None,
    assume_nested: bool = False,
) -> NestedResult:
    """The likelihood-ratio test of two nested fits, in either order."""
    if robust is not None and not robust and cluster is not None:
        raise InputError("cluster= needs the robust test. Leave out robust=False.")
    pair = Pair(a, b, cluster=cluster)
    if assume_nested:
        pair.assume_nested()
    is_robust = pair.circumstances.is_robust if robust is None else robust
    return pair.run(ROBUST_LR if is_robust else LR, Rule(alpha))


class NestedTest(Test[NestedResult]):
    """A test that can choose only the larger model. Unknown nesting is taken on trust."""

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
        if numbers["lr"][0] * np.sign(extra) < -_SLACK:
            raise InputError(
                "The larger model fits worse than the smaller, so either they are not nested or "
                "it has missed its maximum. Refit it from the smaller one's estimates."
            )
        notes = (_ON_EDGE,) if circumstances.is_on_edge else ()
        base = self.figures(numbers, rule, circumstances)
        return NestedResult.extending(base, df=abs(extra), notes=notes)


class LikelihoodRatio(NestedTest):
    name, title, label, symbol = "lr", "the likelihood-ratio test", "LR", "chi2({})"

    def decides(self, circumstances: Circumstances) -> bool:
        return circumstances.is_nested

    def tails(self, numbers: Numbers, rule: Rule) -> Floats:
        df = np.maximum(np.abs(numbers["extra_params"]), 1)
        return special.chdtrc(df, self.statistics(numbers, rule))

    def result(self, numbers: Numbers, rule: Rule, circumstances: Circumstances) -> NestedResult:
        result = super().result(numbers, rule, circumstances)
        critical = float(special.chdtri(result.df, rule.alpha)) if result.df else None
        return NestedResult.extending(result, critical_value=critical, n_clusters=None)


class RobustLikelihoodRatio(NestedTest):
    """The same statistic, on the law that it has even if both models are wrong."""

    name, title = "robust_lr", "the robust likelihood-ratio test"
    label, symbol = "robust LR", "2 LR"
    needs_scores = True

    def decides(self, circumstances: Circumstances) -> bool:
        return circumstances.is_nested and circumstances.is_robust

    def reduce(self, differences: Differences) -> Numbers:
        return {"eigenvalues": differences.influence.eigenvalues}

    def tails(self, numbers: Numbers, rule: Rule) -> Floats:
        weights = numbers["eigenvalues"] * np.sign(numbers["extra_params"])[:, None]
        return mixture_tail(self.statistics(numbers, rule), weights, numbers.get("df"))


LR, ROBUST_LR = LikelihoodRatio(), RobustLikelihoodRatio()
