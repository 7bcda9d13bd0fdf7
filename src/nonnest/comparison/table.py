"""Several fitted models side by side, with the tests between them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from scipy.special import ndtr

from nonnest.comparison.compare import Comparison, compare
from nonnest.comparison.registry import TESTS
from nonnest.comparison.results import CORRECTION_NAMES
from nonnest.errors import InputError, check_count
from nonnest.report.document import Document, Table

if TYPE_CHECKING:
    from nonnest.inference.bootstrap import Bootstrap

# With more parameters, errors go beside their estimates, so that the table fits on a page.
_MOST_STACKED = 16
_FIGURES = ("pvalue_adjusted", "vuong_p", "clarke_p")
_STARS = (0.05, 0.01, 0.001)


def table(
    *fits: Any,
    names: Sequence[str] | None = None,
    tests: bool | Comparison = True,
    bootstraps: Sequence[Bootstrap | None] | None = None,
    digits: int = 3,
    stars: bool = False,
) -> Document:
    """A column of estimates and standard errors for each fit, and then the tests of each pair.

    The result prints as text, and has `as_latex()`, `as_markdown()` and `as_html()`.

    Parameters
    ----------
    names
        The columns' headings: by default those in `tests`, or (1), (2), ...
    tests
        True runs `compare` on the fits. Pass its result to choose its options, or False for none.
    bootstraps
        For each fit, a bootstrap whose standard errors are shown instead, or None.
    digits
        Decimal places. Smaller and very large numbers are shown with an exponent.
    stars
        Whether to mark estimates whose p-values are below 0.05, 0.01 and 0.001.
    """
    if not fits or not all(hasattr(fit, "param_names") and hasattr(fit, "bse") for fit in fits):
        raise InputError("table takes one or more fits: table(first.fit(), second.fit()).")
    if not isinstance(tests, bool | Comparison):
        raise InputError(f"tests must be True, False or the result of compare, not {tests!r}.")
    digits = check_count("digits", digits, 1, 15)
    if names is None:
        names = [f"({i + 1})" for i in range(len(fits))] if isinstance(tests, bool) else tests.names
    bootstraps = [None] * len(fits) if bootstraps is None else bootstraps
    if isinstance(names, str) or not len(names) == len(bootstraps) == len(fits):
        raise InputError(f"names and bootstraps must each have an entry for all {len(fits)} fits.")
    for fit, bootstrap in zip(fits, bootstraps, strict=True):
        if bootstrap is not None and not np.array_equal(bootstrap.params, fit.params):
            raise InputError("bootstraps must come from these fits, in the same order.")

    columns = [_cells(*pair, digits, stars) for pair in zip(fits, bootstraps, strict=True)]
    rows = [*_estimate_rows(fits, columns), *_fact_rows(fits)]
    notes = " ".join(_note(*entry) for entry in zip(names, fits, bootstraps, strict=True))
    legend = "Standard errors are in parentheses."
    if stars:
        legend += " " + ", ".join(f"{'*' * n} p < {p}" for n, p in enumerate(_STARS, 1)) + "."
    return Document(
        "Estimates",
        Table(["", *names], rows),
        f"{legend} {notes}",
        *_test_blocks(fits, names, tests),
    )


def _number(value: float, digits: int) -> str:
    if value == 0 or 10.0**-digits <= abs(value) < 1e7:
        return f"{value:.{digits}f}"
    return f"{value:.{digits - 1}e}" if np.isfinite(value) else ""


def _cells(fit: Any, bootstrap: Bootstrap | None, digits: int, stars: bool) -> dict[str, list[str]]:
    """Each parameter's estimate and standard error. A fit without a maximum has neither."""
    if len(set(fit.param_names)) < len(fit.param_names):
        raise InputError("Two parameters of a model have the same name: rename a column.")
    if not fit.converged:
        return {name: ["n/a", ""] for name in fit.param_names}
    errors = (bootstrap or fit).bse
    marks = [0] * len(errors)
    if stars:
        pvalues = fit.pvalues if bootstrap is None else 2 * ndtr(-np.abs(fit.params / errors))
        marks = [sum(p < level for level in _STARS) for p in pvalues]
    return {
        name: [_number(estimate, digits) + "*" * count, f"({_number(error, digits) or 'n/a'})"]
        for name, estimate, error, count in zip(
            fit.param_names, fit.params, errors, marks, strict=True
        )
    }


