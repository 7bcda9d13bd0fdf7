"""Least squares, linear or not, with errors that are known or estimated."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from copy import copy
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from nonnest._typing import Floats
from nonnest.data.arrays import Block, as_matrix, as_weights, check_row_order, new_rows
from nonnest.errors import InputError, as_generator
from nonnest.estimation import squares
from nonnest.inference.least_squares_fit import LeastSquaresFit

if TYPE_CHECKING:
    from nonnest.data.formula_rows import FormulaRows


class LeastSquares:
    """y is a mean plus normal errors. A subclass supplies the mean and its best parameters."""

    title: str
    param_names: list[str]
    x: Any
    source: FormulaRows | None = None

    def __init__(self, y: Any, x: Any, sigma: Any, absolute_sigma: bool, weights: Any) -> None:
        self.row_index = check_row_order(y, x, sigma, weights)
        self.y = as_column("y", y)
        self.n_rows = len(self.y)
        self.weights = as_weights(weights, self.n_rows)
        self.nobs = self.n_rows if self.weights is None else float(self.weights.sum())
        self.errors_known = sigma is not None and bool(absolute_sigma)
        given = 1.0 if sigma is None else sigma
        errors = np.full(self.n_rows, given) if np.ndim(given) == 0 else given
        self.sigma = as_column("sigma", errors, self.n_rows)
        if (bad := np.flatnonzero(self.sigma <= 0)).size:
            raise InputError(f"sigma must be positive, but row {bad[0]} has {self.sigma[bad[0]]}.")

    def __repr__(self) -> str:
        return f"<{self.title}: {self.n_rows:,} rows, {len(self.param_names)} coefficients>"

    def mean(self, params: ArrayLike, data: Any = None) -> Floats:
        """The expected y of the model's own rows, or of those in `data`."""
        raise NotImplementedError

    def solve(self, y: Floats, start: Floats | None = None) -> squares.Solution:
        """The parameters that bring the mean closest to `y`."""
        raise NotImplementedError

    def slopes(self, solution: squares.Solution) -> Floats:
        """The mean's slopes (P, n) along the basis."""
        raise NotImplementedError

    def curvature(self, solution: squares.Solution, resid: Floats, variance: float) -> Floats:
        """What the mean's bending adds to the Hessian along the basis."""
        return np.zeros_like(solution.basis)

    def loglikeobs(self, params: ArrayLike) -> Floats:
        """Each row's log-likelihood. An unknown error variance takes its best value."""
        squared = ((self.y - self.mean(params)) / self.sigma) ** 2
        variance = self._variance(squared)
        return -(squared / variance + np.log(2 * np.pi * variance)) / 2 - np.log(self.sigma)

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

    def at_fixed_variance(
        self, solution: squares.Solution, resid: Floats, variance: float
    ) -> tuple[Floats, Floats]:
        """Along the basis: the scores, and the information that the slopes carry."""
        slopes = self.slopes(solution)
        information = (slopes * (self.root_precision**2 / variance)) @ slopes.T
        return slopes * (resid / self.sigma**2 / variance), information

    def simulate(self, params: ArrayLike, seed: Any = None) -> Floats:
        """A new y. Unknown errors are as large as those of the data about this mean."""
        mean = self.mean(params)
        spread = self.sigma * self._variance(((self.y - mean) / self.sigma) ** 2) ** 0.5
        return as_generator(seed).normal(mean, spread)

    def fit(self, *, cov_type: str | None = None, cluster: Any = None) -> LeastSquaresFit:
        """Minimise chi-square. `cov_type` and `cluster` are as for every other model."""
        needed = len(self.param_names) + (not self.errors_known)
        if self.nobs < needed:
            raise InputError(
                f"{self.nobs:g} observations cannot determine {needed} parameters. Use fewer."
            )
        return LeastSquaresFit(self, self.solve(self.y), cov_type, cluster)

    @property
    def root_precision(self) -> Floats:
        """What each residual is multiplied by before the squares are summed."""
        return (1.0 if self.weights is None else np.sqrt(self.weights)) / self.sigma

    def _differentiate(self, params: ArrayLike) -> tuple[Floats, Floats, Floats]:
        point = self._checked(params)
        with np.errstate(all="ignore"):
            steps = 0.01 * squares.units(self.mean, point, self.y)
        resid = self.y - self.mean(point)
        squared = (resid / self.sigma) ** 2
        variance = self._variance(squared)
        solution = squares.Solution(point, np.diag(steps))
        scores, information = self.at_fixed_variance(solution, resid, variance)
        curvature = self.curvature(solution, resid, variance)
        scores, hessian = scores.T / steps, (curvature - information) / np.outer(steps, steps)
        score = np.average(scores, 0, self.weights) * self.nobs
        if not self.errors_known:  # The best variance moves with the parameters.
            scores -= np.outer(squared / variance - 1, score / self.nobs)
            hessian += np.outer(score, 2 * score / self.nobs)
        return scores, score, hessian

    def _variance(self, squared: Floats) -> float:
        if self.errors_known:
            return 1.0
        return max(float(np.average(squared, weights=self.weights)), 1e-300)

    def _checked(self, params: ArrayLike) -> Floats:
        values = as_column("params", params)
        if len(values) != len(self.param_names):
            raise InputError(f"params needs {len(self.param_names)} values, not {len(values)}.")
        return values


