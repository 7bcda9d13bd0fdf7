"""Shares of replications: their Monte Carlo error, and the sample size that reaches one."""

from __future__ import annotations

from statistics import NormalDist

import numpy as np

from nonnest._typing import Floats

_NORMAL = NormalDist()


def share(count: float, total: int) -> float:
    return count / total if total else np.nan


def standard_error(count: float, total: float) -> float:
    return float(np.sqrt(count * (total - count) / total**3)) if total else np.nan


def wilson(count: int, total: int, level: float) -> tuple[float, float]:
    """Wilson's interval for a share, which keeps a width at 0 and at 1."""
    if not total:
        return np.nan, np.nan
    z = _NORMAL.inv_cdf((1 + level) / 2)
    centre = count + z * z / 2
    half = z * (count * (total - count) / total + z * z / 4) ** 0.5
    low, high = (centre - half) / (total + z * z), (centre + half) / (total + z * z)
    return (low if count else 0.0), (high if count < total else 1.0)


def crossing(sizes: list[int], powers: Floats, target: float) -> float:
    """The sample size from which `powers` stay at or above `target`.

    For a test that is asymptotically normal, the probit of its power is linear in the root of n,
    so that is the scale of interpolation. It is 0 below the grid of sizes and infinite above it.
    """
    short = np.flatnonzero(~(powers >= target))
    if not len(short):
        return 0.0
    if short[-1] == len(powers) - 1:
        return np.inf
    last = short[-1]
    below, above = powers[last], powers[last + 1]
    if below <= 0 or above >= 1:  # an infinite probit
        return float(sizes[last + 1] if below <= 0 else sizes[last])
    probits = [_NORMAL.inv_cdf(below), _NORMAL.inv_cdf(above)]
    return float(np.interp(_NORMAL.inv_cdf(target), probits, np.sqrt(sizes[last : last + 2])) ** 2)