def _estimate_rows(fits: Sequence[Any], columns: list[dict[str, list[str]]]) -> Iterator[list[str]]:
    """The parameters of one equation stay together, whichever model has them."""
    equations: dict[str, dict[str, None]] = {}
    for fit in fits:
        known = {block.name for block in getattr(fit.model, "equations", ())}
        for name in fit.param_names:
            prefix = name.partition(":")[0]
            equation = prefix if prefix in known or name == "rho" else ""
            equations.setdefault(equation, {})[name] = None
    names = dict.fromkeys(name for members in equations.values() for name in members)
    for name in names:
        cells = [column.get(name, ["", ""]) for column in columns]
        if len(names) > _MOST_STACKED:
            yield [name, *(" ".join(cell).strip() for cell in cells)]
        else:
            yield [name, *(estimate for estimate, _ in cells)]
            yield ["", *(error for _, error in cells)]


def _fact_rows(fits: Sequence[Any]) -> Iterator[list[str]]:
    yield ["Observations", *(f"{fit.nobs:,.12g}" for fit in fits)]
    yield ["Parameters", *(str(fit.n_params) for fit in fits)]
    for label, name in (("Log-likelihood", "llf"), ("AIC", "aic"), ("BIC", "bic")):
        yield [label, *(f"{getattr(fit, name):.2f}" if fit.converged else "n/a" for fit in fits)]


def _note(name: str, fit: Any, bootstrap: Bootstrap | None) -> str:
    """What a column is, and whatever a reader must know about its numbers."""
    facts = [fit.model.title]
    if fit.model.source is not None:
        facts.append(f"response {fit.model.source.response}")
    if fit.penalty is not None:
        facts.append(f"{fit.penalty} penalty")
    if not fit.converged:
        return f"Column {name}: {'; '.join(facts)}; status {fit.status}. {fit.message}"
    if bootstrap is not None:
        units = "rows" if bootstrap.n_clusters is None else f"{bootstrap.n_clusters:,} clusters"
        facts.append(
            f"standard errors from {len(bootstrap.draws):,} bootstrap draws of {units}, "
            f"of which {bootstrap.n_failed:,} failed"
        )
    elif fit.clusters is not None:
        facts.append(f"standard errors from {fit.clusters.max() + 1:,} clusters")
    elif fit.cov_type in ("robust", "opg"):
        facts.append(f"{fit.cov_type.replace('opg', 'outer-product')} standard errors")
    return f"Column {name}: {'; '.join(facts)}."


def _test_blocks(
    fits: Sequence[Any], names: Sequence[str], tests: bool | Comparison
) -> list[str | Table]:
    if tests is False or (tests is True and len(fits) == 1):
        return []
    comparison = _compare(fits, names) if tests is True else tests
    compared = [model["llf"] for model in comparison.models]
    if len(compared) != len(fits) or not np.allclose(compared, [f.llf for f in fits], rtol=1e-9):
        raise InputError("tests must be the comparison of these fits, in the same order.")
    shown = dict(zip(comparison.names, names, strict=True))
    rows, notes = [], []
    for pair, finding in zip(comparison.pairs, comparison.findings, strict=True):
        label = f"{shown[pair['a']]} vs {shown[pair['b']]}"
        figures = (_pvalue(cast(float | None, pair.get(key))) for key in _FIGURES)
        preferred = shown.get(pair["preferred"] or "", "neither") if pair["test"] else "no verdict"
        rows.append([label, preferred, TESTS[pair["test"]].label if pair["test"] else "", *figures])
        if pair["test"] is None:
            notes.append(f"{label}: {finding.reason}")
        elif pair["relation"] == "collapsed":
            notes.append(f"{label}: compared on {pair['outcome']}.")
    if len({model["group"] for model in comparison.models}) > 1:
        notes.append("Log-likelihood, AIC and BIC compare only models of the same outcome.")
    correction = CORRECTION_NAMES[comparison.pairs[0]["correction"]]
    legend = (
        f"Each verdict rests on the test named, at the level {comparison.alpha:g}"
        + (", with p adjusted for the number of pairs by Holm's method" if len(rows) > 1 else "")
        + f". Vuong's and Clarke's (calibrated) tests are for reference; correction: {correction}."
    )
    headers = ["Pair", "Preferred", "Test", "p", "Vuong p", "Clarke p"]
    return [Table(headers, rows), " ".join([legend, *notes])]


def _compare(fits: Sequence[Any], names: Sequence[str]) -> Comparison:
    try:
        return compare(*fits, names=names)
    except InputError as error:
        raise InputError(f"{error} For the estimates alone, give tests=False.") from error


def _pvalue(p: float | None) -> str:
    return "" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"
