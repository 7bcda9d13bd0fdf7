"""Shi's (2015) test, which holds its level however alike two models are, collapsed or not."""

from __future__ import annotations

from functools import partial
from typing import ClassVar

import numpy as np

from nonnest._typing import Booleans, Floats
from nonnest.comparison.candidates import Cluster
from nonnest.comparison.circumstances import Circumstances
from nonnest.comparison.differences import Differences, Numbers
from nonnest.comparison.pair import Pair
from nonnest.comparison.procedures import shi_law
from nonnest.comparison.record import Rule, Test
from nonnest.comparison.results import DifferenceResult


def shi(
    a: object,
    b: object,
    *,
    alternative: str = "two-sided",
    alpha: float = 0.05,
    cluster: Cluster = None,
) -> DifferenceResult:
    """Test that two models fit equally well, removing the advantage of more parameters."""
    return Pair(a, b, cluster=cluster).run(SHI, Rule(alpha, alternative))


def adjusted_vuong(
    a: object,
    b: object,
    *,
    outcome: int | str | None = None,
    alternative: str = "two-sided",
    alpha: float = 0.05,
    cluster: Cluster = None,
) -> DifferenceResult:
    """Vuong's z with the bias and variance that estimation adds: the test for collapsed fits."""
    return Pair(a, b, outcome, cluster).run(ADJUSTED, Rule(alpha, alternative))


class Shi(Test[DifferenceResult]):
    """Keeps Vuong's weights, `eigenvalues` (B, P + Q). `statistics` are T(0)."""

    name, title, label, symbol = "shi", "Shi's test", "Shi", "T"
    columns: ClassVar = {"shi_p": "pvalue"}
    needs_scores = is_simulated = True
    prefix = ""  # of its variance and weights among the numbers

    def decides(self, circumstances: Circumstances) -> bool:
        return True

    def reduce(self, differences: Differences) -> Numbers:
        return {"eigenvalues": differences.influence.eigenvalues}

    def leads(self, numbers: Numbers, rule: Rule) -> Floats:
        return numbers["lr"] - numbers[f"{self.prefix}eigenvalues"].sum(axis=-1) / 2

    def variances(self, numbers: Numbers, rule: Rule) -> Floats:
        return numbers[f"{self.prefix}variance"]

    def tails(self, numbers: Numbers, rule: Rule) -> Floats:
        p = np.ones(len(numbers["lr"]))
        for i in np.flatnonzero(np.isfinite(numbers["lr"]) & ~numbers["identical"]):
            p[i] = self._replication(numbers, rule, int(i)).pvalue()
        return p

    def rejections(self, numbers: Numbers, rule: Rule) -> Booleans:
        lr = np.where(numbers["identical"], np.nan, numbers["lr"])
        parts = lr, self.variances(numbers, rule), numbers[f"{self.prefix}eigenvalues"]
        return shi_law.rejections(*parts, rule.alpha, rule.direction, numbers.get("df"))

    def result(
        self, numbers: Numbers, rule: Rule, circumstances: Circumstances
    ) -> DifferenceResult:
        base, n = self.figures(numbers, rule, circumstances), float(numbers["n"][0])
        statistic, critical = base.statistic, None
        if not base.indistinguishable:
            statistic, critical = self._shown(self._replication(numbers, rule, 0), rule.alpha)
        return DifferenceResult.extending(
            base,
            statistic=statistic,
            critical_value=critical,
            lead=float(self.leads(numbers, rule)[0]) / n,
            omega2=float(numbers["variance"][0]) / n,
            margin=partial(self._margin, numbers),
        )

    def _shown(self, single: shi_law.Statistic, alpha: float) -> tuple[float, float]:
        """The statistic to report, and its critical value."""
        c, critical = single.calibration(alpha)
        return float(single.value(c)), critical

    def _margin(self, numbers: Numbers, alpha: float) -> float:
        if numbers["identical"][0]:
            return 0.0
        single = self._replication(numbers, Rule(), 0)
        c, critical = single.calibration(alpha)
        return float(critical * single.standard_error(c) / numbers["n"][0])

    def _replication(self, numbers: Numbers, rule: Rule, i: int) -> shi_law.Statistic:
        variance, weights = self.variances(numbers, rule), numbers[f"{self.prefix}eigenvalues"]
        df = numbers["df"][i] if "df" in numbers else None
        return shi_law.Statistic(numbers["lr"][i], variance[i], weights[i], rule.direction, df)


class Adjusted(Shi):
    """Shi's test of a likelihood that the estimates need not maximise, reported as a z."""

    name, title, label, symbol = "adjusted", "the adjusted z test", "adjusted z", "z"
    columns: ClassVar = {}
    takes_collapsed, takes_nested = True, False
    prefix = "adjusted_"

    def decides(self, circumstances: Circumstances) -> bool:
        return circumstances.is_collapsed

    def reduce(self, differences: Differences) -> Numbers:
        influence, total = differences.influence, differences.sampling.total
        slope = np.hstack([total(fit.compared.derivatives[0]) for fit in differences.fits])
        variance = influence.spread(*influence.moments(differences.rows[:, None]), slope[:, None])[
            0
        ]
        return {
            "adjusted_eigenvalues": influence.adjusted_eigenvalues(),
            "adjusted_variance": variance[:, 0],
        }

    def _shown(self, single: shi_law.Statistic, alpha: float) -> tuple[float, float]:
        c, critical = single.calibration(alpha)
        return float(single.value()), critical * single.standard_error(c) / single.standard_error(0)


SHI, ADJUSTED = Shi(), Adjusted()
