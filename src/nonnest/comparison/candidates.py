"""Any fit, ours or another package's, as the tests see it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc

from nonnest._typing import Floats, Integers
from nonnest.comparison.coarsening import Classes
from nonnest.comparison.sample import FitBatch, LogLikelihoods
from nonnest.data.arrays import as_matrix, as_weights
from nonnest.errors import InputError, check_count
from nonnest.families.outcomes import Outcomes
from nonnest.families.structure import Structure
from nonnest.inference.covariance import inverse
from nonnest.inference.fit import Fit
from nonnest.models.base import Model
from nonnest.models.least_squares import LeastSquares, as_column
from nonnest.models.likelihood_model import LikelihoodModel

if TYPE_CHECKING:
    import pandas as pd

# A column's name, or a label for each row.
Cluster: TypeAlias = ArrayLike | None

# Estimates are not at the maximum if one Newton step would gain this much log-likelihood.
SHORT_OF_PEAK = 0.01


class Origin(NamedTuple):
    """Where the rows came from: their index labels, and a way to their data.

    `column` gives the kept rows of a named column, or of a vector as long as the data.
    """

    labels: pd.Index
    n_dropped: int
    variables: list[str]
    column: Callable[[ArrayLike, str], np.ndarray]


@dataclass(eq=False)
class Candidate:
    """What is known of a fit. None stands for unknown. See `Traits` for the two reasons."""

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
    model: Model | None = None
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
    def outcomes(self) -> Outcomes | None:
        """Those of one of our choice models, which alone can be collapsed."""
        return self.model.outcomes if self.model else None

    @property
    def regression(self) -> LeastSquares | None:
        return self.model if isinstance(self.model, LeastSquares) else None

    @property
    def plausibility(self) -> float | None:
        """The p-value of chi-square, for a least-squares fit with known errors."""
        if self.fit and self.regression and self.regression.errors_known and self.fit.df_resid > 0:
            return float(chdtrc(self.fit.df_resid, self.fit.chi2))
        return None

    def batch(self, derivatives: bool, classes: Classes | None = None) -> FitBatch:
        """A batch of one, collapsed to `classes` if there are any."""
        own = _batch_of_one(self.llobs, *(self.derivatives if derivatives else ()))
        if classes is None or self.fit is None or not isinstance(self.model, LikelihoodModel):
            chi2 = np.array([self.fit.chi2]) if self.fit and self.regression else None
            return FitBatch(self.n_params or 0, own, chi2=chi2)
        leaves = self.model.leaf_sets(self.model.y, classes)
        collapsed = self.model.rows_with(leaves, self.fit, derivatives)
        return FitBatch(self.fit.n_params, _batch_of_one(*collapsed), own)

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


def candidate(fit: object) -> Candidate:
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


def frame_origin(frame: pd.DataFrame, labels: pd.Index, variables: list[str]) -> Origin:
    """The origin of the rows of a pandas frame that bear these labels."""
    from nonnest.data.frames import Frame

    kept = slice(None) if frame.index.equals(labels) else frame.index.get_indexer(labels)

    def column(values: ArrayLike, label: str) -> np.ndarray:
        if len(frame) != len(labels) and np.shape(values) == (len(labels),):
            return Frame(frame.iloc[kept]).vector(values, label).to_numpy()
        return Frame(frame).vector(values, label).to_numpy()[kept]

    return Origin(labels, len(frame) - len(labels), variables, column)


def model_candidate(model: Model, penalty: str | None = None, fit: Fit | None = None) -> Candidate:
    """One of our models. Without its `fit`, that is enough to tell which tests will apply."""
    source, regression = model.source, isinstance(model, LeastSquares)
    origin = None
    if source is not None:
        origin = Origin(source.labels, source.n_dropped, source.variables, source.column)
    return Candidate(
        model.title,
        fit.llobs if fit else np.zeros(model.n_rows),
        len(model.param_names) + (regression and not model.has_fixed_scale),
        differentiate=lambda: (fit or model.fit_from(None, penalty)).derivatives(),
        describe=lambda: model.structure(fit),
        y=model.y,
        is_discrete=model.outcomes is not None,
        weights=model.weights,
        origin=origin,
        off_peak=penalty and f"it is penalised ({penalty})",
        model=model,
        fit=fit,
    )


def _own(fit: Fit) -> Candidate:
    result = model_candidate(fit.model, fit.penalty, fit)
    result.clusters, result.is_robust = fit.clusters, fit.cov_type in ("robust", "cluster")
    result.status, result.failure = fit.status, None if fit.converged else fit.message
    return result


def _by_protocol(fit: object) -> Candidate:
    result = _from_rows(type(fit).__name__, getattr(fit, "llobs", None))
    llobs = result.llobs
    n_params = result.n_params = check_count("n_params", getattr(fit, "n_params", None), 0)
    result.weights = as_weights(getattr(fit, "weights", None), len(llobs))
    y, scores, hessian = (getattr(fit, name, None) for name in ("y", "scores", "hessian"))
    if y is not None:
        result.y = as_column("y", y, len(llobs))
    if not getattr(fit, "converged", True):
        result.status, result.failure = "not_converged", "It reports that it did not converge."
    if scores is not None and hessian is not None:
        scores = as_matrix("scores", scores, len(llobs)).values
        hessian = as_matrix("hessian", np.atleast_2d(hessian)).values
        if (scores.shape[1], *hessian.shape) != (n_params,) * 3:
            raise InputError(
                f"With n_params = {n_params}, scores must have the shape {len(llobs), n_params} "
                f"and hessian {n_params, n_params}, not {scores.shape} and {hessian.shape}."
            )
        result.differentiate = lambda: (scores.T, hessian)
        result.check_peak()
    return result


def _from_rows(title: str, values: object) -> Candidate:
    llobs = as_column("llobs", values)
    if len(llobs) < 2:
        raise InputError("llobs must hold a log-likelihood for each row, of at least two rows.")
    if hasattr(values, "to_frame") and hasattr(values, "index"):
        return Candidate(
            title, llobs, origin=frame_origin(values.to_frame("llobs"), values.index, [])
        )
    return Candidate(title, llobs)


def _batch_of_one(*parts: Floats) -> LogLikelihoods:
    return LogLikelihoods(*(part[None] for part in parts))
