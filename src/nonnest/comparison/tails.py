"""Tail probabilities and critical values of the laws that the tests refer to."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from nonnest._typing import Floats

# The trapezoid rule on these nodes is good to about twelve digits of the tail, however small.
_STEP = 0.08
_NODES = np.arange(_STEP / 2, 40, _STEP)
_CONTOUR = 1j * np.sinh(_NODES) + 0.4 * (np.cosh(_NODES) - 1)
_TANGENT = 1j * np.cosh(_NODES) + 0.4 * np.sinh(_NODES)


def upper_tail(z: ArrayLike, df: ArrayLike | None = None) -> Floats:
    """Pr(Z > z), for the normal law or for Student's with `df` degrees of freedom."""
    return special.ndtr(np.negative(z)) if df is None else special.stdtr(df, np.negative(z))


def upper_quantile(tail: ArrayLike, df: ArrayLike | None = None) -> Floats:
    """The inverse of `upper_tail`."""
    return -special.ndtri(tail) if df is None else -special.stdtrit(df, tail)


def binomial_tail(count: Floats, n: Floats) -> Floats:
    """Pr(B >= count) for B ~ Binomial(n, 1/2)."""
    inside = special.betainc(np.maximum(count, 1e-300), np.maximum(n - count + 1, 1e-300), 0.5)
    return np.where(count <= 0, 1.0, np.where(count > n, 0.0, inside))


def matched_level(n: ArrayLike, tail: float) -> tuple[Floats, Floats]:
    """Clarke and Signorino's critical count c, and its exact level Pr(B >= c).

    c is the 1 - tail quantile of Binomial(n, 1/2), so the level is a little above `tail`.
    """
    sizes, position = np.unique(np.asarray(n, dtype=float), return_inverse=True)
    guess = np.floor((sizes + upper_quantile(tail) * np.sqrt(sizes)) / 2)
    count = np.minimum(guess + 2, np.floor(sizes))
    while (high := (binomial_tail(count, sizes) <= tail)).any():
        count -= high
    return count[position], binomial_tail(count, sizes)[position]


def mixture_tail(statistic: Floats, weights: Floats, df: Floats | None = None) -> Floats:
    """The weighted chi-square tail; with `df`, widened as F widens chi-square."""
    if df is None:
        tail = weighted_chi2_tail(statistic, weights)
    else:
        counts = np.column_stack([np.ones_like(weights), df])
        both = np.column_stack([weights, -statistic / df])
        tail = weighted_chi2_tail(np.zeros_like(statistic), both, counts)
    return np.where(statistic <= 0, 1.0, tail)


def weighted_chi2_tail(x: Floats, weights: Floats, df: ArrayLike = 1.0) -> Floats:
    """Pr(sum_j weights[b, j] chi2(df[j]) > x[b]), for x >= 0 and weights of either sign.

    Inverts the moment generating function along a hyperbola through its saddle point. There
    the integrand does not cancel, so that a small tail keeps its relative accuracy.
    """
    scale = np.maximum(np.abs(weights).max(axis=-1, initial=0.0), 1e-300)
    weights, df = weights / scale[:, None], np.broadcast_to(df, weights.shape)
    with np.errstate(over="ignore"):
        x = np.minimum(x / scale, 1e30)
    saddle, width = _saddle_point(x, weights, df)
    total = np.zeros(len(x))
    for block in np.array_split(np.arange(len(x)), len(x) // 256 + 1):
        t = saddle[block, None] + width[block, None] * _CONTOUR
        exponent = -t * x[block, None]
        with np.errstate(invalid="ignore"):  # failed replications are NaN
            for weight, count in zip(weights[block].T, df[block].T, strict=True):
                exponent -= count[:, None] / 2 * np.log(1 - 2 * weight[:, None] * t)
            total[block] = (np.exp(exponent) * _TANGENT / t).imag.sum(axis=-1)
    # Left of the pole at zero, the integral is the tail less one.
    return np.clip(total * width * _STEP / np.pi + (saddle < 0), 0.0, 1.0)


def _saddle_point(x: Floats, weights: Floats, df: Floats) -> tuple[Floats, Floats]:
    """Where the integrand is least on the real axis, on the smaller tail's side, and its width."""
    side = np.where(x >= np.vecdot(weights, df), 1.0, -1.0)
    pole = 0.5 / np.maximum((side[:, None] * weights).max(axis=-1, initial=0.0), 1e-30)
    low, high = np.log(pole) - 150, np.log(pole)
    for _ in range(44):
        middle = (low + high) / 2
        t = side * np.exp(middle)
        terms = weights / (1 - 2 * weights * t[:, None])
        beyond = side * (np.vecdot(terms, df) - x - 1 / t) > 0
        low, high = np.where(beyond, low, middle), np.where(beyond, middle, high)
    return t, 1 / np.sqrt(2 * np.vecdot(terms**2, df) + 1 / t**2)
