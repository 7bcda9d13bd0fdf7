"""Several fitted models side by side, with the tests between them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from math import nan
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nonnest.comparison.candidates import Candidate
from nonnest.comparison.compare import MAX_MODELS, Comparison, compare
from nonnest.comparison.reading import candidate, is_from_statsmodels
from nonnest.comparison.rivals import model_row
from nonnest.comparison.table_verdicts import verdict_blocks
from nonnest.errors import InputError, check_choice, check_count, option, suggestion
from nonnest.inference.coefficients import coefficients_of
from nonnest.inference.fit import Fit
from nonnest.report.coefficients import Coefficient, Names, select
from nonnest.report.document import Document, Table
from nonnest.report.side_by_side import LAYOUTS, STARS, Layout, Shown

if TYPE_CHECKING:
    from nonnest.inference.bootstrap import Bootstrap

_OF_COMPARE = ("against", "alpha", "correction", "outcome", "cluster")
_OWN = ("names", "tests", "keep", "drop", "rename", "equations", "bootstraps", "digits", "stars")
_ERRORS = {
    "robust": "robust standard errors",
    "jackknife": "jackknife standard errors",
    "opg": "outer-product standard errors",
}


class _Model(NamedTuple):
    """`traits` are what a reader must know about its numbers."""

    read: Candidate
    coefficients: list[Coefficient]
    traits: list[str]


def table(
    *fits: object,
    names: Sequence[str] | None = None,
    tests: bool | Comparison = True,
    keep: Names = None,
    drop: Names = None,
    rename: Mapping[str, str] | None = None,
    fixed_effects: Names = None,
    equations: str = "auto",
    bootstraps: Sequence[Bootstrap | None] | None = None,
    digits: int = 3,
    stars: bool = False,
    **named: Any,
) -> Document:
    """The estimates and standard errors of several fits side by side, and then their comparison.

    Parameters
    ----------
    *fits, **named
        Whatever `compare` takes, its options included, or a single fit.
    names
        The headings of `fits`: by default those in `tests`, or (1), (2), ...
    tests
        True runs `compare`, and False leaves it out. Its result may be passed instead.
    keep, drop
        The parameters to show, in this order, or to leave out. A name may be that of a parameter,
        a regressor, a term or an equation, and * in it stands for any text.
    rename
        The text to show for each such name.
    fixed_effects
        The terms that get one row of yes and no. By default, categories of over seven levels.
    equations
        Whether a model's equations lie in "rows" or in "columns". "auto" takes columns, and so
        one row for each regressor, where rows would leave a third of the cells empty.
    bootstraps
        For each fit, a bootstrap whose standard errors are shown instead, or None.
    digits
        Decimal places. Smaller and very large numbers are shown with an exponent.
    stars
        Whether to mark estimates whose p-values are below 0.05, 0.01 and 0.001.

    Returns
    -------
    Document
        It prints as text, and has `as_latex()`, `as_markdown()` and `as_html()`.

    Examples
    --------
    >>> import pandas as pd
    >>> import nonnest
    >>> data = pd.read_csv("examples/crisis.csv")
    >>> fits = {x: nonnest.Probit.from_formula(f"war ~ {x}", data).fit() for x in ("x1", "z1")}
    >>> latex = nonnest.table(fits, drop="Intercept", rename={"x1": "Power"}).as_latex()
    >>> "Power" in latex, "Intercept &" in latex
    (True, False)
    """
    if not isinstance(tests, bool | Comparison):
        raise InputError(f"tests must be True, False or the result of compare, not {tests!r}.")
    check_choice("equations", equations, LAYOUTS)
    layout = Layout(equations, check_count("digits", digits, 1, 15), stars)
    options = {name: named.pop(name) for name in _OF_COMPARE if name in named}
    headings, given = _headed(fits, names, named, tests)
    if options and (tests is not True or len(given) == 1):
        raise InputError(f"{next(iter(options))}= is for the tests, which this call does not run.")
    bootstraps = [None] * len(given) if bootstraps is None else bootstraps
    if len(bootstraps) != len(given):
        raise InputError(f"bootstraps must have an entry for all {len(given)} fits.")
    models = [_read(*pair) for pair in zip(given, bootstraps, strict=True)]

    every = [model.coefficients for model in models]
    entries = select(every, keep, drop, rename, fixed_effects)
    shown = map(Shown, headings, entries, [_facts(model.read) for model in models])
    legend = ["Standard errors are in parentheses."]
    if stars:
        legend.append(", ".join(f"{'*' * n} p < {p}" for n, p in enumerate(STARS, 1)) + ".")
    if (keep is not None or drop is not None) and entries != select(
        every, None, None, rename, fixed_effects
    ):
        legend.append("Not all parameters are shown.")
    blocks: list[str | Table] = [
        *layout.tables(list(shown)),
        " ".join([*legend, *_notes(headings, models)]),
    ]
    if tests is True and len(models) > 1:
        tests = _compare([model.read for model in models], headings, options)
    if isinstance(tests, Comparison):
        _check_same_fits(tests, models)
        blocks += verdict_blocks(tests, dict(zip(tests.names, headings, strict=True)))
    return Document("Estimates", *blocks)


def _headed(
    fits: Sequence[object],
    names: Sequence[str] | None,
    named: dict[str, object],
    tests: bool | Comparison,
) -> tuple[list[str], list[object]]:
    only = fits[0] if len(fits) == 1 else None
    if isinstance(only, Mapping):
        fits, named = [], {str(name): fit for name, fit in only.items()} | named
    elif isinstance(only, list | tuple) and not named:
        fits = only
    for name, fit in named.items():
        if isinstance(fit, str | int | float | None):
            close = suggestion(name, [*_OWN, *_OF_COMPARE])
            raise InputError(f"{name} is neither a fit nor an option.{close}")
    if not 0 < len(fits) + len(named) <= MAX_MODELS:
        raise InputError(f"table takes from 1 to {MAX_MODELS} fits: table(one.fit(), two.fit()).")
    if names is None:
        numbers = [f"({k + 1})" for k in range(len(fits))]
        names = numbers if isinstance(tests, bool) else [*tests.names, *numbers][: len(fits)]
    if isinstance(names, str) or len(names) != len(fits):
        raise InputError(f"names must have an entry for all {len(fits)} fits.")
    return [*map(str, names), *named], [*fits, *named.values()]


def _read(fit: Any, bootstrap: Bootstrap | None) -> _Model:
    read = candidate(fit)
    is_own = isinstance(fit, Fit)
    if bootstrap is not None and not (is_own and np.array_equal(bootstrap.params, fit.params)):
        raise InputError("bootstraps must come from these fits, in the same order.")
    if is_own:
        coefficients, traits = coefficients_of(fit, bootstrap), list(_traits(fit, bootstrap))
    elif is_from_statsmodels(fit):
        from nonnest.comparison.foreign import coefficients as foreign

        coefficients = foreign.coefficients_of_result(fit)
        traits = [f"response {fit.model.endog_names}"] * isinstance(fit.model.endog_names, str)
        traits += filter(None, [read.off_peak, foreign.describe_errors(fit)])
    else:
        coefficients, traits = _stated_coefficients(fit), []
    if read.weights is not None:
        traits.append(f"{read.weight_type} weights")
    if read.failure:
        coefficients = [coefficient._replace(estimate=nan) for coefficient in coefficients]
        traits.append(f'status "{read.status}". {read.failure.removesuffix(".")}')
    return _Model(read, coefficients, [read.title, *traits])


def _stated_coefficients(fit: object) -> list[Coefficient]:
    """Those of any other object, if it has `params`."""
    params = getattr(fit, "params", ())
    values = np.ravel(np.asarray(params, float))
    unnamed = [f"parameter {j + 1}" for j in range(len(values))]
    names = getattr(fit, "param_names", params.keys() if hasattr(params, "keys") else unnamed)
    others = [np.ravel(getattr(fit, name, values * nan)) for name in ("bse", "pvalues")]
    if {len(names), *map(len, others)} != {len(values)}:
        raise InputError("param_names, bse and pvalues must each be as long as params.")
    rows = zip(map(str, names), values, *others, strict=True)
    return [Coefficient(name, "", name, name, False, *figures) for name, *figures in rows]


def _traits(fit: Fit, bootstrap: Bootstrap | None) -> Iterator[str]:
    if (source := fit.model.source) is not None:
        yield f"response {source.response}"
        if source.n_unvarying:
            yield source.dropped[-1]
    if fit.penalty is not None:
        yield f"{fit.penalty} penalty"
    if not fit.converged:
        return
    if bootstrap is not None:
        units = "rows" if bootstrap.n_clusters is None else f"{bootstrap.n_clusters:,} clusters"
        yield (
            f"standard errors from {len(bootstrap.draws):,} bootstrap draws of {units}, "
            f"of which {bootstrap.n_failed:,} failed"
        )
        return
    if fit.clusters is not None:
        by = f" by {fit.cluster_name}" if fit.cluster_name else ""
        method = "CR1" if fit.cov_type == "cr1" else "jackknife"
        yield f"standard errors from {fit.clusters.max() + 1:,} clusters{by} ({method})"
    elif fit.cov_type in _ERRORS:
        yield _ERRORS[fit.cov_type]
    if fit.counts_units:
        yield "each estimate has its own degrees of freedom"
    if fit.is_weak:
        yield "p-values by likelihood ratio, as the correlation is loosely determined"


def _facts(read: Candidate) -> dict[str, str]:
    row, has_maximum = model_row("", read, 0), read.is_at_supremum or not read.failure
    facts = {"Observations": f"{row['nobs']:,.12g}", "Parameters": f"{row['n_params'] or ''}"}
    for label, value in (("Log-likelihood", row["llf"]), ("AIC", row["aic"]), ("BIC", row["bic"])):
        facts[label] = f"{value:.2f}" if has_maximum and value is not None else "n/a"
    return facts


def _notes(headings: Sequence[str], models: Sequence[_Model]) -> Iterator[str]:
    """Each trait is said once, with the models that have it."""
    holders: dict[str, list[str]] = {}
    for heading, model in zip(headings, models, strict=True):
        for trait in model.traits:
            holders.setdefault(trait, []).append(heading)
    shared: dict[str, list[str]] = {}
    for trait, members in sorted(holders.items(), key=lambda item: -len(item[1])):
        others, who = [name for name in headings if name not in members], ", ".join(members)
        if not others:
            who = "All models" if len(models) > 1 else "Model"
        elif len(members) > 2 * len(others):
            who = f"All but {', '.join(others)}"
        shared.setdefault(who, []).append(trait)
    return (f"{who}: {'; '.join(traits)}." for who, traits in shared.items())


def _compare(
    reads: Sequence[Candidate], names: Sequence[str], options: dict[str, Any]
) -> Comparison:
    try:
        return compare(*reads, names=names, **options)
    except InputError as error:
        remedy = f"For the estimates alone, give {option('tests', False)}."
        raise InputError(f"{error} {remedy}") from error


def _check_same_fits(comparison: Comparison, models: Sequence[_Model]) -> None:
    totals = [model_row("", model.read, 0)["llf"] for model in models]
    compared = [row["llf"] for row in comparison.models]
    if len(compared) != len(totals) or not np.allclose(compared, totals, 1e-9, 0, equal_nan=True):
        raise InputError("tests must be the comparison of these fits, in the same order.")
