"""Covariance matrices of maximum-likelihood estimates, from plain scores and Hessians."""

import numpy as np
from numpy.typing import ArrayLike

from nonnest._typing import Floats, Integers
from nonnest.data.arrays import as_labels
from nonnest.errors import InputError, check_choice, option
from nonnest.inference.linear_algebra import inverse
from nonnest.inference.units import Units

COV_TYPES = ("observed", "opg", "robust", "jackknife", "cluster", "cr1")
CLUSTERED = ("cluster", "cr1")
# Those that hold when the model is wrong.
SANDWICHES = ("robust", "jackknife", *CLUSTERED)


def check_options(cov_type: str | None, cluster: object, weight_type: str | None = None) -> str:
    """The covariance that these options ask for."""
    if cov_type is None:
        by_rows = "robust" if weight_type == "sampling" else "observed"
        return by_rows if cluster is None else "cluster"
    check_choice("cov_type", cov_type, COV_TYPES)
    if (cov_type in CLUSTERED) == (cluster is None):
        advice = "needs {}, a label for each row" if cluster is None else "does not use {}"
        raise InputError(f"{option('cov_type', cov_type)} {advice.format(option('cluster'))}.")
    return cov_type


def cluster_codes(cluster: ArrayLike, n_rows: int, weights: Floats | None = None) -> Integers:
    """Number the clusters from 0, in order of appearance or of value.

    A cluster whose rows all have zero weight is not in the expanded data, and gets no number of
    its own.
    """
    labels = as_labels(cluster)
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


def sandwich(hessian: Floats, scores: Floats, units: Units) -> Floats:
    """The plain sandwich, from the weighted Hessian and the unweighted scores (P, n)."""
    bread = inverse(-hessian)
    return bread @ units.gram(units.total(units.weigh(scores[None])))[0] @ bread
