"""A fit's intervals and tests: Wald's where they hold, and otherwise what holds in their place."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from math import inf, isnan

import numpy as np
from scipy.special import stdtr

from nonnest._typing import Floats
from nonnest.errors import option
from nonnest.estimation.limits import limit_of
from nonnest.estimation.specification import penalised
from nonnest.estimation.sum_of_squares import SumOfSquares
from nonnest.families.transforms import IDENTITY
from nonnest.inference import bias, wald
from nonnest.inference.fitted_params import Fitted, FittedParams
from nonnest.inference.linear_algebra import inverse
from nonnest.inference.profile import Peak

# Standard errors of atanh(rho). Above the second the likelihood is far from quadratic. Between the
# two it is if its profile reaches `_OVERREACH` times as far as Wald's interval.
_LOOSE, _WEAK = 0.08, 0.3
_OVERREACH = 1.15
_SIDES = np.array([[-1.0], [1.0]])


def clipped(intervals: Floats, allowed: Floats | None) -> Floats:
    """Intervals, a row for each parameter, without the values that a model's bounds rule out."""
    return intervals if allowed is None else intervals.clip(*allowed[..., None])


class Intervals(FittedParams[Fitted]):
    """Estimates with their p-values, confidence intervals and tests of restrictions."""

    @cached_property
    def is_weak(self) -> bool:
        """Whether a correlation is so loosely determined that profiles replace Wald's intervals."""
        if not self.converged:
            return self.status == "boundary" and not self.is_robust and bool(self._loose)
        return any(self._defies_wald(position) for position in self._loose)

    @cached_property
    def excess_bias(self) -> Floats | None:
        """The part of each estimate's bias that its interval must allow for, if any has one."""
        if self._bias is None:
            return None
        excess = bias.excess(self._bias, self.bse)
        return excess if excess.any() else None

    @cached_property
    def pvalues(self) -> Floats:
        """Two-sided p-values for zero, which agree with `conf_int`."""
        if self.converged and self.is_weak:
            return np.array([self.wald_test(row).pvalue for row in np.eye(len(self.params))])
        ratios = self.tvalues
        if self.excess_bias is not None:
            ratios = bias.nearest_to_zero(self.params, self.excess_bias) / self.bse
        return 2 * stdtr(self._df, -np.abs(ratios))

    def conf_int(self, alpha: float = 0.05) -> Floats:
        """Confidence intervals for the parameters.

        They are Wald's, or those of `profile` for a fit that `is_weak`. Wald's interval for a
        constrained parameter, such as rho, is symmetric in its index, atanh(rho). A probit or
        logit with many parameters has its intervals extended for its bias.

        Parameters
        ----------
        alpha
            The share of intervals that may miss the truth.

        Returns
        -------
        The lower and upper bound, in a row for each parameter.

        Examples
        --------
        >>> import nonnest
        >>> data = {"y": [1.1, 1.9, 3.2, 3.8], "x": [1, 2, 3, 4]}
        >>> nonnest.Linear.from_formula("y ~ x", data).fit().conf_int()[1].round(2)
        array([0.55, 1.33])
        """
        if self.is_weak:
            # The limits themselves are not values that the parameters can take.
            limits = np.array([each.limits for each in self.model.transforms], float)
            limits = np.where(np.isinf(limits), limits, np.nextafter(limits, [inf, -inf]))
            bounds = self.profile_bounds(range(len(self.params)), alpha)
            return bounds.clip(limits[:, :1], limits[:, 1:])
        margins = wald.critical_value(alpha, self._df) * _SIDES
        bounds = (self.params + self.bse * margins).T
        for j, transform in enumerate(self.model.transforms):
            if transform != IDENTITY and not transform.relative:
                reach = np.broadcast_to(margins, bounds.T.shape)[:, j]
                step = self.cov_theta[j, j] ** 0.5 * (np.arange(len(bounds)) == j)
                bounds[j] = [self.surface.to_params(self.theta + z * step)[j] for z in reach]
        return clipped(bias.extend(bounds, self.excess_bias), self.model.bounds)

    def profile_bounds(self, positions: Iterable[int], alpha: float) -> Floats:
        """The profile-likelihood intervals of the parameters at these positions."""
        critical = np.full(len(self.params), wald.critical_value(alpha, self._df))
        if self.is_robust:
            self.require_maximum(f"A profile with {option('cov_type', self.cov_type)}")
        if self.status == "not_converged" or self.squares:
            self.require_maximum("A profile")
        peak, positions, bounds = self._peak, list(positions), []
        for position in positions:
            profile, ratio = peak.profile(position), 1.0
            if self.is_robust:  # A misspecified likelihood ratio is chi-squared times this ratio.
                ratio = profile.variance(self.cov_theta) / profile.variance(peak.cov)
            bounds.append(profile.interval(critical[position] * ratio**0.5))
        excess = None if self.excess_bias is None else self.excess_bias[positions]
        allowed = None if self.model.bounds is None else self.model.bounds[:, positions]
        return clipped(bias.extend(np.reshape(bounds, (-1, 2)), excess), allowed)

    def wald_test(self, hypothesis: wald.Hypothesis) -> wald.WaldTest:
        """Test linear restrictions on the parameters.

        With clusters, several restrictions must also fail the wild score test. A fit that
        `is_weak` is tested by its likelihood ratio.

        Parameters
        ----------
        hypothesis
            Text such as "u11:x1 = u14:x1, u24:z = 0", in which a bare name is tested against
            zero; a list of such texts; a matrix R; or a pair (R, q) for R @ params = q.

        Returns
        -------
        The test's `statistic`, `df` and `pvalue`.

        Examples
        --------
        >>> import nonnest
        >>> data = {"y": [1.1, 1.9, 3.2, 3.8], "x": [1, 2, 3, 4]}
        >>> round(nonnest.Linear.from_formula("y ~ x", data).fit().wald_test("x = 1").pvalue, 2)
        0.58
        """
        self.require_maximum("A Wald test")
        matrix, values = wald.restrictions(hypothesis, self.param_names)
        gradients, gaps = matrix @ self.surface.jacobian(self.theta), matrix @ self.params - values
        statistic, title = wald.wald_statistic(gradients, gaps, self.cov_theta), "Wald test"
        if self._bias is not None and self.excess_bias is not None:
            errors = np.sqrt(np.vecdot(gradients @ self.cov_theta, gradients))
            nearest = bias.nearest_to_zero(gaps, bias.excess(matrix @ self._bias, errors))
            statistic = min(statistic, wald.wald_statistic(gradients, nearest, self.cov_theta))
        if self.is_weak and not isnan(ratio := self._peak.likelihood_ratio(matrix, values)):
            if self.is_robust and statistic > 0:
                ratio *= statistic / wald.wald_statistic(gradients, gaps, self._peak.cov)
            statistic, title = ratio, "Likelihood-ratio test"
        if len(gaps) > 1 and self.counts_units:
            rows = self._scores_and_slopes()
            pvalue, df_resid = self._own_errors.joint_test(statistic, gradients, gaps, *rows)
        else:
            df_resid = float(self._degrees(gradients)[0])
            pvalue = wald.f_tail(statistic, len(gaps), df_resid)
        return wald.WaldTest(statistic, pvalue, len(gaps), df_resid, title)

    @cached_property
    def _bias(self) -> Floats | None:
        if isinstance(self.surface, SumOfSquares) or self.penalty or not self.converged:
            return None
        in_theta = bias.binary_bias(self.surface, self.theta, self.maximum.hessian)
        return None if in_theta is None else self.surface.jacobian(self.theta) @ in_theta

    @cached_property
    def _loose(self) -> list[int]:
        """The positions of the correlations that the data may hardly determine."""
        bounded = [j for j, each in enumerate(self.model.transforms) if each.edge < inf]
        if not (bounded and self.converged):
            return bounded
        variances = np.maximum(self.cov_theta, inverse(-self.hessian())).diagonal()
        return [j for j in bounded if variances[j] > _LOOSE**2]

    def _defies_wald(self, position: int) -> bool:
        se = self._peak.cov[position, position] ** 0.5
        if max(se, self.cov_theta[position, position] ** 0.5) > _WEAK:
            return True
        points = np.array([self.params[position], *self._peak.profile(position).interval(2)])
        with np.errstate(divide="ignore"):
            indices = self.model.transforms[position].to_index(points)
        return not np.abs(indices - indices[0]).max() < _OVERREACH * 2 * se

    @cached_property
    def _peak(self) -> Peak:
        objective = penalised(self.surface.evaluate, self.penalty_term, self.surface)  # type: ignore[arg-type]
        cov, flat = self.cov_theta, None
        if self.converged:
            cov = inverse(-self.hessian())
        elif self.status == "separation" and self.penalty is None:
            assert not isinstance(self.surface, SumOfSquares)
            if limit := limit_of(self.maximum, self.surface):
                axes = limit.identified
                flat = np.eye(len(axes)) - axes @ axes.T
                if axes.size:
                    cov = axes @ inverse(axes.T @ -self.hessian() @ axes) @ axes.T
        transforms = self.model.transforms
        return Peak(objective, self.surface, transforms, self.theta, cov, self._loose, flat)
