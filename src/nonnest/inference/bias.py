"""The bias of a probit or logit that has many parameters for its rows, such as unit dummies."""

import numpy as np

from nonnest._core import Likelihood
from nonnest._typing import Floats
from nonnest.inference.linear_algebra import inverse

# With fewer parameters than this, or more rows for each one's square, the bias is negligible.
_FEW, _ROWS_FOR_SQUARE = 10, 10
# A bias of this many standard errors still leaves a 95% interval 93% coverage.
_HARMLESS = 0.4


def binary_bias(likelihood: Likelihood, theta: Floats, hessian: Floats) -> Floats | None:
    """The leading term of the bias in theta, after Cordeiro and McCullagh.

    It is None for other families, and where it is too small to be worth computing.
    """
    size = len(theta)
    if not likelihood.family.is_concave or size < _FEW:
        return None
    if likelihood.total_weight > _ROWS_FOR_SQUARE * size**2:
        return None
    cov, columns, index = inverse(-hessian), likelihood.columns(), likelihood.indices(theta)
    curvature = -likelihood.family.derivatives(index, likelihood.leaves, 2)[2][0, 0]
    leverage = curvature * likelihood.weights * np.einsum("pn,pn->n", cov @ columns, columns)
    # How fast the link's density falls, in logs.
    decay = index[0] if likelihood.family.link == "probit" else np.tanh(index[0] / 2)
    return cov @ (columns @ (leverage * decay)) / 2


def excess(bias: Floats, se: Floats) -> Floats:
    """The part of a bias that an interval must allow for."""
    return bias - bias.clip(-_HARMLESS * se, _HARMLESS * se)


def extend(bounds: Floats, biases: Floats | None) -> Floats:
    """Intervals (K, 2) that reach as far as they would either with `biases` removed or without."""
    if biases is None:
        return bounds
    return bounds - np.column_stack([np.maximum(biases, 0), np.minimum(biases, 0)])


def nearest_to_zero(estimates: Floats, biases: Floats) -> Floats:
    """Of the values between each estimate and itself less its bias, that nearest to zero."""
    return np.median([estimates, estimates - biases, np.zeros_like(biases)], axis=0)
