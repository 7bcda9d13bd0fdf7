"""Any fit, ours or another package's, as the tests see it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc

from nonnest._typing import Floats, Integers, LeafSets
from nonnest.comparison.sample import Side, View
from nonnest.data.arrays import as_matrix, as_weights
from nonnest.errors import InputError, check_count
from nonnest.families.structure import Structure
from nonnest.inference.covariance import inverse
from nonnest.inference.fit import Fit
from nonnest.models.least_squares import as_column

# Estimates are not at the maximum if one Newton step would gain this much log-likelihood.
SHORT_OF_PEAK = 0.01


class Origin(NamedTuple):
    """Where the rows came from: their index labels, and a way to their data.

    `column` gives the kept rows of a named column, or of a vector as long as the data.
    """

    labels: Any
    n_dropped: int
    variables: list[str]
    column: Callable[[Any, str], np.ndarray]


@dataclass(eq=False)
class Candidate:
    """What is known of a fit. None stands for unknown.

    `failure` says why there is no interior maximum, which rules out every test. `off_peak` says
    why the estimates are not that maximum, which rules out the tests that assume they are.
    """

    title: str
    llobs: Floats
    n_params: int | None = None
    differentiate: Callable[[], tuple[Floats, Floats]] | None = None
    describe: Callable[[], Structure] | None = None
    y: np.ndarray | None = None
    is_discrete: bool | None = None
    weights: Floats | None = None
    clusters: Integers | None = None
    is_robust: bool = False
    origin: Origin | None = None
    status: str = "converged"
    failure: str | None = None
    off_peak: str | None = None
    fit: Fit | None = None

    @cached_property
    def structure(self) -> Structure | None:
        return self.describe() if self.describe else None

    @cached_property
    def derivatives(self) -> tuple[Floats, Floats]:
        """The scores (P, n) and the Hessian."""
        if self.differentiate is None:
            raise InputError(f"{self.title} supplies no `scores` and `hessian`.")
        return self.differentiate()

    @property
    def plausibility(self) -> float | None:
        """The p-value of chi-square, for a least-squares fit with known errors."""
        fit = self.fit
        if fit and fit.squares and fit.squares.model.errors_known and fit.df_resid > 0:
            return float(chdtrc(fit.df_resid, fit.chi2))
        return None

    def side(self, derivatives: bool, groups: Integers | None = None) -> Side:
        """A batch of one. `groups` collapses the outcomes: it gives the group of each code."""
        own = _batch_of_one(self.llobs, *(self.derivatives if derivatives else ()))
        if groups is None or not isinstance(self.fit, Fit):
            return Side(self.n_params or 0, own)
        likelihood, theta = self.fit.model.likelihood, self.fit.theta
        leaves = _merged(self.fit.model.outcomes.sets, groups)[self.fit.model.y]
        llobs, scores = likelihood.rows(theta, int(derivatives), leaves=leaves)
        slopes = (scores, likelihood.evaluate(theta, 2, leaves=leaves)[2]) if derivatives else ()
        return Side(self.fit.n_params, _batch_of_one(llobs, *slopes), own)

    def check_peak(self) -> None:
        """Judge another package's estimates by their derivatives, not by its word."""
        if self.failure or self.off_peak or not self.differentiate:
            return
        scores, hessian = self.derivatives
        gradient = scores.sum(axis=1) if self.weights is None else scores @ self.weights
        gain = gradient @ inverse(-hessian) @ gradient / 2 if len(gradient) else 0.0
        if not np.isfinite(gain):
            self.off_peak = "its Hessian is not negative definite, as it is at a proper maximum"
        elif gain > SHORT_OF_PEAK:
            self.off_peak = "its scores do not sum to zero, so it is penalised or stopped early"


