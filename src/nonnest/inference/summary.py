"""The summary of a fit."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from nonnest.estimation.sum_of_squares import SumOfSquares
from nonnest.report.document import Document, Table, bound_headers, number

if TYPE_CHECKING:
    from nonnest.inference.fitted_params import FittedParams

# A standard error that moves an index by this much spans most of the range of a probability.
_FLAT = 2.0
_COVARIANCES = {
    "observed": "from the observed information",
    "opg": "from the outer product of the scores",
    "robust": "robust (sandwich)",
}


def summarise_fit(fit: FittedParams, alpha: float) -> Document:
    """The facts of a fit, then its estimates by equation."""
    if fit.converged:
        headers, cells = _estimate_cells(fit, alpha)
    else:
        headers = ["stopped at", ""]
        cells = [
            [number(value), "<- see status" if name in fit.maximum.columns else ""]
            for name, value in zip(fit.param_names, fit.params, strict=True)
        ]
    named = zip(fit.model.equations, fit.model.equation_labels, strict=True)
    blocks = [block._replace(name=label) for block, label in named if block.columns]
    rows = [
        [(block.name or "errors") if i == 0 else "", column, *cells[block.span.start + i]]
        for block in blocks
        for i, column in enumerate(block.columns)
    ]
    table = Table(["equation", "term", *headers], rows)
    if not any(block.name for block in blocks):
        table = Table(table.headers[1:], [row[1:] for row in rows])
    facts = Table([], [*_data_facts(fit), *_outcome_facts(fit), *_fit_facts(fit)])
    warning = [] if fit.converged else [f"There are no standard errors or tests. {fit.message}"]
    return Document(fit.model.title, facts, *warning, table, *_notes(fit))


def _estimate_cells(fit: FittedParams, alpha: float) -> tuple[list[str], list[list[str]]]:
    """Headers, and for each parameter its estimate, standard error, test and interval."""
    statistic = "z" if fit.df_tests == np.inf else "t"
    headers = ["estimate", "std err", statistic, f"P>|{statistic}|", *bound_headers(alpha)]
    columns = fit.params, fit.bse, fit.tvalues, fit.pvalues, fit.conf_int(alpha)
    return headers, [
        [number(estimate), number(se), f"{ratio:.2f}", _pvalue(p), *map(number, interval)]
        for estimate, se, ratio, p, interval in zip(*columns, strict=True)
    ]


def _data_facts(fit: FittedParams) -> Iterator[tuple[str, str]]:
    """The formula, and the rows used and dropped."""
    model, source = fit.model, fit.model.source
    if source is not None:
        yield "Formula", source.formula
    observations = f"{fit.nobs:,.12g}"
    if model.weights is not None:
        observations += f" (weights on {model.n_rows:,} rows)"
    yield "Observations", "; ".join([observations, *(source.dropped if source else ())])


def _fit_facts(fit: FittedParams) -> Iterator[tuple[str, str]]:
    """The status, the log-likelihood and the kind of standard errors."""
    yield "Status", fit.status
    yield "Log-likelihood", f"{fit.llf:.3f} (AIC {fit.aic:.2f}, BIC {fit.bic:.2f})"
    if fit.penalty is not None:
        yield "Penalty", f"{fit.penalty} (objective {fit.penalized_objective:.3f})"
    if fit.converged and fit.clusters is not None:
        yield "Standard errors", f"clustered ({fit.clusters.max() + 1:,} clusters)"
    elif fit.converged:
        yield "Standard errors", _COVARIANCES[fit.cov_type]


def _outcome_facts(fit: FittedParams) -> Iterator[tuple[str, str]]:
    model, squares = fit.model, fit.squares
    if model.outcomes:
        counts = np.bincount(model.y, model.weights, len(model.outcomes.names))
        tallies = zip(model.outcomes.names, counts, strict=True)
        yield "Outcomes", ", ".join(f"{name} ({count:,.12g})" for name, count in tallies)
    if squares:
        degrees = f"on {squares.df_resid:,.12g} degrees of freedom"
        if squares.model.errors_known:
            yield "Chi-square", f"{number(squares.chi2)} {degrees}"
        else:
            yield "Error scale", f"{number(squares.scale**0.5)} {degrees}"


def _notes(fit: FittedParams) -> Iterator[str]:
    if not fit.converged or isinstance(fit.surface, SumOfSquares):
        return
    spreads = fit.bse * fit.surface.triangular_factor().diagonal()
    if flat := [fit.param_names[j] for j in np.flatnonzero(spreads > _FLAT).tolist()]:
        yield (
            f"The likelihood is nearly flat in {', '.join(flat)}, as it is close to separation. "
            "Wald statistics mislead there: use profile()."
        )
    for name, transform in zip(fit.param_names, fit.model.transforms, strict=True):
        if (index := transform.index_name.format(name)) != name:
            yield f"The interval for {name} is symmetric in {index}."
    if fit.penalty is not None:
        curvature = (
            "The likelihood is not concave here, so standard errors include the penalty."
            if fit.needs_penalty_curvature
            else "Standard errors leave out the penalty."
        )
        yield f"{curvature} Near separation, profile() gives better intervals."


def _pvalue(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"
