"""A fitted model: its estimates, their uncertainty, and what follows from them."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from nonnest._typing import Floats
from nonnest.errors import InputError, suggestion
from nonnest.inference import covariance, wald
from nonnest.inference.base_fit import BaseFit
from nonnest.inference.effects import Effects, ProbabilityCurve
from nonnest.inference.estimates import Estimates
from nonnest.inference.prediction import Predictor
from nonnest.inference.profile import Profile
from nonnest.special import ndtr

if TYPE_CHECKING:
    from nonnest.estimation.maximise import Maximum
    from nonnest.estimation.specification import Penalty
    from nonnest.inference.bootstrap import Bootstrap
    from nonnest.models.base import Model
    from nonnest.report.document import Document
    from nonnest.report.tree import Drawing


class Fit(BaseFit):
    """What `model.fit()` returns.

    `status` is "converged" at an interior maximum. Otherwise `message` says why there is none,
    `params` is only where the search stopped, and standard errors are NaN. For a penalised fit,
    `llf`, `llobs` and `bse` describe the unpenalised likelihood at the penalised estimate.
    """

    model: Model

    def __init__(
        self,
        model: Model,
        maximum: Maximum,
        *,
        cov_type: str | None = None,
        cluster: ArrayLike | str | None = None,
        penalty: Penalty | None = None,
        method: str = "lbfgs",
    ) -> None:
        super().__init__(model, cov_type, cluster)
        self.maximum = maximum
        self.penalty = None if penalty is None else str(penalty)
        self._penalty_term = penalty
        self.method = method
        self.theta: Floats = maximum.theta
        self.params = model.likelihood.to_params(maximum.theta)
        self.n_params = len(self.params)
        self.llf = maximum.llf
        self.status, self.message = maximum.status, maximum.message
        self.converged = maximum.status == "converged"

    @property
    def penalized_objective(self) -> float:
        """What was maximised: `llf` plus the penalty, if any."""
        return self.maximum.objective

    @cached_property
    def llobs(self) -> Floats:
        """The unweighted log-likelihood of each row used, in the order given."""
        return self.model.likelihood.rows(self.theta, 0)[0]

    def cov_params(self) -> Floats:
        """The covariance matrix of `params`."""
        jacobian = self.model.likelihood.jacobian(self.theta)
        return jacobian.dot(self.cov_theta).dot(jacobian.T)

    @cached_property
    def cov_theta(self) -> Floats:
        """The covariance matrix of `theta`, which is well conditioned in any units."""
        if not self.converged:
            return np.full((self.n_params, self.n_params), np.nan)
        model = self.model
        scores = None if self.cov_type == "observed" else model.likelihood.rows(self.theta, 1)[1]
        return covariance.covariance(
            self.cov_type, self._hessian(), scores, model.weights, self.clusters
        )

    @property
    def needs_penalty_curvature(self) -> bool:
        """Whether only the penalty makes this a peak, so that the covariance has to count it."""
        if self.penalty is None:
            return False
        return bool(np.isnan(covariance.inverse(-self.maximum.hessian)).any())

    @property
    def pvalues(self) -> Floats:
        """Two-sided p-values of `tvalues`."""
        return 2 * ndtr(-np.abs(self.tvalues))

    @property
    def effort(self) -> dict[str, Any]:
        """The search's `evaluations` of the likelihood, `iterations`, and `seconds` by phase."""
        names = ("evaluations", "iterations", "seconds")
        return {name: getattr(self.maximum, name) for name in names}

    def conf_int(self, alpha: float = 0.05) -> Floats:
        """Wald intervals, a row for each parameter. That of rho is symmetric in atanh(rho)."""
        bounds = wald.normal_interval(self.params, self.bse, alpha)
        if self.model.specification.has_rho:
            se = np.sqrt(self.cov_theta[-1, -1])
            bounds[-1] = np.tanh(wald.normal_interval(self.theta[-1], se, alpha))
        return bounds

    def wald_test(self, hypothesis: Any) -> wald.WaldTest:
        """Test linear restrictions, such as "u11:x1 = u14:x1, u24:z = 0".

        A bare name is tested against zero. A list of such texts, a matrix R, or a pair (R, q)
        for R @ params = q also serves.
        """
        self._require_maximum("A Wald test")
        jacobian = self.model.likelihood.jacobian(self.theta)
        return wald.wald_test(self.params, self.cov_theta, self.param_names, hypothesis, jacobian)

    def profile(
        self, params: str | int | Iterable[str | int] | None = None, alpha: float = 0.05
    ) -> Estimates:
        """Profile-likelihood intervals for the parameters named or numbered, by default all.

        A bound is infinite where the likelihood never falls far enough, so a separated fit gets
        the one-sided interval that its data support.
        """
        critical, positions = wald.critical_value(alpha), self._positions(params)
        is_sandwich = self.cov_type in ("robust", "cluster")
        if is_sandwich:
            self._require_maximum(f'A profile with cov_type="{self.cov_type}"')
        if self.status == "not_converged":
            self._require_maximum("A profile")
        observed = covariance.inverse(-self._hessian()) if self.converged else self.cov_theta
        bounds = np.empty((len(positions), 2))
        for interval, position in zip(bounds, positions, strict=True):
            profile = Profile(self.model.likelihood, self._penalty_term, self.theta, position)
            threshold = critical
            if is_sandwich:  # A misspecified likelihood ratio is chi-squared times this ratio.
                threshold *= np.sqrt(profile.variance(self.cov_theta) / profile.variance(observed))
            interval[:] = profile.interval(threshold, observed)
        names = {"parameter": [self.param_names[position] for position in positions]}
        notes: tuple[str, ...] = () if self.converged else (self.message,)
        if np.isnan(bounds).any():
            notes += ("A bound is missing where the profile could not be followed.",)
        title = "Profile-likelihood intervals"
        lower, upper = bounds.T
        return Estimates(title, names, self.params[positions], None, lower, upper, alpha, notes)

    def bootstrap(
        self,
        draws: int = 1000,
        *,
        cluster: ArrayLike | str | None = None,
        seed: int | np.random.Generator | None = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> Bootstrap:
        """Refit on resampled rows, or on resampled clusters if the fit or this call has them.

        A seed gives the same draws for any `n_jobs`. Draws without an interior maximum are
        counted and left out, with a warning, and never replaced.
        """
        from nonnest.inference.bootstrap import Resampler

        self._require_maximum("A bootstrap")
        model = self.model
        resampler = Resampler(
            model.specification,
            model.matrices(),
            model.likelihood.leaves,
            model.weights,
            self.clusters if cluster is None else self._cluster_codes(cluster),
            self.params,
            self._penalty_term,
        )
        return resampler.run(self.param_names, draws, seed, n_jobs, progress)

    def predict(self, data: Any = None, kind: str = "outcome") -> Floats:
        """Probabilities for the fitted rows or for `data`, a column for each outcome.

        A binary model gives Pr(y = 1) alone. `kind="move"` gives the probability of each
        decision's second move once it is reached, and `kind="leaf"` that of each leaf. `data` is
        a frame for a model built from a formula, and otherwise the constructor's matrices.
        """
        predictor = Predictor(self, kind)
        if data is None:
            indices = self.model.likelihood.indices(self.theta)
        else:
            indices = predictor.indices(self.model.matrices_for(data))
        return predictor.shape(predictor.probabilities(indices))

    def predict_interval(
        self, data: Any = None, kind: str = "outcome", *, alpha: float = 0.05
    ) -> Estimates:
        """The probabilities of `predict`, with standard errors and intervals inside [0, 1]."""
        return Effects(self, data, kind, alpha).by_row()

    def first_difference(
        self,
        variable: str,
        low: Any,
        high: Any,
        data: Any = None,
        kind: str = "outcome",
        *,
        alpha: float = 0.05,
    ) -> Estimates:
        """The mean change in each probability as `variable` goes from `low` to `high`.

        The other variables keep their values in the fitted rows, or in `data`.
        """
        return Effects(self, data, kind, alpha, variable).first_difference(variable, low, high)

    def marginal_effects(
        self,
        variables: str | Iterable[str] | None = None,
        data: Any = None,
        kind: str = "outcome",
        *,
        alpha: float = 0.05,
    ) -> Estimates:
        """The mean derivative of each probability in each variable, through all its terms.

        A category gets the change from its first level to each other level.
        """
        return Effects(self, data, kind, alpha).marginal(variables)

    def curve(
        self,
        variable: str,
        values: ArrayLike | None = None,
        data: Any = None,
        kind: str = "outcome",
        *,
        alpha: float = 0.05,
    ) -> ProbabilityCurve:
        """Mean probabilities with `variable` at each of `values`, by default across its range."""
        return Effects(self, data, kind, alpha, variable).curve(variable, values)

    def draw_tree(self, data: Any = None) -> Drawing:
        """A strategic model's game tree, with its fitted payoffs and probabilities."""
        if not hasattr(self.model, "draw_tree"):
            raise InputError(f"Only a strategic model has a tree, and this is {self.model.title}.")
        return self.model.draw_tree(self.params, data)

    def summary(self, alpha: float = 0.05) -> Document:
        """The estimates by equation, as text that a notebook shows as tables."""
        from nonnest.inference.summary import summarise_fit

        return summarise_fit(self, alpha)

    def _hessian(self) -> Floats:
        if self._penalty_term is None or not self.needs_penalty_curvature:
            return self.maximum.hessian
        return self.maximum.hessian + self._penalty_term(self.model.likelihood, self.theta, 2)[2]

    def _positions(self, params: Any) -> list[int]:
        names = list(self.param_names)
        if params is None:
            return list(range(len(names)))
        positions = []
        for wanted in [params] if isinstance(params, str) or not np.iterable(params) else params:
            if isinstance(wanted, Integral) and -len(names) <= int(wanted) < len(names):
                positions.append(int(wanted) % len(names))
            elif wanted in names:
                positions.append(names.index(wanted))
            else:
                raise InputError(
                    f"{wanted!r} is not a parameter.{suggestion(wanted, names)} "
                    f"The parameters are {', '.join(names)}."
                )
        return positions