def candidate(fit: Any) -> Candidate:
    """Read one of our fits, a statsmodels result, an object with `llobs`, or a bare vector."""
    if isinstance(fit, Candidate):
        return fit
    if isinstance(fit, Fit):
        return _own(fit)
    if any(kind.__module__.startswith("statsmodels.") for kind in type(fit).__mro__):
        from nonnest.comparison.statsmodels_results import read_result

        return read_result(fit)
    if hasattr(fit, "llobs"):
        return _by_protocol(fit)
    if isinstance(fit, str) or not np.iterable(fit):
        remedy = (
            "Call its fit() first." if hasattr(fit, "fit") else "Give it `llobs` and `n_params`."
        )
        raise InputError(f"A {type(fit).__name__} is not a fitted model. {remedy}")
    return _from_rows("Log-likelihoods", fit)


def frame_origin(frame: Any, labels: Any, variables: list[str]) -> Origin:
    """The origin of the rows of a pandas frame that bear these labels."""
    from nonnest.data.frames import Frame

    kept = slice(None) if frame.index.equals(labels) else frame.index.get_indexer(labels)

    def column(values: Any, label: str) -> np.ndarray:
        if len(frame) != len(labels) and np.shape(values) == (len(labels),):
            return Frame(frame.iloc[kept]).vector(values, label).to_numpy()
        return Frame(frame).vector(values, label).to_numpy()[kept]

    return Origin(labels, len(frame) - len(labels), variables, column)


def _own(fit: Fit) -> Candidate:
    model, source = fit.model, fit.model.source
    result = Candidate(
        model.title,
        fit.llobs,
        fit.n_params,
        y=model.y,
        is_discrete=model.outcomes is not None,
        weights=model.weights,
        clusters=fit.clusters,
        is_robust=fit.cov_type in ("robust", "cluster"),
        status=fit.status,
        failure=None if fit.converged else fit.message,
        fit=fit,
    )
    if source is not None:
        result.origin = Origin(source.labels, source.n_dropped, source.variables, source.column)
    result.differentiate, result.describe = fit.derivatives, lambda: model.structure(fit)
    if fit.penalty is not None:
        result.off_peak = f"it is penalised ({fit.penalty})"
    return result


def _by_protocol(fit: Any) -> Candidate:
    result = _from_rows(type(fit).__name__, fit.llobs)
    llobs = result.llobs
    n_params = result.n_params = check_count("n_params", getattr(fit, "n_params", None), 0)
    result.weights = as_weights(getattr(fit, "weights", None), len(llobs))
    if getattr(fit, "y", None) is not None:
        result.y = as_column("y", fit.y, len(llobs))
    if not getattr(fit, "converged", True):
        result.status, result.failure = "not_converged", "It reports that it did not converge."
    if getattr(fit, "scores", None) is not None and getattr(fit, "hessian", None) is not None:
        scores = as_matrix("scores", fit.scores, len(llobs)).values
        hessian = as_matrix("hessian", np.atleast_2d(fit.hessian)).values
        if (scores.shape[1], *hessian.shape) != (n_params,) * 3:
            raise InputError(
                f"With n_params = {n_params}, scores must have the shape {len(llobs), n_params} "
                f"and hessian {n_params, n_params}, not {scores.shape} and {hessian.shape}."
            )
        result.differentiate = lambda: (scores.T, hessian)
        result.check_peak()
    return result


def _from_rows(title: str, values: Any) -> Candidate:
    llobs = as_column("llobs", values)
    if len(llobs) < 2:
        raise InputError("llobs must hold a log-likelihood for each row, of at least two rows.")
    is_series = hasattr(values, "to_frame") and hasattr(values, "index")
    origin = frame_origin(values.to_frame("llobs"), values.index, []) if is_series else None
    return Candidate(title, llobs, origin=origin)


def _batch_of_one(*parts: Floats) -> View:
    return View(*(part[None] for part in parts))


def _merged(sets: tuple[int, ...], groups: Integers) -> LeafSets:
    """For each code, the leaves of all the codes in its group."""
    members = ([s for s, g in zip(sets, groups, strict=True) if g == group] for group in groups)
    return np.array([reduce(or_, group) for group in members], np.uint64)
