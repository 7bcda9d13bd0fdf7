"""The printed form of a single test."""

from __future__ import annotations

from collections.abc import Iterator

from nonnest.comparison.results import ClarkeResult, DifferenceResult, NestedResult, Result
from nonnest.comparison.verdict import TEST_NAMES
from nonnest.report.document import Document, Table

CORRECTION_NAMES = {"bic": "Schwarz (BIC)", "aic": "Akaike (AIC)", "none": "none"}
_SYMBOLS = {"vuong": "z", "adjusted": "z", "shi": "T", "f": "F", "variance": "n * variance"}
_ALTERNATIVES = {"greater": "a is better", "less": "b is better"}


def summarise_result(result: Result) -> Document:
    facts = Table([], list(_facts(result)))
    return Document(heading(result.test), facts, _conclusion(result), *result.notes)


def heading(test: str) -> str:
    name = TEST_NAMES[test].removeprefix("the ")
    return name[0].upper() + name[1:]


def pvalue(p: float | None) -> str:
    return "" if p is None else "<1e-300" if p < 1e-300 else f"{p:.3g}"


def statistic(result: Result) -> str:
    """The statistic with its symbol, such as "F(1, 17) = 11.064"."""
    if isinstance(result, ClarkeResult):
        return f"B = {result.statistic:,.12g} of {result.n:,.12g}"
    symbol = _SYMBOLS.get(result.test, "chi2")
    if isinstance(result, NestedResult):
        degrees = result.df if isinstance(result.df, tuple) else (result.df,)
        listed = ", ".join(f"{df:.12g}" for df in degrees)
        symbol = "2 LR" if result.test == "robust_lr" else f"{symbol}({listed})"
    return f"{symbol} = {result.statistic:.3f}"


def interval(result: DifferenceResult) -> str:
    lower, upper = result.conf_int()
    level = f"{100 * (1 - result.alpha):.6g}%"
    return f"{result.difference:.4g} a row ({level} interval {lower:.4g} to {upper:.4g})"


def _facts(result: Result) -> Iterator[tuple[str, str]]:
    yield "Statistic", statistic(result)
    if isinstance(result, ClarkeResult):
        if result.z is not None:
            yield "p-value, calibrated", f"{pvalue(result.pvalue)} (z = {result.z:.3f})"
        yield "p-value, binomial", f"{pvalue(result.pvalue_binomial)} (ignores estimation)"
        yield "Ties left out", f"{result.ties:,.12g}"
    else:
        yield "p-value", pvalue(result.pvalue)
    if isinstance(result, DifferenceResult | NestedResult) and result.critical_value is not None:
        yield "Critical value", f"{result.critical_value:.3f}"
    if isinstance(result, DifferenceResult):
        yield "a less b", interval(result)
    if isinstance(result, DifferenceResult | ClarkeResult):
        if result.correction:
            yield "Correction", CORRECTION_NAMES[result.correction]
        if result.constant:
            yield "Null difference", f"{result.constant:g} a row"
    if result.alternative in _ALTERNATIVES:
        yield "Alternative", _ALTERNATIVES[result.alternative]
    if result.outcome:
        yield "Collapsed to", result.outcome
    if result.n_clusters:
        yield "Clusters", f"{result.n_clusters:,}"


def _conclusion(result: Result) -> str:
    level, rejected = f"at the {100 * result.alpha:.6g}% level", result.pvalue <= result.alpha
    if result.indistinguishable:
        return "The models are indistinguishable: they fit every row alike."
    if result.test == "variance":
        return f"The models {'can' if rejected else 'cannot'} be told apart {level}."
    if result.test == "chi2":
        return (
            f"The fit {'is not' if rejected else 'is'} plausible {level}, given the stated errors."
        )
    if result.preferred and isinstance(result, DifferenceResult | ClarkeResult) and result.constant:
        side = "above" if result.preferred == "a" else "below"
        return f"Model a's lead is {side} the null difference {level}."
    if result.preferred:
        return f"Model {result.preferred} is preferred {level}."
    if isinstance(result, NestedResult):
        return f"The simpler model is not rejected {level}."
    return f"Neither model is preferred {level}."
