"""The bias of a probit or logit that has many parameters for its rows, such as unit dummies."""

import numpy as np

from nonnest._core import Likelihood
from nonnest._typing import Floats
from nonnest.inference.covariance import inverse

# With fewer parameters than this, or more rows for each one's square, the bias is lost in the noise.
_FEW, _ROWS_FOR_SQUARE = 10, 10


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