class Linear(LeastSquares):
    """y = x b + error. `x` is used as given, with no intercept added.

    `sigma` is each row's known error, or one for all. Without it, or with `absolute_sigma=False`,
    the errors' common scale is one more parameter. `weights` are frequencies.
    """

    title = "Linear"

    def __init__(
        self,
        y: ArrayLike,
        x: ArrayLike,
        sigma: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        *,
        absolute_sigma: bool = True,
    ) -> None:
        super().__init__(y, x, sigma, absolute_sigma, weights)
        values, names = as_matrix("x", x, self.n_rows)
        if not names:
            raise InputError("The model has nothing to estimate: give at least one regressor.")
        self.x, self.param_names = np.array(values, order="F"), list(names)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        weights: Any = None,
        *,
        sigma: Any = None,
        absolute_sigma: bool = True,
    ) -> Self:
        """Build the model from "y ~ x1 + x2". `sigma` may name a column."""
        from nonnest.data.formula import split
        from nonnest.data.formula_rows import read

        if len(split(formula)[1]) != 1:
            raise InputError(f"Linear needs a formula like 'y ~ regressors', not {formula!r}.")
        source = read(formula, data, None, weights=weights)
        if isinstance(sigma, str) or np.ndim(sigma):
            sigma = source.column(sigma, "sigma")
        x: Any = source.parts.pop() or np.empty((len(source.y), 0))
        model = cls(source.y, x, sigma, source.weights, absolute_sigma=absolute_sigma)
        model.source = source
        return model

    def mean(self, params: ArrayLike, data: Any = None) -> Floats:
        return (self.x if data is None else self._new_rows(data)) @ self._checked(params)

    def solve(self, y: Floats, start: Floats | None = None) -> squares.Solution:
        return squares.solve_linear(self.x, y, self.root_precision, self.param_names)

    def slopes(self, solution: squares.Solution) -> Floats:
        return solution.basis.T @ self.x.T

    def _new_rows(self, data: Any) -> Floats:
        if self.source is not None:
            return np.asarray(self.source.parts_for(data)[0])
        return new_rows(Block("", tuple(self.param_names), slice(None)), data)


