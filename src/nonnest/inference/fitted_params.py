"""The estimates of a fit, with their covariance and Wald statistics."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from math import inf, isnan, log
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr

from nonnest._typing import Floats, Integers
from nonnest.data.arrays import check_row_order
from nonnest.errors import InputError, option
from nonnest.estimation.limits import limit_of
from nonnest.estimation.specification import penalised
from nonnest.estimation.sum_of_squares import SumOfSquares
from nonnest.families.transforms import IDENTITY
from nonnest.inference import covariance, wald
from nonnest.inference.profile import Peak
from nonnest.inference.unit_errors import UnitErrors
from nonnest.inference.units import Units

if TYPE_CHECKING:
    from nonnest._core import Likelihood
    from nonnest.estimation.maximise import Maximum
    from nonnest.estimation.specification import Penalty
    from nonnest.inference.estimable import Estimable

Fitted = TypeVar("Fitted", bound="Estimable")

# With a standard error above this for atanh(rho), the likelihood is far from quadratic.
_WEAK = 0.3
_SIDES = np.array([[-1.0], [1.0]])


class FittedParams(Generic[Fitted]):
    """The part of a `Fit` that its profiles, effects and summary are computed from.

    `surface` is what was maximised, as a function of `theta`. For least squares it is also
    `squares`, which is otherwise None.
    """

    def __init__(
        self,
        model: Fitted,
        surface: Likelihood | SumOfSquares,
        maximum: Maximum,
        cov_type: str | None = None,
        cluster: ArrayLike | str | None = None,
        penalty: Penalty | None = None,
        method: str = "lbfgs",
    ) -> None:
        self.model, self.surface, self.maximum, self.method = model, surface, maximum, method
        self.squares = surface if isinstance(surface, SumOfSquares) else None
        self.cov_type = covariance.check_options(cov_type, cluster, self.model.weight_type)
        self.is_robust = self.cov_type in covariance.SANDWICHES
        self.cluster_name = cluster if isinstance(cluster, str) else getattr(cluster, "name", None)
        self.clusters = None if cluster is None else self.cluster_codes(cluster)
        self.penalty_term = penalty
        self.penalty = None if penalty is None else str(penalty)
        self.theta, self.llf = maximum.theta, maximum.llf
        self.params = surface.to_params(maximum.theta)
        self.status, self.message = maximum.status, maximum.message
        self.converged = maximum.status == "converged"
        self._estimates_variance = bool(self.squares and not self.squares.model.errors_known)
        self.n_params = len(self.params) + self._estimates_variance

    def __repr__(self) -> str:
        return f"<Fit of {self.model.title}: {self.status}, log-likelihood {self.llf:.3f}>"

    @property
    def param_names(self) -> Sequence[str]:
        return self.model.param_names

    @property
    def nobs(self) -> float:
        """The number of observations: the rows used, or the sum of their weights."""
        return self.model.nobs

    @property
    def aic(self) -> float:
        return 2 * self.n_params - 2 * self.llf

    @property
    def bic(self) -> float:
        return log(self.nobs) * self.n_params - 2 * self.llf

    @property
    def penalized_objective(self) -> float:
        """What was maximised: `llf` plus the penalty, if any."""
        return self.maximum.objective

    @cached_property
    def llobs(self) -> Floats:
        """The unweighted log-likelihood of each row used, in the order given."""
        return self.squares.llobs if self.squares else self.surface.rows(self.theta, 0)[0]

    def derivatives(self) -> tuple[Floats, Floats]:
        """The scores (n_params, n_rows) of `llobs` and the Hessian of `llf`, in theta."""
        if self.squares:
            return self.squares.derivatives()
        return self.surface.rows(self.theta, 1)[1], self.maximum.hessian

    def cov_params(self) -> Floats:
        """The covariance matrix of `params`."""
        jacobian = self.surface.jacobian(self.theta)
        return jacobian.dot(self.cov_theta).dot(jacobian.T)

    @cached_property
    def cov_theta(self) -> Floats:
        """The covariance matrix of `theta`, which is well conditioned in any units."""
        if not self.converged:
            is_exact = self.squares and self.squares.is_exact
            return np.full_like(self.maximum.hessian, 0 if is_exact else np.nan)
        if self.cov_type == "observed":
            return covariance.inverse(-self.hessian())
        if self.cov_type in ("jackknife", "cluster"):
            return self._own_errors.cov
        scores, weights = self.surface.rows(self.theta, 1)[1], self.model.weights
        if self.cov_type == "opg":
            return covariance.inverse((scores if weights is None else scores * weights) @ scores.T)
        cov = covariance.sandwich(self._exact_hessian(), scores, self._units(self.clusters))
        if self.clusters is not None:
            n_clusters, spare = int(self.clusters.max()) + 1, max(self.nobs - len(cov), 1)
            cov *= n_clusters / (n_clusters - 1) * (self.nobs - 1) / spare
        return cov

    def unit_errors(self, clusters: Integers | None) -> UnitErrors:
        """The jackknife over these clusters, or over the rows."""
        surface, slopes = self.surface, None
        if isinstance(surface, SumOfSquares):
            slopes = surface.standardised(self.theta, 1)[1]
        elif surface.family.n_indices == 1:
            indices, responses = surface.indices(self.theta), surface.responses
            bends = surface.family.derivatives(indices, surface.leaves, 2, responses)[2]
            slopes = surface.columns()
            slopes *= np.sqrt(np.abs(bends[0]))
        scores, units = surface.rows(self.theta, 1)[1], self._units(clusters)
        return UnitErrors(scores, self._exact_hessian(), slopes, units, self.squares is not None)

    def hessian(self) -> Floats:
        """The curvature in theta from which the observed covariance comes."""
        if self.penalty_term is None or not self.needs_penalty_curvature:
            return self.maximum.hessian
        assert not isinstance(self.surface, SumOfSquares)
        return self.maximum.hessian + self.penalty_term(self.surface, self.theta, 2)[2]

    @property
    def needs_penalty_curvature(self) -> bool:
        """Whether only the penalty makes this a peak, so that the covariance has to count it."""
        return bool(self.penalty and np.isnan(covariance.inverse(-self.maximum.hessian)).any())

    @cached_property
    def bse(self) -> Floats:
        """Standard errors, of the kind that `cov_type` names."""
        return np.sqrt(self.cov_params().diagonal())

    @property
    def tvalues(self) -> Floats:
        """The Wald statistic of each parameter."""
        return self.params / self.bse

    @property
    def df_params(self) -> Floats:
        """The degrees of freedom of each of `tvalues`: infinite where its law is normal."""
        return np.full(len(self.params), self._df)

    @cached_property
    def df_tests(self) -> float:
        """The degrees of freedom of a typical estimate."""
        if self.counts_units:
            return 1 / float(np.mean(1 / self.df_params))
        is_student = self._estimates_variance and self.cov_type == "observed"
        return self.nobs - len(self.params) if is_student else inf

    @cached_property
    def pvalues(self) -> Floats:
        """Two-sided p-values for zero: of `tvalues`, or by likelihood ratio where `is_weak`."""
        if self.converged and self.is_weak:
            return np.array([self.wald_test(row).pvalue for row in np.eye(len(self.params))])
        return 2 * stdtr(self._df, -np.abs(self.tvalues))

    def critical_value(self, alpha: float) -> float:
        """How many standard errors the interval of a typical estimate reaches to either side."""
        return float(wald.critical_value(alpha, self.df_tests))

    def critical_values(self, alpha: float, gradients: Floats) -> Floats:
        """The same for estimates with these `gradients` (..., P) in the indices' coefficients.

        With clusters, an estimate that rests on few of them needs a larger one.
        """
        if not self.counts_units:
            return wald.critical_value(alpha, self.df_tests)
        flat = gradients.reshape(-1, len(self.params)) @ self.surface.coefficient_jacobian()
        return wald.critical_value(alpha, self._degrees(flat).reshape(gradients.shape[:-1]))

    @property
    def is_weak(self) -> bool:
        """Whether a correlation is so loosely determined that profiles replace Wald's intervals."""
        has_profile = self.status == "boundary" and not self.is_robust
        return (self.converged or has_profile) and bool(self._loose)

    def conf_int(self, alpha: float = 0.05) -> Floats:
        """Confidence intervals for the parameters.

        They are Wald's, or those of `profile` for a fit that `is_weak`. Wald's interval for a
        constrained parameter, such as rho, is symmetric in its index, atanh(rho).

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
        return bounds

    def profile_bounds(self, positions: Iterable[int], alpha: float) -> Floats:
        """The profile-likelihood intervals of the parameters at these positions."""
        critical, bounds = np.full(len(self.params), wald.critical_value(alpha, self._df)), []
        if self.is_robust:
            self.require_maximum(f"A profile with {option('cov_type', self.cov_type)}")
        if self.status == "not_converged" or self.squares:
            self.require_maximum("A profile")
        peak = self._peak
        for position in positions:
            profile, ratio = peak.profile(position), 1.0
            if self.is_robust:  # A misspecified likelihood ratio is chi-squared times this ratio.
                ratio = profile.variance(self.cov_theta) / profile.variance(peak.cov)
            bounds.append(profile.interval(critical[position] * ratio**0.5))
        return np.reshape(bounds, (-1, 2))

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
        statistic, df = wald.wald_statistic(gradients, gaps, self.cov_theta), len(gaps)
        title = "Wald test"
        if self.is_weak and not isnan(
            ratio := (peak := self._peak).likelihood_ratio(matrix, values)
        ):
            title = "Likelihood-ratio test"
            if self.is_robust and statistic > 0:
                ratio *= statistic / wald.wald_statistic(gradients, gaps, peak.cov)
            statistic = ratio
        if df > 1 and self.counts_units:
            pvalue, df_resid = self._own_errors.joint_test(statistic, gradients, gaps)
        else:
            df_resid = float(self._degrees(gradients)[0])
            pvalue = wald.f_tail(statistic, df, df_resid)
        return wald.WaldTest(statistic, pvalue, df, df_resid, title)

    def rests_on_one_unit(self) -> list[str]:
        """The parameters that one cluster alone determines, such as its own dummy."""
        if not self.counts_units:
            return []
        are_alone = self._own_errors.rests_on_one_unit(self.surface.jacobian(self.theta))
        return [self.param_names[j] for j in np.flatnonzero(are_alone).tolist()]

    def cluster_codes(self, cluster: ArrayLike | str) -> Integers:
        model = self.model
        if model.source is None:
            check_row_order(cluster, known=model.row_index)
        else:
            cluster = model.source.column(cluster, "cluster")
        return covariance.cluster_codes(cluster, model.n_rows, model.weights)

    def require_maximum(self, purpose: str) -> None:
        if not self.converged:
            raise InputError(
                f"{purpose} needs an interior maximum, and this fit's status is "
                f'"{self.status}". {self.message}'
            )

    @property
    def counts_units(self) -> bool:
        """Whether an estimate's degrees of freedom follow from the units that bear on it."""
        is_survey = self.cov_type == "robust" and self.model.weight_type == "sampling"
        return self.converged and (is_survey or self.cov_type in ("jackknife", "cluster"))

    @cached_property
    def _df(self) -> Floats | float:
        """`df_params`, as one number where they are all the same."""
        if self.counts_units:
            return self._own_errors.degrees(self.surface.jacobian(self.theta))
        return self.df_tests

    def _degrees(self, gradients: Floats) -> Floats:
        if self.counts_units:
            return self._own_errors.degrees(gradients)
        return np.full(len(gradients), self.df_tests)

    @cached_property
    def _own_errors(self) -> UnitErrors:
        return self.unit_errors(self.clusters)

    def _units(self, clusters: Integers | None) -> Units:
        return Units((1, self.model.n_rows), clusters, self.model.weights, self.model.weight_type)

    def _exact_hessian(self) -> Floats:
        return self.squares.exact_hessian() if self.squares else self.hessian()

    @cached_property
    def _loose(self) -> list[int]:
        """The positions of the correlations that the data hardly determine."""
        bounded = [j for j, each in enumerate(self.model.transforms) if each.edge < inf]
        if not (bounded and self.converged):
            return bounded
        variances = np.maximum(self.cov_theta, covariance.inverse(-self.hessian())).diagonal()
        return [j for j in bounded if variances[j] > _WEAK**2]

    @cached_property
    def _peak(self) -> Peak:
        objective = penalised(self.surface.evaluate, self.penalty_term, self.surface)  # type: ignore[arg-type]
        cov, flat = self.cov_theta, None
        if self.converged:
            cov = covariance.inverse(-self.hessian())
        elif self.status == "separation" and self.penalty is None:
            assert not isinstance(self.surface, SumOfSquares)
            if limit := limit_of(self.maximum, self.surface):
                axes = limit.identified
                flat = np.eye(len(axes)) - axes @ axes.T
                if axes.size:
                    cov = axes @ covariance.inverse(axes.T @ -self.hessian() @ axes) @ axes.T
        transforms = self.model.transforms
        return Peak(objective, self.surface, transforms, self.theta, cov, self._loose, flat)
