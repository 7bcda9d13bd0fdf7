"""Profile-likelihood intervals: how far one parameter can go while the others adapt."""

from __future__ import annotations

from math import inf, isfinite, nan, sqrt
from typing import TYPE_CHECKING

import numpy as np

from nonnest._typing import Floats
from nonnest.estimation.maximise import newton
from nonnest.estimation.specification import penalised

if TYPE_CHECKING:
    from nonnest.inference.fitted_params import FittedParams

_MAX_TRIALS = 200
_TOLERANCE = 1e-7
# In whitened units, a coefficient this large has saturated the probabilities that it moves.
_FAR = 30.0
# Beyond this, payoffs that cancel each other leave too few digits to tell a fall from rounding.
_HORIZON = 1e5
# A profile has levelled off when going as far again would close this share of the gap left.
_LEVEL = 1e-3


class Profile:
    """The objective along one parameter, maximised over the others.

    The parameter rises with the coordinate `direction @ theta`, and depends on nothing else.
    """

    def __init__(self, fit: FittedParams, position: int) -> None:
        self.surface, self.theta, self.position = fit.surface, fit.theta, position
        theta = fit.theta
        self._objective = penalised(self.surface.evaluate, fit.penalty_term, self.surface)  # type: ignore[arg-type]
        self.transform = fit.model.transforms[position]
        row = self.surface.coefficient_jacobian()[position]
        row = row / np.abs(row).max()
        self.direction = row / np.linalg.norm(row)
        self.others = np.linalg.qr(self.direction[:, None], mode="complete")[0][:, 1:]
        self.peak = self._objective(theta, 0)[0]

    def variance(self, cov_theta: Floats) -> float:
        """The variance of the coordinate."""
        return float(self.direction @ cov_theta @ self.direction)

    def interval(self, critical: float, cov_theta: Floats) -> tuple[float, float]:
        """Where the root of twice the fall reaches `critical`, below and above the estimate.

        `cov_theta` only suggests the first step, and may be NaN.
        """
        variance = self.variance(cov_theta)
        if variance > 0:
            step, trend = critical * sqrt(variance), cov_theta @ self.direction / variance
        else:
            step, trend = 1.0, self.direction
        return self._bound(-1, critical, step, -trend), self._bound(1, critical, step, trend)

    def _bound(self, side: int, critical: float, step: float, trend: Floats) -> float:
        """Walk outward by Newton's method on the root of twice the fall, which is nearly linear.

        Every trial starts from the last point inside the interval and no bracket is kept, so a
        long step that lands on a lower ridge is forgotten.
        """
        outward = side * self.direction
        inside, walked = self.theta, 0.0
        # Outliers inflate the whitened unit, so the walk must also be long beside the estimate.
        far = _FAR + abs(outward @ inside)
        for _ in range(_MAX_TRIALS):
            if self.transform.edge < inf:
                step = min(step, self.transform.edge - outward @ inside)
                if step < _TOLERANCE**2:
                    return self.transform.limits[side > 0]
            starts = [inside + step * trend, inside + step * outward]
            theta, fall, slope, has_peaked = self._climb(starts)
            slope *= side
            root = sqrt(2 * max(fall, 0))
            shortfall = critical - root
            if abs(shortfall) < _TOLERANCE * critical:
                return float(self.surface.to_params(theta)[self.position])
            correction = shortfall * root / slope if slope > 0 and root > 0 else inf
            if shortfall < 0:
                step += correction if -0.9 * step < correction < 0 else -step / 2
                continue
            inside, trend, walked = theta, (theta - inside) / step, walked + step
            has_levelled = abs(slope) * walked < _LEVEL * (critical**2 / 2 - fall)
            has_run_off = not has_peaked or np.abs(theta).max() > _HORIZON
            if walked > far and (has_levelled or has_run_off):
                return self.transform.limits[side > 0]
            step = min(correction, 2 * step)
        return nan

    def _climb(self, starts: list[Floats]) -> tuple[Floats, float, float, bool]:
        """The best point level with these starts, its fall from the peak, and the fall's slope.

        The last value is False if the other parameters were still running off along a ridge.
        """
        has_peaked = True
        theta = start = max(starts, key=lambda at: np.fmax(self._objective(at, 0)[0], -inf))

        def across(shift: Floats) -> tuple[float, Floats, Floats]:
            value, gradient, hessian = self._objective(start + self.others @ shift, 2)
            return value, gradient @ self.others, self.others.T @ hessian @ self.others

        with np.errstate(invalid="ignore", over="ignore"):
            if len(theta) > 1:
                best = newton(across, np.zeros(len(theta) - 1))
                theta, has_peaked = start + self.others @ best.theta, best.status != "not_converged"
            value, gradient, _ = self._objective(theta, 1)
        if not isfinite(value):
            return theta, inf, nan, False
        return theta, self.peak - value, -float(gradient @ self.direction), has_peaked
