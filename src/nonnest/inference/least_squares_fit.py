"""A fitted `Linear` or `Curve`."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import stdtr, stdtrit

from nonnest._typing import Floats
from nonnest.errors import check_share
from nonnest.inference import covariance, wald
from nonnest.inference.base_fit import BaseFit

if TYPE_CHECKING:
    from nonnest.estimation.squares import Solution
    from nonnest.models.least_squares import LeastSquares
    from nonnest.report.document import Document

_PERFECT = 1e-14  # residuals this small beside y are rounding


class LeastSquaresFit(BaseFit):
    """The estimates, with `chi2`, `df_resid`, `resid` and `fittedvalues`.

    An estimated error variance counts in `n_params`, `aic` and `bic`, but is not among `params`.
    The likelihood takes its maximum-likelihood value, and standard errors the unbiased `scale`.
    """

    model: LeastSquares

    def __init__(
        self, model: LeastSquares, solution: Solution, cov_type: str | None, cluster: Any
    ) -> None:
        super().__init__(model, cov_type, cluster)
        self._solution = solution
        self.params, _, self.status, self.message = solution
        self.n_params = len(self.params) + (not model.errors_known)
        self.df_resid = model.nobs - len(self.params)
        self.fittedvalues = model.mean(self.params)
        self.resid = model.y - self.fittedvalues
        factor = model.root_precision
        self.chi2 = float(np.linalg.norm(self.resid * factor) ** 2)
        self.llf = model.loglike(self.params)
        self.scale = 1.0 if model.errors_known else self.chi2 / self.df_resid
        if not model.errors_known and self.chi2**0.5 <= _PERFECT * np.linalg.norm(model.y * factor):
            self.status = "boundary"
            self.message = "The fit is perfect, so the error variance is zero. Give sigma."
        self.converged = self.status == "converged"

    @cached_property
    def llobs(self) -> Floats:
        """The unweighted log-likelihood of each row used, in the order given."""
        return self.model.loglikeobs(self.params)

    def cov_params(self) -> Floats:
        """The covariance matrix of `params`, from the slopes of the mean alone."""
        return self._solution.basis @ self._cov_theta @ self._solution.basis.T

    @property
    def df_tests(self) -> float:
        """The degrees of freedom of `tvalues`: infinite unless they follow Student's law."""
        is_student = self.cov_type == "observed" and not self.model.errors_known
        return self.df_resid if is_student else np.inf

    @property
    def pvalues(self) -> Floats:
        """Two-sided p-values of `tvalues`."""
        return 2 * stdtr(self.df_tests, -np.abs(self.tvalues))

    def conf_int(self, alpha: float = 0.05) -> Floats:
        """Intervals, a row for each coefficient."""
        critical = stdtrit(self.df_tests, check_share("alpha", alpha) / 2)
        return self.params[:, None] + np.outer(self.bse, [critical, -critical])

    def wald_test(self, hypothesis: Any) -> wald.WaldTest:
        """Test linear restrictions, written as for `Fit.wald_test`."""
        self._require_maximum("A Wald test")
        basis = self._solution.basis
        return wald.wald_test(self.params, self._cov_theta, self.param_names, hypothesis, basis)

    def predict(self, data: Any = None) -> Floats:
        """The mean of the fitted rows, or of `data`: a frame, or an x like the constructor's."""
        return self.model.mean(self.params, data)

    def summary(self, alpha: float = 0.05) -> Document:
        """The estimates, as text that a notebook shows as tables."""
        from nonnest.inference.least_squares_summary import summarise_least_squares

        return summarise_least_squares(self, alpha)

    def derivatives(self) -> tuple[Floats, Floats]:
        """The scores (n_params, n) and Hessian, along the basis and any log error variance."""
        known = self.model.errors_known
        variance = 1.0 if known else self.chi2 / self.nobs
        scores, information = self.model.at_fixed_variance(self._solution, self.resid, variance)
        hessian = self.model.curvature(self._solution, self.resid, variance) - information
        if known:
            return scores, hessian
        hessian = np.pad(hessian, (0, 1))
        hessian[-1, -1] = -self.nobs / 2
        variance_score = ((self.resid / self.model.sigma) ** 2 / variance - 1) / 2
        return np.vstack([scores, variance_score]), hessian

    @cached_property
    def _cov_theta(self) -> Floats:
        model, solution = self.model, self._solution
        if not self.converged:
            return np.full_like(solution.basis, np.nan)
        scores, information = model.at_fixed_variance(solution, self.resid, self.scale)
        hessian = -information
        if self.cov_type != "observed":
            hessian += model.curvature(solution, self.resid, self.scale)
        return covariance.covariance(self.cov_type, hessian, scores, model.weights, self.clusters)
