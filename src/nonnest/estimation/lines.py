"""Least squares on many samples at once."""

import numpy as np

from nonnest._typing import Booleans, Floats
from nonnest.estimation.samples import SampleFits
from nonnest.estimation.squares import lost_positions, triangle
from nonnest.estimation.sum_of_squares import normal_logs, with_log_variance

# The normal equations keep ten digits while each column has this share of its squares to itself.
_LEAST_SHARE = 1e-6


def fit_lines(
    columns: Floats,
    y: Floats,
    sigma: Floats | float,
    weights: Floats | None,
    errors_known: bool,
    order: int,
) -> tuple[SampleFits, Booleans]:
    """Fit `columns` (B, P, n) to `y` (B, n). Also says which samples need a more careful solver.

    With an `order` of 1 the fits hold each row's log-likelihood, and with 2 its derivatives too.
    """
    count, width, n = columns.shape
    stack = np.empty((count, width + 1, n))
    np.divide(
        columns, sigma[:, None] if isinstance(sigma, np.ndarray) else sigma, out=stack[:, :-1]
    )
    np.divide(y, sigma, out=stack[:, -1])
    weighted = stack if weights is None else stack * weights[:, None]
    sums = weighted[:, :-1] @ stack.mT
    axes, is_close = _orthonormal_axes(sums[..., :-1])
    params = (axes.mT @ (axes @ sums[..., -1:]))[..., 0]
    errors = stack[:, -1] - (params[:, None] @ stack[:, :-1])[:, 0]
    chi2 = np.vecdot(errors if weights is None else errors * weights, errors)
    nobs = np.full(count, n) if weights is None else weights.sum(axis=1)
    is_doubtful = (
        is_close | (chi2 <= 1e-10 * np.vecdot(weighted[:, -1], stack[:, -1])) | (nobs <= width)
    )
    scale = variance = np.ones(count)
    if not errors_known:
        scale, variance = chi2 / np.maximum(nobs - width, 1e-9), np.maximum(chi2 / nobs, 1e-100)
    bse = np.sqrt(scale[:, None] * (axes**2).sum(axis=1))
    scores = hessians = None
    if order == 2:
        standard = errors / np.sqrt(variance)[:, None]
        scores = axes @ stack[:, :-1] * standard[:, None]
        hessians = np.tile(-np.eye(width), (count, 1, 1))
        if not errors_known:
            scores, hessians = with_log_variance(scores, hessians, standard**2, nobs)
    views = [(normal_logs(errors, sigma, variance[:, None]), scores, hessians)] if order else []
    effort = np.zeros(count, np.intp)
    return SampleFits(
        params, bse, np.zeros(count, np.int8), effort, effort, views, chi2
    ), is_doubtful


def orthonormalised(columns: Floats, weights: Floats | None) -> Floats:
    """Columns (B, P, n) of the same span that are orthonormal under `weights`, or else NaN."""
    weighted = columns if weights is None else columns * np.sqrt(weights)[:, None]
    axes, is_close = _orthonormal_axes(weighted @ weighted.mT)
    for i in np.flatnonzero(is_close):
        upper = triangle([weighted[i].T])
        axes[i] = np.nan if lost_positions(upper).size else np.linalg.inv(upper).T
    return axes @ columns


def _orthonormal_axes(gram: Floats) -> tuple[Floats, Booleans]:
    """A with A gram A' = I, and the samples in which a column is too close to the others for it.

    NumPy's Cholesky would refuse the whole batch for one such sample.
    """
    axes, is_close = np.zeros_like(gram), np.zeros(len(gram), bool)
    for j in range(gram.shape[-1]):
        shadow = axes[:, :j] @ gram[:, :, j, None]
        own = gram[:, j, j] - (shadow**2).sum(axis=(1, 2))
        is_close |= own <= _LEAST_SHARE * gram[:, j, j]
        axes[:, j] = np.eye(gram.shape[-1])[j] - (shadow.mT @ axes[:, :j])[:, 0]
        axes[:, j] /= np.sqrt(np.where(is_close, np.inf, own))[:, None]
    return axes, is_close