class Curve(LeastSquares):
    """y = f(x, *params) + error, as in SciPy's `curve_fit`, searched from `start`.

    `f` may instead take the parameters as one vector. They are named by its signature, or
    by `start` if that is a dict. The other arguments are those of `Linear`.
    """

    title = "Curve"

    def __init__(
        self,
        f: Callable[..., ArrayLike],
        x: Any,
        y: ArrayLike,
        start: ArrayLike | Mapping[str, float],
        sigma: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        *,
        absolute_sigma: bool = True,
    ) -> None:
        super().__init__(y, x, sigma, absolute_sigma, weights)
        if not callable(f):
            raise InputError("Curve takes the function first: Curve(f, x, y, start).")
        self.f, self.x = f, _as_argument(x)
        self.param_names, self._takes_vector = _read_signature(f, start)
        self.start = self._ordered(start)
        if len(self.start) == 1:  # The signature cannot tell one number from a vector of one.
            try:
                self._call(self.x, self.start)
            except (IndexError, TypeError):
                self._takes_vector = True

    def fit(
        self, *, start: Any = None, cov_type: str | None = None, cluster: Any = None
    ) -> LeastSquaresFit:
        """Minimise chi-square, from the model's own start unless another is given."""
        model = copy(self)
        model.start = self.start if start is None else self._ordered(start)
        return LeastSquares.fit(model, cov_type=cov_type, cluster=cluster)

    def mean(self, params: ArrayLike, data: Any = None) -> Floats:
        if data is None:
            return self._evaluate(self._checked(params))
        x = _as_argument(data)
        values = self._call(x, self._checked(params))
        return values if values.ndim or not np.ndim(x) else np.full(len(x), values)

    def solve(self, y: Floats, start: Floats | None = None) -> squares.Solution:
        start = self.start if start is None else start
        if not np.isfinite(self._evaluate(start)).all():
            raise InputError("f is not finite at start. Check x, or choose another start.")
        return squares.solve_curve(self._evaluate, y, self.root_precision, start, self.param_names)

    def slopes(self, solution: squares.Solution) -> Floats:
        return squares.differences(self._evaluate, solution.params, solution.basis)

    def curvature(self, solution: squares.Solution, resid: Floats, variance: float) -> Floats:
        pull, fitted = self.root_precision**2 * resid / variance, self.y - resid
        return squares.second_differences(
            lambda params: (self._evaluate(params) - fitted) @ pull, solution.params, solution.basis
        )

    def _ordered(self, start: Any) -> Floats:
        if isinstance(start, Mapping):
            if set(start) != set(self.param_names):
                raise InputError(f"start must give {', '.join(self.param_names)}, and no more.")
            start = [start[name] for name in self.param_names]
        values = as_column("start", np.atleast_1d(start))
        if not 0 < len(values) == len(self.param_names):
            raise InputError(f"start needs a value for each of f's parameters, not {len(values)}.")
        return values

    def _evaluate(self, params: Floats) -> Floats:
        values = self._call(self.x, params)
        if values.shape not in ((), self.y.shape):
            raise InputError(f"f must return one value for each y, not the shape {values.shape}.")
        return np.broadcast_to(values, self.y.shape)

    def _call(self, x: Any, params: Floats) -> Floats:
        with np.errstate(all="ignore"):  # a search may step outside f's domain, and then retreats
            return np.asarray(
                self.f(x, params) if self._takes_vector else self.f(x, *params), float
            )


def as_column(label: str, values: Any, n_rows: int | None = None) -> Floats:
    """A checked copy of a vector of finite numbers."""
    matrix = as_matrix(label, values, n_rows).values
    if matrix.shape[1] != 1:
        raise InputError(f"{label} must be a vector, not of shape {matrix.shape}.")
    return matrix[:, 0].copy()


def _as_argument(x: Any) -> Any:
    """Lists and columns become arrays. Anything else reaches `f` as it is."""
    return np.array(x, float) if isinstance(x, list | tuple) or np.ndim(x) == 1 else x


def _read_signature(f: Callable[..., Any], start: Any) -> tuple[list[str], bool]:
    """The parameters' names, and whether `f` takes them as one vector."""
    count = len(start) if isinstance(start, Mapping) else np.size(start)
    signature = inspect.signature(f)
    arguments = list(signature.parameters.values())[1:]
    named = [a.name for a in arguments if a.kind in (a.POSITIONAL_ONLY, a.POSITIONAL_OR_KEYWORD)]
    has_rest = any(a.kind == a.VAR_POSITIONAL for a in arguments)
    takes_vector = len(named) == 1 < count and not has_rest
    try:
        signature.bind(*range(2 if takes_vector else count + 1))
    except TypeError:
        raise InputError(f"start has {count} values, which do not suit f{signature}.") from None
    if len(named) >= count:
        return named[:count], False
    numbered = [f"p{j}" for j in range(count)]
    return list(start) if isinstance(start, Mapping) else numbered, takes_vector
