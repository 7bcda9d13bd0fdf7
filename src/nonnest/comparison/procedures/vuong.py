"""Vuong's (1989) test."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import ClassVar

import numpy as np

from nonnest._typing import Booleans, Floats
from nonnest.comparison.candidates import Cluster
from nonnest.comparison.circumstances import Circumstances
from nonnest.comparison.differences import Differences, Numbers
from nonnest.comparison.pair import Pair
from nonnest.comparison.record import Rule, Test, keep_z_degrees, penalty, z_degrees
from nonnest.comparison.results import DifferenceResult
from nonnest.comparison.tails import matched_level, upper_quantile
from nonnest.errors import InputError, option


def vuong(
    a: object,
    b: object,
    *,
    correction: str = "auto",
    outcome: int | str | None = None,
    alternative: str = "two-sided",
    alpha: float = 0.05,
    cluster: Cluster = None,
    constant: float = 0.0,
    matched: bool = False,
) -> DifferenceResult:
    """Test that two non-nested models fit equally well, by the mean log-likelihood ratio.

    Parameters
    ----------
    a, b
        Fits, statsmodels results, objects with `llobs` and `n_params`, or bare vectors.
    correction
        "none" (as is "auto"), or "aic" or "bic" to state a preference for the smaller model.
    outcome
        Collapse models of several outcomes to this leaf against the rest. Against a binary model
        the leaf is found from the data.
    alternative
        "two-sided", "greater" (a is better) or "less".
    alpha
        The level.
    cluster
        A column's name, or a label for each row. By default, the fits' own clusters.
    constant
        Test that a is ahead by this much a row, and not by zero.
    matched
        Use the exact level of Clarke's binomial test, as Clarke and Signorino do.

    Returns
    -------
    DifferenceResult
        With `statistic`, `pvalue`, `preferred`, `difference` and `conf_int()`.

    Examples
    --------
    >>> import pandas as pd
    >>> import nonnest
    >>> data = pd.read_csv("examples/crisis.csv")
    >>> a, b = (nonnest.Probit.from_formula(f"war ~ {x}", data).fit() for x in ("z1", "x2"))
    >>> nonnest.vuong(a, b).preferred
    'a'
    """
    pair = Pair(a, b, outcome, cluster)
    return pair.run(VUONG, Rule(alpha, alternative, correction, matched), constant)


class Vuong(Test[DifferenceResult]):
    name, title, label = "vuong", "Vuong's test", "Vuong"
    columns: ClassVar = {"vuong_z": "statistic", "vuong_p": "pvalue"}
    needs_maxima = takes_nested = False
    takes_collapsed = takes_correction = can_match = True

    def reduce(self, differences: Differences) -> Numbers:
        return keep_z_degrees(differences)

    def leads(self, numbers: Numbers, rule: Rule) -> Floats:
        return numbers["lr"] - penalty(rule.correction, numbers["extra_params"], numbers["n"])

    def rejections(self, numbers: Numbers, rule: Rule) -> Booleans:
        return self.pvalues(numbers, rule) <= rule.sides * _tail_level(numbers, rule)

    def result(
        self, numbers: Numbers, rule: Rule, circumstances: Circumstances
    ) -> DifferenceResult:
        n = float(numbers["n"][0])
        return DifferenceResult.extending(
            self.figures(numbers, rule, circumstances),
            lead=float(self.leads(numbers, rule)[0]) / n,
            omega2=float(numbers["variance"][0]) / n,
            critical_value=upper_quantile(_tail_level(numbers, rule), z_degrees(numbers)).item(),
            margin=partial(_margin, numbers),
        )


class CautiousVuong(Test[DifferenceResult]):
    """Without scores, the ratio's bias lies between no correction and Akaike's: meet both."""

    name, title, label = "cautious_vuong", Vuong.title, Vuong.label
    takes_collapsed, takes_nested = True, False

    def decides(self, circumstances: Circumstances) -> bool:
        return not circumstances.has_scores

    def reduce(self, differences: Differences) -> Numbers:
        """A bare vector has no count of parameters to correct for."""
        is_counted = differences.circumstances is None or differences.circumstances.counts_params
        price = differences.numbers["extra_params"] * float(is_counted)
        numbers = {"akaike_penalty": price} | keep_z_degrees(differences)
        models = differences.circumstances.models if differences.circumstances else ()
        pairs = zip(differences.fits, models, strict=False)
        if count := sum(fit.n_params for fit, model in pairs if model.has_jump):
            numbers["jump_variance"] = np.full(len(differences.rows), float(count))
        return numbers

    def variances(self, numbers: Numbers, rule: Rule) -> Floats:
        """A parameter that places a jump adds a variance of about 1, which no row shows."""
        return numbers["variance"] + numbers.get("jump_variance", 0.0)

    def leads(self, numbers: Numbers, rule: Rule) -> Floats:
        """The lead nearer to zero, or zero if the two disagree."""
        both = numbers["lr"], numbers["lr"] - numbers["akaike_penalty"]
        return np.clip(0.0, np.minimum(*both), np.maximum(*both))

    def result(
        self, numbers: Numbers, rule: Rule, circumstances: Circumstances
    ) -> DifferenceResult:
        is_corrected = abs(numbers["lr"] - numbers["akaike_penalty"]) < abs(numbers["lr"])
        weaker = rule._replace(correction="aic" if is_corrected[0] else "none")
        both = self.figures(numbers, rule, circumstances)
        note = (
            "Shi's test needs scores, which a model does not supply. The verdict asks Vuong's "
            "test to reject both with Akaike's correction and without."
            + " It allows too for what a density gains by placing its jump."
            * ("jump_variance" in numbers)
        )
        result = VUONG.result(numbers, weaker, circumstances)
        return replace(result, pvalue=both.pvalue, preferred=both.preferred, notes=(note,))


VUONG, CAUTIOUS_VUONG = Vuong(), CautiousVuong()


def _tail_level(numbers: Numbers, rule: Rule) -> Floats | float:
    tail = rule.alpha / rule.sides
    if rule.matched and "df" in numbers:
        raise InputError(
            f"{option('matched', True)} assumes independent rows, and these are clustered."
        )
    return matched_level(numbers["n"], tail)[1] if rule.matched else tail


def _margin(numbers: Numbers, alpha: float) -> float:
    critical = upper_quantile(alpha / 2, z_degrees(numbers))
    return float((critical * numbers["variance"] ** 0.5 / numbers["n"])[0])
