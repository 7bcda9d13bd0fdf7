"""Covariance matrices of maximum-likelihood estimates, from plain scores and Hessians."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg.lapack import dposv

from nonnest._typing import Floats, Integers
from nonnest.errors import InputError, check_choice, option

COV_TYPES = ("observed", "opg", "robust", "cluster")


def check_options(cov_type: str | None, cluster: object) -> str:
    """The covariance that a pair of options asks for."""
    if cov_type is None:
        return "observed" if cluster is None else "cluster"
    check_choice("cov_type", cov_type, COV_TYPES)
    if (cov_type == "cluster") == (cluster is None):
        advice = "needs {}, a label for each row" if cluster is None else "does not use {}"
        raise InputError(f"{option('cov_type', cov_type)} {advice.format(option('cluster'))}.")
    return cov_type


def cluster_codes(cluster: ArrayLike, n_rows: int, weights: Floats | None = None) -> Integers:
    """Number the clusters from 0, in order of appearance or of value.

    A cluster whose rows all have zero weight is not in the expanded data, and gets no number of
    its own.
    """
    labels = np.asarray(cluster)
    if labels.shape != (n_rows,):
        raise InputError(
            f"cluster must hold one label for each of the {n_rows:,} rows, not "
            + (f"{cluster!r}." if labels.ndim == 0 else f"an array of shape {labels.shape}.")
        )
    counted = slice(None) if weights is None else weights > 0
    codes = np.zeros(n_rows, np.intp)
    codes[counted] = _factorize(labels[counted])
    if codes.min() < 0:
        raise InputError("cluster has missing labels. Fill them in, or drop those rows.")
    if codes.max() == 0:
        raise InputError("cluster puts every row in one group. It needs at least two.")
    return codes


def _factorize(labels: np.ndarray) -> Integers:
    """A code for each label, and -1 for a missing one."""
    if labels.dtype == object:
        import pandas as pd

        return pd.factorize(labels)[0]
    if labels.dtype.kind == "i" and 0 <= labels.min() <= labels.max() < 4 * len(labels):
        return (np.cumsum(np.bincount(labels) > 0) - 1)[labels]  # spares a sort
    return np.where(labels == labels, np.unique(labels, return_inverse=True)[1], -1)


def inverse(information: Floats) -> Floats:
    """The inverse of a positive definite matrix, and NaN for any other."""
    _, solution, failed = dposv(information, np.eye(len(information)))
    return np.full_like(information, np.nan) if failed else solution


def covariance(
    cov_type: str,
    hessian: Floats,
    scores: Floats | None = None,
    weights: Floats | None = None,
    clusters: Integers | None = None,
) -> Floats:
    """The covariance of the estimates, in the coordinates of `hessian` and `scores`.

    `hessian` is the log-likelihood's weighted sum. `scores` is (parameters, rows), unweighted, and
    "observed" does without it. `weights` are frequencies. The small-sample factors are those of
    statsmodels: none for "robust" (HC0), and G / (G - 1) * (n - 1) / (n - k) for "cluster".
    """
    if cov_type == "observed":
        return inverse(-hessian)
    assert scores is not None
    weighted = scores if weights is None else scores * weights
    if cov_type == "opg":
        return inverse(weighted @ scores.T)
    if clusters is None:
        spread = weighted @ scores.T
    else:
        totals = np.array([np.bincount(clusters, score) for score in weighted])
        n_params, n_clusters = totals.shape
        nobs = len(clusters) if weights is None else weights.sum()
        factor = n_clusters / (n_clusters - 1) * (nobs - 1) / max(nobs - n_params, 1)
        spread = factor * (totals @ totals.T)
    bread = inverse(-hessian)
    return bread @ spread @ bread


def square_root(cov: Floats) -> Floats:
    """A matrix R with R R' = `cov`, which may be singular, or NaN throughout."""
    if not np.isfinite(cov).all():
        return np.full_like(cov, np.nan)
    variances, directions = np.linalg.eigh(cov)
    return directions * np.sqrt(np.where(variances > 1e-15 * variances[-1:], variances, 0))
