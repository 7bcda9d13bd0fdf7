"""Vuong's (1989) test of whether two models can be told apart at all."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from nonnest._typing import Floats
from nonnest.comparison.candidates import Cluster
from nonnest.comparison.circumstances import Circumstances
from nonnest.comparison.differences import Differences, Numbers
from nonnest.comparison.pair import Pair
from nonnest.comparison.record import Choices, Rule, Test
from nonnest.comparison.results import Result
from nonnest.comparison.tails import mixture_tail


def variance_test(
    a: object, b: object, *, alpha: float = 0.05, cluster: Cluster = None
) -> VarianceResult:
    """Test that two models give every row the same likelihood in the population.

    Parameters
    ----------
    a, b
        Fits of the same rows, which must supply scores.
    alpha, cluster
        As for `vuong`.

    Returns
    -------
    VarianceResult
        `statistic` is n times the variance of the rows' differences. A small `pvalue` says that
        the models differ, not which is better, so `preferred` is None.

    Examples
    --------
    >>> import pandas as pd
    >>> import nonnest
    >>> data = pd.read_csv("examples/crisis.csv")
    >>> a, b = (nonnest.Probit.from_formula(f"war ~ {x}", data).fit() for x in ("z1", "x2"))
    >>> nonnest.variance_test(a, b).pvalue < 0.05
    True
    """
    return Pair(a, b, cluster=cluster).run(VARIANCE, Rule(alpha))


class VarianceResult(Result):
    def conclusion(self, level: str) -> str:
        return (
            f"The models {'can' if self.pvalue <= self.alpha else 'cannot'} be told apart {level}."
        )


class Variance(Test[VarianceResult]):
    """It chooses neither model, so in a study a choice of the first stands for its rejection."""

    name, title, label, symbol = "variance", "the variance test", "variance", "n * variance"
    columns: ClassVar = {"variance_p": "pvalue"}
    needs_scores = True

    def reduce(self, differences: Differences) -> Numbers:
        return {"eigenvalues": differences.influence.eigenvalues}

    def leads(self, numbers: Numbers, rule: Rule) -> Floats:
        return np.ones(len(numbers["lr"]))

    def statistics(self, numbers: Numbers, rule: Rule) -> Floats:
        return np.where(numbers["identical"], 0.0, numbers["variance"])

    def tails(self, numbers: Numbers, rule: Rule) -> Floats:
        return mixture_tail(self.statistics(numbers, rule), numbers["eigenvalues"] ** 2)

    def choices(self, numbers: Numbers, rule: Rule) -> Choices:
        return super().choices(numbers, rule._replace(alternative="two-sided"))

    def result(self, numbers: Numbers, rule: Rule, circumstances: Circumstances) -> VarianceResult:
        return VarianceResult.extending(self.figures(numbers, rule, circumstances), preferred=None)


VARIANCE = Variance()
