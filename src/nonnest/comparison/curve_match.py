"""The parameters at which one least-squares model has the mean that a smaller one has fitted."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from nonnest._typing import Floats, Integers
from nonnest.estimation import squares
from nonnest.estimation.curve_search import solve_curve
from nonnest.models.least_squares import LeastSquares

_MATCHED = 1e-7  # how closely a search reproduces a mean that the model can take
# A slope this much smaller than at the fit, or this nearly spanned by the others, has vanished.
_VANISHED = 1e-5


class CurveMatch(NamedTuple):
    """The `params` at which `model` has the smaller fit's mean, which leaves some `undetermined`.

    It `is_regular` if every parameter still moves the mean in a way of its own. `steps` are small
    changes in the parameters, and `residuals` are those of the larger model's own fit.
    `kept` (p, n) are the smaller model's slopes.
    """

    model: LeastSquares
    params: Floats
    steps: Floats
    is_regular: bool
    undetermined: Integers
    residuals: Floats
    kept: Floats

    @property
    def bounds(self) -> Floats:
        """The lower bounds of the undetermined parameters, and below them the upper."""
        return _bounds(self.model)[:, self.undetermined]


def match_curve(
    model: LeastSquares, fitted: Floats, target: Floats, kept: Floats
) -> CurveMatch | None:
    """`fitted` are the larger model's estimates. The smaller has the mean `target`."""
    factor, residuals = model.root_precision, model.y - model.own_mean(fitted)
    steps = small_steps(model, fitted)
    lengths = np.linalg.norm(model.slopes(fitted, np.diag(steps)) * factor, axis=1)

    def examine(params: Floats) -> CurveMatch:
        slopes = model.slopes(params, np.diag(steps)) * factor
        now = np.linalg.norm(slopes, axis=1)
        is_idle = ~(now > _VANISHED * lengths)
        shapes = slopes[~is_idle] / now[~is_idle, None]
        overlap = len(shapes) and np.linalg.svd(shapes, compute_uv=False)[-1] < _VANISHED**1.5
        is_regular = not (is_idle.any() or overlap)
        return CurveMatch(
            model, params, steps, is_regular, np.flatnonzero(is_idle), residuals, kept
        )

    if (removed := _with_terms_removed(model, fitted, steps, target)) is not None:
        return examine(removed)
    ends = (model.solve(target, start).params for start in (fitted, None))
    return next((examine(end) for end in ends if _matches(model, end, target)), None)


def small_steps(model: LeastSquares, params: Floats) -> Floats:
    """A change in each parameter along which to take differences."""
    with np.errstate(all="ignore"):
        return 1e-3 * squares.units(model.own_mean, params, model.y)


def _matches(model: LeastSquares, params: Floats, target: Floats) -> bool:
    gap = np.linalg.norm((model.own_mean(params) - target) * model.root_precision)
    return bool(gap <= _MATCHED * np.linalg.norm(target * model.root_precision))


def _with_terms_removed(
    model: LeastSquares, fitted: Floats, steps: Floats, target: Floats
) -> Floats | None:
    """The match with as many heights as can be held at zero, if any can.

    A height is a parameter whose zero leaves others without effect. A free search might instead
    hide a peak by moving it out of sight, or by merging it with another.
    """
    idle = {j: _idle(model, _zeroed(fitted, [j]), steps) - {j} for j in range(len(fitted))}
    bounds = _bounds(model)
    heights = [j for j in idle if idle[j] and bounds[0, j] <= 0 <= bounds[1, j]]
    # Of two like terms either may be the added one: take first the one that has bounds.
    heights.sort(key=lambda j: not np.isfinite(bounds[:, sorted(idle[j])]).all())

    def solved(held: Sequence[int]) -> Floats:
        params = _zeroed(fitted, held)
        free = sorted(set(idle).difference(held, *(idle[j] for j in held)))

        def mean(values: Floats) -> Floats:
            params[free] = values
            return model.own_mean(params)

        if free:
            names = [model.param_names[j] for j in free]
            limits = bounds[:, free] if np.isfinite(bounds[:, free]).any() else None
            found = solve_curve(mean, target, model.root_precision, fitted[free], names, limits)
            params[free] = found.params
        return params

    held: list[int] = []
    best = None
    for j in heights:
        if _matches(model, params := solved([*held, j]), target):
            held, best = [*held, j], params
    return best


def _bounds(model: LeastSquares) -> Floats:
    given = getattr(model, "bounds", None)
    return np.tile([[-np.inf], [np.inf]], len(model.param_names)) if given is None else given


def _zeroed(params: Floats, held: Sequence[int]) -> Floats:
    return np.where(np.isin(np.arange(len(params)), held), 0.0, params)


def _idle(model: LeastSquares, params: Floats, steps: Floats) -> set[int]:
    """The parameters that have no effect at all here."""
    with suppress(ArithmeticError, ValueError):  # zero may lie outside the function's domain
        centre = model.own_mean(params)
        if np.isfinite(centre).all():
            moved = (model.own_mean(params + step) for step in np.diag(steps))
            return {j for j, mean in enumerate(moved) if np.array_equal(mean, centre)}
    return set()
