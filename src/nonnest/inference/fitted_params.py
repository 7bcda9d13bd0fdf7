"""The estimates of a fit, with their covariance and Wald statistics."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from math import inf, log
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri, stdtr, stdtrit

from nonnest._typing import Floats, Integers
from nonnest.data.arrays import check_row_order
from nonnest.errors import InputError, check_share
from nonnest.estimation.sum_of_squares import SumOfSquares
from nonnest.families.transforms import IDENTITY
from nonnest.inference import covariance, wald

if TYPE_CHECKING:
    from nonnest._core import Likelihood
    from nonnest.estimation.maximise import Maximum
    from nonnest.estimation.specification import Penalty
    from nonnest.inference.estimable import Estimable

Fitted = TypeVar("Fitted", bound="Estimable")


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
        self.cov_type = covariance.check_options(cov_type, cluster)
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
        scores = self.surface.rows(self.theta, 1)[1]
        hessian = self.squares.exact_hessian() if self.squares else self.hessian()
        weights = self.model.weights
        return covariance.covariance(self.cov_type, hessian, scores, weights, self.clusters)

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
    def df_tests(self) -> float:
        """The degrees of freedom of `tvalues`: infinite unless they follow Student's law."""
        is_student = self._estimates_variance and self.cov_type == "observed"
        return self.nobs - len(self.params) if is_student else inf

    @property
    def pvalues(self) -> Floats:
        """Two-sided p-values of `tvalues`."""
        return 2 * stdtr(self.df_tests, -np.abs(self.tvalues))

    def critical_value(self, alpha: float) -> float:
        """How many standard errors an interval reaches to either side."""
        tail, df = check_share("alpha", alpha) / 2, self.df_tests
        return -float(ndtri(tail) if df == inf else stdtrit(df, tail))

    def conf_int(self, alpha: float = 0.05) -> Floats:
        """Wald intervals, a row for each parameter.

        That of a constrained parameter, such as rho, is symmetric in its index, atanh(rho).
        """
        margins = self.critical_value(alpha) * np.array([-1.0, 1.0])
        bounds = self.params[:, None] + self.bse[:, None] * margins
        for j, transform in enumerate(self.model.transforms):
            if transform != IDENTITY and not transform.relative:
                step = self.cov_theta[j, j] ** 0.5 * (np.arange(len(bounds)) == j)
                bounds[j] = [self.surface.to_params(self.theta + z * step)[j] for z in margins]
        return bounds

    def wald_test(self, hypothesis: wald.Hypothesis) -> wald.WaldTest:
        """Test linear restrictions, such as "u11:x1 = u14:x1, u24:z = 0".

        A bare name is tested against zero. A list of such texts, a matrix R, or a pair (R, q)
        for R @ params = q also serves.
        """
        self.require_maximum("A Wald test")
        jacobian = self.surface.jacobian(self.theta)
        return wald.wald_test(self.params, self.cov_theta, self.param_names, hypothesis, jacobian)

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
