"""What lines and curves share: normal errors that are known or estimated."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from nonnest._typing import Floats, Integers
from nonnest.data.arrays import as_matrix, check_row_order
from nonnest.errors import InputError, as_generator, check_choice, option
from nonnest.estimation import squares
from nonnest.estimation.lines import orthonormalised
from nonnest.estimation.maximise import Maximum
from nonnest.estimation.samples import SampleFits
from nonnest.estimation.specification import STATUSES, Penalty
from nonnest.estimation.sum_of_squares import LEAST_VARIANCE, SumOfSquares, normal_logs
from nonnest.families.structure import FittedMean, Structure, Term
from nonnest.inference.estimable import IndexDerivatives
from nonnest.inference.fit import Fit
from nonnest.models.base import Model

_SEARCH_ERROR = 1e-8  # How closely a search reproduces a mean that the model can take.


class LeastSquares(Model):
    """y is a mean plus normal errors. A subclass supplies the mean and its best parameters.

    An estimated error variance counts in a fit's `n_params`, `aic` and `bic`, but is not among
    `params`. The likelihood takes its best value, and standard errors the unbiased one.
    """

    x: Any

    def __init__(
        self,
        y: ArrayLike,
        x: object,
        sigma: ArrayLike | None,
        absolute_sigma: bool,
        weights: ArrayLike | None,
        weight_type: str | None,
    ) -> None:
        self.row_index = check_row_order(y, x, sigma, weights)
        self.y = finite_vector("y", y)
        self._take_weights(weights, weight_type)
        self.errors_known = sigma is not None and bool(absolute_sigma)
        self.sigma, self._common_sigma = np.ones(self.n_rows), 1.0
        if sigma is not None:
            self.sigma = _as_errors(sigma, self.n_rows)
            is_common = self.n_rows and not np.ptp(self.sigma)
            self._common_sigma = self.sigma[0] if is_common else np.nan

    @abstractmethod
    def solve(self, y: Floats, start: Floats | None = None) -> squares.Solution:
        """The parameters that bring the mean closest to `y`."""

    @abstractmethod
    def slopes(self, params: Floats, basis: Floats) -> Floats:
        """The mean's slopes (P, n) along the columns of `basis`."""

    def bend(self, params: Floats, basis: Floats, pull: Floats) -> Floats:
        """The Hessian along `basis` of the mean's inner product with `pull`."""
        return np.zeros_like(basis)

    def own_mean(self, params: Floats) -> Floats:
        return self.indices_for(params, None)[0]

    def mean(self, params: ArrayLike, data: object = None) -> Floats:
        """The expected y of the model's own rows, or of those in `data`."""
        return self.indices_for(self.check_params(params), data)[0]

    def mean_at(self, indices: Floats, order: int) -> IndexDerivatives:
        one = np.broadcast_to(1.0, indices.shape)
        return indices[0], one, np.broadcast_to(0.0, (1, *indices.shape))

    def check_params(self, params: ArrayLike, name: str = "params") -> Floats:
        values = finite_vector(name, params)
        if len(values) != len(self.param_names):
            raise InputError(f"{name} needs {len(self.param_names)} values, not {len(values)}.")
        return values

    @property
    def root_precision(self) -> Floats:
        """What each residual is multiplied by before the squares are summed."""
        return (1.0 if self.weights is None else np.sqrt(self.weights)) / self.sigma

    @property
    def has_fixed_scale(self) -> bool:
        return self.errors_known

    def spread(self, params: Floats) -> float:
        if self.errors_known:
            return 1.0
        squared = ((self.y - self.mean(params)) / self.sigma) ** 2
        return max(float(np.average(squared, weights=self.weights)), LEAST_VARIANCE) ** 0.5

    def loglikeobs(self, params: ArrayLike) -> Floats:
        """Each row's log-likelihood. An unknown error variance takes its best value."""
        point = self.check_params(params)
        errors = (self.y - self.own_mean(point)) / self.sigma
        return normal_logs(errors, self.sigma, self.spread(point) ** 2)

    def _loglikeobs_at(
        self, params: Floats, indices: Floats, y: ArrayLike, sigma: ArrayLike | None
    ) -> Floats:
        """An unknown error variance keeps the value that is best for the fitted rows."""
        if sigma is None and np.isnan(self._common_sigma):
            raise InputError("This model has a sigma for each row. Give those of the new rows.")
        values = finite_vector("y", y)
        errors = _as_errors(self._common_sigma if sigma is None else sigma, len(values))
        return normal_logs((values - indices[0]) / errors, errors, self.spread(params) ** 2)

    def loglike(self, params: ArrayLike) -> float:
        """The log-likelihood."""
        rows = self.loglikeobs(params)
        return float(rows.sum() if self.weights is None else rows @ self.weights)

    def score_obs(self, params: ArrayLike) -> Floats:
        """The gradient of `loglikeobs`, (n_rows, n_params)."""
        return self._differentiate(params)[0]

    def score(self, params: ArrayLike) -> Floats:
        """The gradient of the log-likelihood."""
        return self._differentiate(params)[1]

    def loglike_and_score(self, params: ArrayLike) -> tuple[float, Floats]:
        return self.loglike(params), self.score(params)

    def hessian(self, params: ArrayLike) -> Floats:
        """The second derivatives of the log-likelihood; by differences, for a curve."""
        return self._differentiate(params)[2]

    def simulate(self, params: ArrayLike, seed: object = None) -> Floats:
        """A new y. Unknown errors are as large as those of the data about this mean."""
        point = self.check_params(params)
        return as_generator(seed).normal(self.own_mean(point), self.sigma * self.spread(point))

    def fit(
        self,
        *,
        cov_type: str | None = None,
        cluster: ArrayLike | str | None = None,
        n_jobs: int = 1,
    ) -> Fit:
        """Minimise chi-square. The options are as for every other model; one core does it all."""
        return self.fit_from(None, None, cluster, cov_type)

    def structure(self, fit: Fit | None = None) -> Structure:
        terms = [Term(np.log(self.sigma)[:, None], {"log error": 1.0}, free=False)]
        if not self.errors_known:
            terms.append(Term(np.ones((self.n_rows, 1)), {"log error": 1.0}))
        params = (fit or self.fit()).params

        def can_match(target: Floats) -> bool:
            factor = self.root_precision
            ends = (self.solve(target, start).params for start in (params, None))
            gaps = (np.linalg.norm((self.own_mean(end) - target) * factor) for end in ends)
            return any(gap <= _SEARCH_ERROR * np.linalg.norm(target * factor) for gap in gaps)

        mean = FittedMean(self.own_mean(params), len(params), can_match)
        return Structure("normal", terms, mean=mean)

    def row_data(self) -> list[Floats]:
        return [self.x, *self._row_errors()]

    def draw(
        self,
        row_data: Sequence[Floats],
        params: Floats,
        uniforms: Floats,
        rows: Integers | None = None,
        error_sd: float = 1.0,
    ) -> np.ndarray:
        samples = self._samples(row_data, normal_errors(uniforms, error_sd), rows)
        return np.array([each.own_mean(params) + each.sigma * each.y for each in samples])

    def fit_samples(
        self,
        row_data: Sequence[Floats],
        y: np.ndarray,
        *,
        start: Floats | None,
        rows: Integers | None = None,
        weights: Floats | None = None,
        penalty: Penalty | None = None,
        search: bool = False,
        views: Sequence[Sequence[int] | None] = (),
        derivatives: bool = False,
    ) -> SampleFits:
        return self._fit_batch(row_data, y, start, rows, weights, bool(views) * (1 + derivatives))

    def evaluate_samples(
        self,
        row_data: Sequence[Floats],
        y: np.ndarray,
        params: Floats,
        rows: Integers | None = None,
        weights: Floats | None = None,
    ) -> tuple[Floats, Floats, Floats]:
        """The derivatives leave out an unknown error variance, which takes its best value."""
        means, slopes, sigma = self._linearised(row_data, y, params, rows)
        errors, variance = (y - means) / sigma, np.ones((len(y), 1))
        if not self.errors_known:
            variance = np.maximum(np.average(errors**2, 1, weights, keepdims=True), LEAST_VARIANCE)
        axes = orthonormalised(slopes / np.broadcast_to(sigma, y.shape)[:, None], weights)
        scores = axes * (errors / np.sqrt(variance))[:, None]
        hessians = np.tile(-np.eye(params.shape[1]), (len(y), 1, 1))
        return normal_logs(errors, sigma, variance), scores, hessians

    def _linearised(
        self, row_data: Sequence[Floats], y: Floats, params: Floats, rows: Integers | None
    ) -> tuple[Floats, Floats, Floats | float]:
        """Each sample's means, their slopes (B, P, n) in any basis, and the errors' sizes."""
        each = [
            (model.own_mean(point), model.slopes(point, np.diag(model._steps(point))), model.sigma)
            for model, point in zip(self._samples(row_data, y, rows), params, strict=True)
        ]
        means, slopes, sigma = map(np.array, zip(*each, strict=True))
        return means, slopes, sigma

    def common_sigma(self) -> float:
        """The error of any new row."""
        if np.isnan(self._common_sigma):
            raise InputError("This model has a sigma for each of its own rows, and for no others.")
        return self._common_sigma

    def _fit_batch(
        self,
        row_data: Sequence[Floats],
        y: Floats,
        start: Floats | None,
        rows: Integers | None,
        weights: Floats | None,
        order: int,
    ) -> SampleFits:
        """With an `order` of 1 it gives each row's log-likelihood, and with 2 its derivatives."""
        return self._fit_each(self._samples(row_data, y, rows, weights), y.shape, start, order)

    def _take_rows(self, row_data: Sequence[Floats]) -> None:
        self.x, *errors = row_data
        self.sigma = errors[0][:, 0] if errors else np.full(self.n_rows, self.common_sigma())

    def _row_errors(self) -> list[Floats]:
        return [self.sigma[:, None]] if np.isnan(self._common_sigma) else []

    def _samples(
        self,
        row_data: Sequence[Floats],
        y: Floats,
        rows: Integers | None,
        weights: Floats | None = None,
    ) -> Iterable[LeastSquares]:
        """The model on each sample's rows. A curve's x may be a frame."""
        for number, picked in enumerate(sample_rows(rows, y)):
            model = self.on_rows([getattr(x, "iloc", x)[picked] for x in row_data], y[number])
            model.weights = None if weights is None else weights[number]
            yield model

    def _fit_each(
        self,
        models: Iterable[LeastSquares],
        shape: tuple[int, ...],
        start: Floats | None,
        order: int = 0,
    ) -> SampleFits:
        (count, n), width = shape, len(self.param_names) + (not self.errors_known)
        params, bse = np.full((2, count, len(self.param_names)), np.nan)
        shapes = [(n,), (width, n), (width, width)][: order + (order == 2)]
        rows = [np.full((count, *each), np.nan) for each in shapes]
        chi2 = np.full(count, np.nan)
        status = np.full(count, STATUSES.index("not_identified"), np.int8)
        for i, model in enumerate(models):
            try:
                fit = model.fit_from(start)
            except InputError:  # The sample is too small, or has lost a column.
                continue
            status[i] = STATUSES.index(fit.status)
            if fit.converged:
                params[i], bse[i], chi2[i] = fit.params, fit.bse, fit.chi2
                values = [fit.llobs, *(fit.derivatives() if order == 2 else ())]
                for array, value in zip(rows, values, strict=False):
                    array[i] = value
        views = [(rows[0], *(rows[1:] or (None, None)))] if order else []
        effort = np.zeros(count, np.intp)
        return SampleFits(params, bse, status, effort, effort, views, chi2)  # type: ignore[arg-type]

    def fit_from(
        self,
        start: Floats | None,
        penalty: str | None = None,
        cluster: ArrayLike | str | None = None,
        cov_type: str | None = None,
    ) -> Fit:
        check_choice("The penalty of least squares", penalty, [None])
        size = len(self.param_names)
        if self.nobs < (needed := size + (not self.errors_known)):
            raise InputError(
                f"{self.nobs:g} observations cannot determine {needed} parameters. Use fewer."
            )
        solution = self.solve(self.y, start)
        surface, origin = SumOfSquares(self, solution), np.zeros(size)
        llf, (status, message) = surface.llf, solution[3:]
        if surface.is_exact:
            status = "boundary"
            message = f"The fit is perfect, so the error variance is zero. Give {option('sigma')}."
        maximum = Maximum(origin, llf, -np.eye(size), llf, status, origin, 0, 0, message=message)
        return Fit(self, surface, maximum, cov_type, cluster)

    def _steps(self, params: Floats) -> Floats:
        """A small change in each parameter, along which to take differences."""
        with np.errstate(all="ignore"):
            return 0.01 * squares.units(self.own_mean, params, self.y)

    def _differentiate(self, params: ArrayLike) -> tuple[Floats, Floats, Floats]:
        point = self.check_params(params)
        steps, resid = self._steps(point), self.y - self.own_mean(point)
        precision = (self.sigma * self.spread(point)) ** -2
        weighted = precision if self.weights is None else precision * self.weights
        slopes = self.slopes(point, np.diag(steps)) / steps[:, None]
        hessian = self.bend(point, np.diag(steps), weighted * resid) / np.outer(steps, steps)
        hessian -= (slopes * weighted) @ slopes.T
        scores, score = (slopes * (precision * resid)).T, slopes @ (weighted * resid)
        if not self.errors_known:  # The best variance moves with the parameters.
            scores -= np.outer(precision * resid**2 - 1, score / self.nobs)
            hessian += np.outer(score, 2 * score / self.nobs)
        return scores, score, hessian


def sample_rows(rows: Integers | None, y: Floats) -> Integers:
    """Each sample's rows, which by default follow those of the sample before."""
    return np.arange(y.size).reshape(y.shape) if rows is None else rows


def normal_errors(uniforms: Floats, sd: float) -> Floats:
    return sd * ndtri(np.maximum(uniforms, 2.0**-54))  # A uniform may be exactly zero.


def _as_errors(sigma: ArrayLike, n_rows: int) -> Floats:
    errors = finite_vector(
        "sigma", np.full(n_rows, sigma) if np.ndim(sigma) == 0 else sigma, n_rows
    )
    if (bad := np.flatnonzero(errors <= 0)).size:
        raise InputError(f"sigma must be positive, but row {bad[0]} has {errors[bad[0]]}.")
    return errors


def finite_vector(label: str, values: object, n_rows: int | None = None) -> Floats:
    """A checked copy of a vector of finite numbers."""
    matrix = as_matrix(label, values, n_rows).values
    if matrix.shape[1] != 1:
        raise InputError(f"{label} must be a vector, not of shape {matrix.shape}.")
    return matrix[:, 0].copy()
