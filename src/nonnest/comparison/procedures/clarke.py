"""Clarke's (2007) sign test, as published and calibrated for estimation."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from nonnest._typing import Booleans, Floats, Integers
from nonnest.comparison.candidates import Cluster
from nonnest.comparison.circumstances import Circumstances
from nonnest.comparison.differences import Differences, Numbers
from nonnest.comparison.pair import Pair
from nonnest.comparison.record import Rule, Test, penalty
from nonnest.comparison.results import Result, pvalue_text
from nonnest.comparison.sample import blocks, each_times
from nonnest.comparison.tails import binomial_tail, matched_level
from nonnest.errors import InputError, check_choice, option

# A log-likelihood near 0 is the logarithm of a probability near 1, and has its absolute error.
_TIE_ABSOLUTE, _TIE_RELATIVE, _TIE_WIDEST = 1e-15, 1e-11, 1e-8


def clarke(
    a: object,
    b: object,
    *,
    correction: str = "auto",
    outcome: int | str | None = None,
    alternative: str = "two-sided",
    alpha: float = 0.05,
    cluster: Cluster = None,
    method: str = "calibrated",
    constant: float = 0.0,
    matched: bool = False,
) -> ClarkeResult:
    """Test that each of two non-nested models fits half the rows better.

    Parameters
    ----------
    a, b, correction, outcome, alternative, alpha, cluster, constant
        As for `vuong`.
    method
        "calibrated" allows for the parameters having been estimated, which takes the fits' scores.
        "binomial" is the test as published, whose p-value is far too small.
    matched
        With the binomial method, take Clarke and Signorino's critical count.

    Returns
    -------
    ClarkeResult
        With the count as `statistic`, `pvalue`, `pvalue_binomial` and `preferred`.

    Examples
    --------
    >>> import pandas as pd
    >>> import nonnest
    >>> data = pd.read_csv("examples/crisis.csv")
    >>> a, b = (nonnest.Probit.from_formula(f"war ~ {x}", data).fit() for x in ("z1", "x2"))
    >>> nonnest.clarke(a, b).preferred
    'a'
    """
    methods = {test.method: test for test in (CLARKE, CLARKE_BINOMIAL)}
    check_choice("method", method, methods)
    if method == "binomial" and cluster is not None:
        raise InputError(
            f"{option('method', method)} assumes independent rows, and cannot use "
            f"{option('cluster')}. The default method can."
        )
    pair = Pair(a, b, outcome, cluster)
    return pair.run(methods[method], Rule(alpha, alternative, correction, matched), constant)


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

    @property
    def statistic_text(self) -> str:
        return f"B = {self.statistic:,.12g} of {self.n:,.12g}"

    def figures(self) -> Iterator[tuple[str, str]]:
        if self.z is not None:
            yield "p-value, calibrated", f"{pvalue_text(self.pvalue)} (z = {self.z:.3f})"
        yield "p-value, binomial", f"{pvalue_text(self.pvalue_binomial)} (ignores estimation)"
        yield "Ties left out", f"{self.ties:,.12g}"


class SignTest(Test[ClarkeResult]):
    """Keeps `above_C` and `below_C`: the rows on each side of the threshold of correction C."""

    method: str
    takes_collapsed = takes_correction = True
    takes_nested = False

    def reduce(self, differences: Differences) -> Numbers:
        count = differences.shared(_count)
        return count.by_correction("above", count.above) | count.by_correction("below", count.below)

    def leads(self, numbers: Numbers, rule: Rule) -> Floats:
        return (numbers[f"above_{rule.correction}"] - numbers[f"below_{rule.correction}"]) / 2

    def result(self, numbers: Numbers, rule: Rule, circumstances: Circumstances) -> ClarkeResult:
        base = self.figures(numbers, rule, circumstances)
        above, n = (float(x[0]) for x in _votes(numbers, rule._replace(alternative="greater")))
        is_calibrated = self.needs_scores
        if base.n_clusters and not is_calibrated:
            ignored = "The binomial law ignores the clusters with which the models were fitted."
            base = Result.extending(base, n_clusters=None, notes=(*base.notes, ignored))
        return ClarkeResult.extending(
            base,
            test=CLARKE.name,
            statistic=_plain(above),
            n=_plain(n),
            ties=_plain(round(float(numbers["n"][0]) - n, 6)),
            z=base.statistic if is_calibrated else None,
            pvalue_binomial=float(CLARKE_BINOMIAL.pvalues(numbers, rule)[0]),
            method=self.method,
        )


class Binomial(SignTest):
    name, title, label = "clarke_binomial", "Clarke's binomial test", "Clarke, binomial"
    columns: ClassVar = {"clarke_b": "statistic", "clarke_n": "n", "clarke_p_binomial": "pvalue"}
    method, can_match = "binomial", True
    needs_maxima = heeds_clusters = False

    def statistics(self, numbers: Numbers, rule: Rule) -> Floats:
        return numbers[f"above_{rule.correction}"]

    def tails(self, numbers: Numbers, rule: Rule) -> Floats:
        return rule.sides * binomial_tail(*_votes(numbers, rule))

    def rejections(self, numbers: Numbers, rule: Rule) -> Booleans:
        if not rule.matched:
            return super().rejections(numbers, rule)
        count, n = _votes(numbers, rule)
        return count >= matched_level(n, rule.alpha / rule.sides)[0]


class Calibrated(SignTest):
    """Also keeps `count_variance_C`: the variance of `above_C`, estimation included."""

    name, title, label = "clarke", "Clarke's test", "Clarke"
    columns: ClassVar = {"clarke_p": "pvalue"}
    method, needs_scores = "calibrated", True

    def reduce(self, differences: Differences) -> Numbers:
        count = differences.shared(_count)
        variances = _count_variances(differences, count)
        return super().reduce(differences) | count.by_correction("count_variance", variances)

    def variances(self, numbers: Numbers, rule: Rule) -> Floats:
        return numbers[f"count_variance_{rule.correction}"]


CLARKE, CLARKE_BINOMIAL = Calibrated(), Binomial()


class _Count(NamedTuple):
    """The rows on each side (2, B, K, n) of K distinct thresholds, and their totals (B, K).

    `places` gives each correction's threshold. Ties are on neither side.
    """

    thresholds: Floats
    places: dict[str, int]
    sides: Booleans
    above: Floats
    below: Floats

    def by_correction(self, name: str, values: Floats) -> Numbers:
        return {f"{name}_{correction}": values[:, k] for correction, k in self.places.items()}


def _count(differences: Differences) -> _Count:
    rows, n, corrections = differences.rows, differences.n, differences.corrections
    prices = [penalty(name, differences.extra_params, n) / n for name in corrections]
    thresholds, places = np.unique(prices, return_inverse=True)
    batch, n_rows = rows.shape
    sides = np.empty((2, batch, len(thresholds), n_rows), bool)
    for k, threshold in enumerate(thresholds):
        np.greater(rows, threshold, out=sides[0, :, k])
        np.less(rows, threshold, out=sides[1, :, k])
    ties = _ties(differences)
    sides[:, differences.numbers["identical"]] = False
    sides[:, ties // n_rows, :, ties % n_rows] = False
    above, below = differences.sampling.count(sides)
    return _Count(thresholds, dict(zip(corrections, places, strict=True)), sides, above, below)


def _ties(differences: Differences) -> Integers:
    """The flat positions of the rows whose difference is rounding error."""
    rows = differences.rows
    near = np.flatnonzero((rows < _TIE_WIDEST) & (rows > -_TIE_WIDEST))
    size = np.maximum(*(np.abs(fit.compared.llobs.flat[near]) for fit in differences.fits))
    return near[np.abs(rows.flat[near]) <= _TIE_ABSOLUTE + _TIE_RELATIVE * size]


def _count_variances(differences: Differences, count: _Count) -> Floats:
    """The variance of the count at each threshold, (B, K).

    The count moves with the estimates. Where the differences pile up at zero, as those of linear
    models do, its slope at the estimates is far less than on the way from where the null would put
    them. So a first pass finds that way, and a second takes the slope midway.
    """
    influence, sampling = differences.influence, differences.sampling
    counted = count.sides[0] | count.sides[1]
    votes = counted * (-count.above / np.maximum(count.above + count.below, 1e-300))[..., None]
    votes += count.sides[0]
    at_estimates = influence.moments(votes)
    to_errors, errors = influence.root.mT @ influence.to_g, np.empty_like(differences.rows)

    def row_blocks() -> Iterator[tuple[slice, Floats, Floats]]:
        """Each block's rows, their scores, and their excess over the thresholds."""
        parts = [fit.compared.derivatives[0] for fit in differences.fits]
        for rows in blocks(errors.shape[-1]):
            scores = np.concatenate([part[..., rows] for part in parts], axis=1)
            yield rows, scores, differences.rows[:, None, rows] - count.thresholds[:, None]

    def slope(rows: slice, scores: Floats, excess: Floats, bandwidth: float) -> Floats:
        density = _normal_density(excess, bandwidth * errors[:, None, rows])
        density *= counted[..., rows]
        return each_times(sampling.weighted(density, rows), scores.mT)

    first, second = np.zeros((2, *at_estimates[1].shape))
    for rows, scores, excess in row_blocks():
        moves = to_errors @ scores
        errors[:, rows] = np.sqrt(np.einsum("bpn,bpn->bn", moves, moves) + 1e-200)
        first += slope(rows, scores, excess, 1.0)
    variance, with_estimates = influence.spread(*at_estimates, first)
    lead = (count.above - count.below) / 2
    way = with_estimates * (lead / np.maximum(variance, 1e-100))[..., None]
    halfway = each_times(way, influence.to_g) / 2
    for rows, scores, excess in row_blocks():
        excess -= each_times(halfway, scores)
        second += slope(rows, scores, excess, 0.5)
    return influence.spread(*at_estimates, second)[0]


def _normal_density(x: Floats, scale: Floats) -> Floats:
    """Overwrites `x`."""
    inverse = np.sqrt(0.5) / scale
    x *= inverse
    x *= -x
    np.exp(np.maximum(x, -450, out=x), out=x)  # beyond, exp is slow and adds nothing
    x *= inverse / np.sqrt(np.pi)
    return x


def _votes(numbers: Numbers, rule: Rule) -> tuple[Floats, Floats]:
    """The rows that favour the alternative, and all the rows that favour either model."""
    above, below = numbers[f"above_{rule.correction}"], numbers[f"below_{rule.correction}"]
    return {1: above, -1: below, 0: np.maximum(above, below)}[rule.direction], above + below


def _plain(count: float) -> float:
    return int(count) if count.is_integer() else count
