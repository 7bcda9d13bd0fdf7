"""Our own models and fits as candidates."""

from __future__ import annotations

from functools import partial
from typing import cast

import numpy as np

from nonnest._core import Likelihood
from nonnest._typing import Booleans, Floats
from nonnest.comparison.candidates import Candidate, Origin
from nonnest.comparison.curve_match import small_steps
from nonnest.inference.fit import Fit
from nonnest.models.base import Model
from nonnest.models.least_squares import LeastSquares
from nonnest.models.likelihood_model import LikelihoodModel

# Below this curvature a row, a fit without a maximum has run off along a direction.
_FLAT = 1e-6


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
        differentiate=lambda: _derivatives(fit or model.fit_from(None, penalty)),
        describe=lambda: model.structure(fit),
        y=model.y,
        is_discrete=getattr(model, "discrete_rows", model.outcomes is not None),
        weights=model.weights,
        weight_type=model.weight_type,
        origin=origin,
        off_peak=penalty and f"it is penalised ({penalty})",
        params=fit.params if fit else np.zeros(len(model.param_names)),
        evaluate=partial(_evaluate, model, fit),
        is_penalised=penalty is not None,
        model=model,
        fit=fit,
    )


def fit_candidate(fit: Fit) -> Candidate:
    result = model_candidate(fit.model, fit.penalty, fit)
    result.clusters, result.cluster_name = fit.clusters, fit.cluster_name
    result.is_robust = fit.is_robust
    result.status, result.failure = fit.status, None if fit.converged else fit.message
    result.is_at_supremum = _is_at_supremum(fit)
    if result.is_at_supremum and fit.status == "separation":
        result.separated = _separated_rows(fit)
    return result


def _is_at_supremum(fit: Fit) -> bool:
    """A density whose scale vanishes has a likelihood without bound, and so no supremum."""
    if fit.status not in ("separation", "boundary"):
        return False
    if fit.squares:
        return bool(_at_bounds(fit).any()) and fit.chi2 > 0
    return (
        fit.model.outcomes is not None
        or fit.status == "separation"
        or _is_correlation_at_limit(fit)
    )


def _at_bounds(fit: Fit) -> Booleans:
    bounds = getattr(fit.model, "bounds", None)
    if bounds is None:
        return np.zeros(len(fit.params), bool)
    return np.logical_or(*np.isclose(fit.params, bounds, rtol=1e-9, atol=1e-12))


def _directions(fit: Fit) -> tuple[Floats, Floats]:
    """Those in theta that have lost their curvature or meet a bound, and the others."""
    if fit.squares:
        held = fit.squares.jacobian(fit.theta)[_at_bounds(fit)]
        held = np.pad(held, ((0, 0), (0, fit.n_params - len(fit.params))))
        axes = np.linalg.qr(held.T, mode="complete")[0]
        return axes[:, : len(held)], axes[:, len(held) :]
    curvatures, axes = np.linalg.eigh(-fit.maximum.hessian)
    is_flat = curvatures < _FLAT * fit.nobs
    return axes[:, is_flat], axes[:, ~is_flat]


def _separated_rows(fit: Fit) -> Booleans:
    """The rows whose indices run off with the estimates."""
    indices = cast(Likelihood, fit.surface).indices
    moves = [
        np.abs(indices(fit.theta + axis) - indices(fit.theta)) for axis in _directions(fit)[0].T
    ]
    return (
        np.max(moves, axis=(0, 1), initial=0) > _FLAT**0.5
        if moves
        else np.zeros(len(fit.llobs), bool)
    )


def _is_correlation_at_limit(fit: Fit) -> bool:
    pairs = zip(fit.model.transforms, fit.params, strict=True)
    return any(transform.limits == (-1, 1) and abs(value) > 0.999 for transform, value in pairs)


def _derivatives(fit: Fit) -> tuple[Floats, Floats]:
    scores, hessian = fit.derivatives()
    if _is_at_supremum(fit):
        curved = _directions(fit)[1]
        return curved.T @ scores, curved.T @ hessian @ curved
    return scores, fit.hessian() if fit.penalty else hessian


def _evaluate(model: Model, fit: Fit | None, params: Floats) -> tuple[Floats, Floats, Floats]:
    if isinstance(model, LikelihoodModel):
        likelihood = cast(Likelihood, fit.surface) if fit else model.likelihood
        theta = likelihood.to_theta(params)
        return *likelihood.rows(theta, 1), likelihood.evaluate(theta, 2)[2]
    assert isinstance(model, LeastSquares)
    if fit and fit.squares and fit.converged:
        basis = fit.squares.solution.basis
    else:
        basis = np.diag(small_steps(model, params))
    errors = model.sigma * model.spread(params)
    slopes = model.slopes(params, basis) / errors
    weighted = slopes if model.weights is None else slopes * model.weights
    scores = slopes * ((model.y - model.own_mean(params)) / errors)
    return model.loglikeobs(params), scores, -weighted @ slopes.T
