"""The summary of a least-squares fit."""

from __future__ import annotations

from math import isfinite
from typing import TYPE_CHECKING

from nonnest.inference.summary import data_facts, estimate_cells, fit_facts
from nonnest.report.document import Document, Table, number

if TYPE_CHECKING:
    from nonnest.inference.least_squares_fit import LeastSquaresFit


def summarise_least_squares(fit: LeastSquaresFit, alpha: float) -> Document:
    degrees = f"on {fit.df_resid:,.12g} degrees of freedom"
    if fit.model.errors_known:
        errors = "Chi-square", f"{number(fit.chi2)} {degrees}"
    else:
        errors = "Error scale", f"{number(fit.scale**0.5)} {degrees}"
    facts = Table([], [*data_facts(fit), errors, *fit_facts(fit)])
    if fit.converged:
        headers, cells = estimate_cells(fit, alpha, "t" if isfinite(fit.df_tests) else "z")
    else:
        headers, cells = ["stopped at"], [[number(value)] for value in fit.params]
    rows = [[name, *row] for name, row in zip(fit.param_names, cells, strict=True)]
    warning = [] if fit.converged else [fit.message]
    return Document(fit.model.title, facts, *warning, Table(["term", *headers], rows))
