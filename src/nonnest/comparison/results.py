"""What the tests return."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from nonnest.comparison import decisions
from nonnest.comparison.reduction import Numbers
from nonnest.errors import check_share

if TYPE_CHECKING:
    from nonnest.report.document import Document

_CHOICES = {1: "a", -1: "b", 0: None}


@dataclass(frozen=True, kw_only=True, repr=False)
class Result:
    """A test's `statistic` and `pvalue`, and the model `preferred` at `alpha`: "a", "b" or None."""

    test: str
    statistic: float
    pvalue: float
    alpha: float
    nobs: float | None = None
    preferred: str | None = None
    indistinguishable: bool = False
    alternative: str = "two-sided"
    outcome: str | None = None
    n_clusters: int | None = None
    notes: tuple[str, ...] = ()

    def summary(self) -> Document:
        """The figures and what they mean, as text that a notebook shows as a table."""
        from nonnest.comparison.result_summary import summarise_result

        return summarise_result(self)

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()


@dataclass(frozen=True, kw_only=True, repr=False)
class DifferenceResult(Result):
    """A test of equal fit. `difference` is how much better a fits, in log-likelihood a row.

    It is corrected as the test is. `omega2` is the variance of the rows' differences.
    """

    difference: float
    omega2: float
    correction: str | None = None
    critical_value: float | None
    constant: float = 0.0
    margin: Callable[[float], float] = field(compare=False)

    def conf_int(self, alpha: float | None = None) -> tuple[float, float]:
        """The differences that a two-sided test at `alpha`, by default this one's, would accept."""
        margin = self.margin(check_share("alpha", self.alpha if alpha is None else alpha))
        return self.difference - margin, self.difference + margin


@dataclass(frozen=True, kw_only=True, repr=False)
class ClarkeResult(Result):
    """`statistic` is the count B of the `n` rows that favour a; `ties` are left out of both.

    `z` is the calibrated statistic, and None under the binomial method.
    """

    n: float
    ties: float
    z: float | None
    pvalue_binomial: float
    method: str
    correction: str
    constant: float = 0.0


@dataclass(frozen=True, kw_only=True, repr=False)
class NestedResult(Result):
    """A test with degrees of freedom `df`: a pair for F. A robust test has no `critical_value`."""

    df: Any
    critical_value: float | None


def judge(
    numbers: Numbers,
    test: str,
    alpha: float,
    alternative: str = "two-sided",
    correction: str = "none",
    matched: bool = False,
) -> dict[str, Any]:
    """The fields that every test of a pair shares."""
    choice = decisions.decide(
        numbers, test, alpha=alpha, alternative=alternative, correction=correction, matched=matched
    )
    pvalue = decisions.pvalues(numbers, test, alternative=alternative, correction=correction)
    return {
        "statistic": float(decisions.statistics(numbers, test, correction)[0]),
        "pvalue": float(pvalue[0]),
        "preferred": None if test == "variance" else _CHOICES[int(choice[0])],
        "alpha": alpha,
        "nobs": float(numbers["n"][0]),
        "indistinguishable": bool(numbers["identical"][0]),
        "alternative": alternative,
        "n_clusters": int(numbers["df"][0]) + 1 if "df" in numbers else None,
    }
