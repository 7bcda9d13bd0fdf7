"""Solvers for least squares."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr, solve_triangular

from nonnest._typing import Floats
from nonnest.errors import InputError

# A column is lost when this little of it lies outside the span of the earlier ones.
_EXACT_RANK, _NUMERICAL_RANK = 1e-12, 1e-8
_STEP = 0.01  # of a standard error
_NUDGE = 1e-6  # of a unit, for slopes before the standard errors are known
_LEAST_NOISE = 1e-7  # of y: steps any shorter would be lost in rounding
_ROUNDS = 3
_BLOCK_ROWS = 4096


class Solution(NamedTuple):
    """Where a search ended. The columns of `basis` are uncorrelated steps.

    Each moves the mean, times the factor of the rows, by a vector whose length is `reach`.
    """

    params: Floats
    basis: Floats
    reach: float = 1.0
    status: str = "converged"
    message: str = "The fit reached an interior maximum."


def triangle(columns: Sequence[Floats], factor: Floats | None = None) -> Floats:
    """R of the QR factors of the matrices side by side, their rows multiplied by `factor`.

    It keeps every linear relation among the columns. Blocks of rows stay in the cache.
    """
    width = sum(matrix.shape[1] for matrix in columns)
    size, result = max(_BLOCK_ROWS, 4 * width), np.zeros((width, width))
    for first in range(0, len(columns[0]), size):
        rows = slice(first, first + size)
        block = np.concatenate([matrix[rows].T for matrix in columns])
        if factor is not None:
            block *= factor[rows]
        stack = np.ascontiguousarray(np.hstack([result.T, block])).T
        result = qr(stack, overwrite_a=True, mode="raw", check_finite=False)[1]
    return result


def differences(function: Callable[[Floats], Floats], point: Floats, basis: Floats) -> Floats:
    """Central differences along each column of `basis`, which should be a standard error long."""
    steps = _STEP * basis.T
    return np.array([function(point + h) - function(point - h) for h in steps]) / (2 * _STEP)


def second_differences(
    function: Callable[[Floats], Floats], point: Floats, basis: Floats
) -> Floats:
    """The Hessian along the columns of `basis`, from the bend along each and along each pair."""
    steps, centre = 2 * _STEP * basis.T, function(point)
    bends = np.empty((len(steps), len(steps)))
    for i, j in zip(*np.triu_indices(len(steps)), strict=True):
        h = (steps[i] + steps[j]) / 2
        bends[i, j] = bends[j, i] = function(point + h) + function(point - h) - 2 * centre
    own = bends.diagonal() / 4
    return (bends - own - own[:, None]) / (2 * _STEP**2)


def units(mean: Callable[[Floats], Floats], point: Floats, y: Floats) -> Floats:
    """For each parameter, a change that would move the mean by about its size, were it linear.

    A parameter's own size says little: it may start at zero, or be a date. It is the fallback
    for one that has next to no effect here.
    """
    centre = mean(point)
    wanted = _NUDGE * (max(np.linalg.norm(y), np.linalg.norm(centre)) or 1.0)

    def unit(axis: Floats, fallback: float) -> float:
        trial = fallback
        with suppress(ArithmeticError, ValueError):  # a long step may leave the function's domain
            for _ in range(12):
                effect = np.linalg.norm(mean(point + _NUDGE * trial * axis) - centre) / wanted
                if 0.01 < effect < 100:
                    return trial
                trial *= 1e3 if effect < 1 else 1e-3
        return fallback

    axes = np.eye(len(point))
    return np.array(
        [unit(axis, abs(value) or 1.0) for axis, value in zip(axes, point, strict=True)]
    )


def solve_linear(x: Floats, y: Floats, factor: Floats, names: Sequence[str]) -> Solution:
    reduced = triangle([x, y[:, None]], factor)[:-1]
    upper = reduced[:, :-1]
    if lost := _lost_columns(upper, names, _EXACT_RANK):
        raise InputError(
            f"The regressors are collinear: {', '.join(lost)}. Drop one of these columns."
        )
    solved = solve_triangular(upper, np.column_stack([reduced[:, -1], np.eye(len(upper))]))
    return Solution(solved[:, 0], solved[:, 1:])


def solve_curve(
    mean: Callable[[Floats], Floats], y: Floats, factor: Floats, start: Floats, names: Sequence[str]
) -> Solution:
    """Search roughly in `units`, then finish in standard errors, where slopes are accurate."""
    target = y * factor
    size = float(np.linalg.norm(target)) / len(y) ** 0.5 or 1.0
    target /= size

    def curve(point: Floats) -> Floats:
        return mean(point) * (factor / size)

    with np.errstate(all="ignore"):
        basis = np.diag(units(curve, start, target))
        params = _search(curve, target, start, basis)[0]
        basis *= _NUDGE / _STEP
        upper = triangle([_finite(differences(curve, params, basis).T)])
        for _ in range(_ROUNDS):
            if _lost_columns(upper, names, _NUMERICAL_RANK):
                break
            noise = max(float(np.linalg.norm(curve(params) - target)) / len(y) ** 0.5, _LEAST_NOISE)
            basis = noise * basis @ solve_triangular(upper, np.eye(len(upper)))
            params, slopes, success = _search(curve, target, params, basis, noise)
            upper = triangle([slopes])
            # At a minimum these are the slopes that set the basis. On a ridge they keep changing.
            if success and np.linalg.norm(np.abs(upper) / noise - np.eye(len(upper))) < 0.5:
                basis = noise * basis @ solve_triangular(upper, np.eye(len(upper)))
                return Solution(params, basis, noise * size)
    if lost := _lost_columns(upper, names, _NUMERICAL_RANK):
        message = f"The data do not determine {', '.join(lost)} here. Try another start."
        return Solution(params, basis, 1.0, "not_identified", message)
    message = "The search did not settle, and may be on an endless ridge. Try another start."
    return Solution(params, basis, 1.0, "not_converged", message)


def _search(
    curve: Callable[[Floats], Floats],
    target: Floats,
    origin: Floats,
    basis: Floats,
    noise: float | None = None,
) -> tuple[Floats, Floats, bool]:
    """The best point along `basis`, the slopes there, and whether the search settled.

    Until the residuals' `noise` is known, the search is rough and its slopes are one-sided.
    """
    from scipy.optimize import least_squares

    rough, scale = noise is None, noise or 1.0

    @lru_cache(maxsize=1)  # slopes are asked for where the curve has just been evaluated
    def at(*theta: float) -> Floats:
        return curve(origin + basis @ theta)

    def slopes(theta: Floats) -> Floats:
        point = origin + basis @ theta
        if not rough:
            return _finite(differences(curve, point, basis).T)
        nudged = np.array([curve(point + h) for h in _NUDGE * basis.T])
        return _finite((nudged - at(*theta)).T / _NUDGE)

    result = least_squares(
        lambda theta: (at(*theta) - target) / scale,
        np.zeros(len(origin)),
        lambda theta: slopes(theta) / scale,
        ftol=1e-10 if rough else 1e-15,
        xtol=1e-12,
        gtol=1e-15 if rough else 3e-6,  # the distance left, in standard errors
        max_nfev=300 * len(origin),
    )
    return origin + basis @ result.x, result.jac * scale, result.success


def _finite(slopes: Floats) -> Floats:
    return np.where(np.isfinite(slopes), slopes, 0.0)


def _lost_columns(upper: Floats, names: Sequence[str], tolerance: float) -> list[str]:
    """The first column that the earlier ones span, with those that span it."""
    lengths = np.hypot.reduce(upper, axis=0, initial=0.0)
    lost = np.flatnonzero(np.abs(upper.diagonal()) <= tolerance * lengths)
    if not lost.size:
        return []
    last = lost[0]
    shares = np.abs(solve_triangular(upper[:last, :last], upper[:last, last])) * lengths[:last]
    return [names[j] for j in (*np.flatnonzero(shares > 1e-6 * lengths[last]), last)]
