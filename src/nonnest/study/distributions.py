"""Regressors described by their distributions, joined by a Gaussian copula if correlated."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy import special

from nonnest._typing import Floats, Integers
from nonnest.errors import InputError, check_choice, option, suggestion
from nonnest.special import ndtr
from nonnest.study.clusters import by_cluster

# Each column is a NumPy array, or a pandas one if it holds categories.
Column: TypeAlias = Any
Columns: TypeAlias = dict[str, Column]
Correlation: TypeAlias = ArrayLike | Mapping[tuple[str, str], float] | None
MAX_POISSON_MEAN = 1e6


@dataclass(frozen=True)
class Distribution:
    """A quantile function, which may overwrite its uniforms, and any faster way to draw."""

    quantile: Callable[[Floats], np.ndarray]
    direct: Callable[[Generator, int], np.ndarray] | None = None

    def draw(self, rng: Generator, size: int) -> np.ndarray:
        return self.direct(rng, size) if self.direct else self.quantile(rng.random(size))


def normal(mean: float = 0, sd: float = 1) -> Distribution:
    _require(sd > 0, "sd must be positive")
    return Distribution(
        lambda u: mean + sd * special.ndtri(u), lambda rng, size: rng.normal(mean, sd, size)
    )


def lognormal(mean: float = 0, sd: float = 1) -> Distribution:
    log = normal(mean, sd)
    return Distribution(
        lambda u: np.exp(log.quantile(u)), lambda rng, size: np.exp(log.draw(rng, size))
    )


def uniform(low: float = 0, high: float = 1) -> Distribution:
    _require(low < high, "low must be below high")
    return Distribution(lambda u: np.add(np.multiply(u, high - low, out=u), low, out=u))


def exponential(mean: float = 1) -> Distribution:
    _require(mean > 0, "mean must be positive")
    return Distribution(lambda u: -mean * np.log1p(-u))


def t(df: float) -> Distribution:
    _require(df > 0, "df must be positive")
    return Distribution(
        lambda u: special.stdtrit(df, u), lambda rng, size: rng.standard_t(df, size)
    )


def bernoulli(p: float = 0.5) -> Distribution:
    _require(0 < p < 1, "p must be between 0 and 1")
    return Distribution(lambda u: (u > 1 - p).astype(float))


def poisson(mean: float = 1) -> Distribution:
    _require(0 < mean <= MAX_POISSON_MEAN, f"mean must be in (0, {MAX_POISSON_MEAN:,.0f}]")
    counts = np.arange(mean + 10 * mean**0.5 + 30)
    return _discrete(counts, special.pdtr(counts, mean))


DISTRIBUTIONS: dict[str, Callable[..., Distribution]] = {
    make.__name__: make for make in (normal, lognormal, uniform, exponential, t, bernoulli, poisson)
}


def read_distribution(name: str, description: object) -> Distribution:
    """From text such as "normal(0, 2)", a dict of category shares, or anything with a `ppf`."""
    try:
        if isinstance(description, str):
            return _parse(description)
        if isinstance(description, Mapping):
            return _categories(description)
        if hasattr(description, "ppf"):
            return Distribution(description.ppf)
        raise InputError(
            'give text such as "normal(0, 1)", a dict of category shares or a SciPy distribution'
        )
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"Regressor {name!r}: {str(error).rstrip('.')}.") from error


class JointDistribution:
    """Rows of named regressors. `correlation` is that of their normal scores."""

    def __init__(self, descriptions: Mapping[str, object], correlation: Correlation = None) -> None:
        self.descriptions, self._correlation = dict(descriptions), correlation
        self.distributions = {k: read_distribution(k, d) for k, d in descriptions.items()}
        self._matrix = matrix = _correlation_matrix(list(descriptions), correlation)
        self._linked = np.flatnonzero(np.count_nonzero(matrix, axis=0) > 1)
        try:
            self._factor = np.linalg.cholesky(matrix[np.ix_(self._linked, self._linked)])
        except np.linalg.LinAlgError:
            raise InputError(
                "No regressors can have this correlation: it is not positive definite."
            ) from None

    def __reduce__(self) -> tuple[object, ...]:
        return JointDistribution, (self.descriptions, self._correlation)

    def draw(self, rng: Generator, size: int) -> Columns:
        uniforms = {}
        if len(self._linked):
            scores = self._factor @ rng.standard_normal((len(self._linked), size))
            uniforms = dict(zip(self._linked, ndtr(scores), strict=True))
        return {
            name: law.quantile(uniforms[j]) if j in uniforms else law.draw(rng, size)
            for j, (name, law) in enumerate(self.distributions.items())
        }

    def draw_in_clusters(
        self, rng: Generator, labels: Integers, shares: Mapping[str, float]
    ) -> Columns:
        """Each regressor's normal score has its share of variance in common within a cluster."""
        roots = np.sqrt([shares[name] for name in self.distributions])
        between = self._matrix * np.outer(roots, roots)
        shared = np.array([by_cluster(rng.standard_normal, labels).ravel() for _ in roots])
        own = rng.standard_normal(shared.shape)
        uniforms = ndtr(_root(between) @ shared + _root(self._matrix - between) @ own)
        laws = self.distributions.items()
        return {name: law.quantile(u) for (name, law), u in zip(laws, uniforms, strict=True)}


def _root(covariance: Floats) -> Floats:
    """The symmetric root, which unlike the eigenvectors is the same on every machine."""
    values, vectors = np.linalg.eigh(covariance)
    _require(
        values.min(initial=0) > -1e-10,
        "Regressors so correlated with each other cannot differ so much in how alike they are "
        f"within clusters. Bring their values of {option('cluster_correlation')} closer.",
    )
    return vectors * np.sqrt(values.clip(0)) @ vectors.T


def _parse(text: str) -> Distribution:
    """The text is parsed and never run, so it may come from a file."""
    try:
        call = ast.parse(text if "(" in text else f"{text}()", mode="eval").body
    except (SyntaxError, RecursionError, MemoryError):
        call = None
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
        raise InputError(f'{text!r} is not a distribution such as "normal(0, 1)"')
    check_choice("the distribution", call.func.id, DISTRIBUTIONS)
    make = DISTRIBUTIONS[call.func.id]
    named = {str(keyword.arg): _number(keyword.value) for keyword in call.keywords}
    bound = inspect.signature(make).bind(*map(_number, call.args), **named)
    return make(**bound.arguments)


def _number(node: ast.expr) -> float:
    try:
        value = float(ast.literal_eval(node))
    except ValueError:
        value = np.nan
    _require(np.isfinite(value), f"{ast.unparse(node)} is not a plain, finite number")
    return value


def _categories(shares: Mapping[object, float]) -> Distribution:
    import pandas as pd

    p = np.array(list(shares.values()), float)
    _require(
        len(p) > 1 and (p > 0).all() and abs(p.sum() - 1) < 0.011,
        "give two or more categories, with positive shares that sum to 1",
    )
    levels = [str(level) for level in shares]
    return _discrete(pd.Categorical(levels, levels), p.cumsum() / p.sum())


def _discrete(values: Column, cumulative: Floats) -> Distribution:
    return Distribution(lambda u: values.take(cumulative[:-1].searchsorted(u)))


def _correlation_matrix(names: list[str], correlation: Correlation) -> Floats:
    """From one number for every pair, a dict by pairs of names, or the whole matrix."""
    matrix = np.eye(len(names))
    if correlation is None:
        return matrix
    remedy = (
        'correlation must be a number between -1 and 1, a dict such as {("x", "z"): 0.5}, or a '
        f"symmetric {len(names)} by {len(names)} matrix with ones on its diagonal."
    )
    try:
        if isinstance(correlation, Mapping):
            for pair, value in correlation.items():
                i, j = (_position(name, names) for name in pair)
                matrix[i, j] = matrix[j, i] = value
        elif np.ndim(correlation) == 0:
            matrix[matrix == 0] = correlation
        else:
            matrix = np.array(correlation, float).reshape(matrix.shape)
    except InputError:
        raise
    except (ValueError, TypeError) as error:
        raise InputError(remedy) from error
    _require(np.allclose(matrix, matrix.T) and np.allclose(matrix.diagonal(), 1), remedy)
    return matrix


def _position(name: str, names: list[str]) -> int:
    _require(
        name in names,
        f"correlation names {name!r}, which is no regressor.{suggestion(name, names)}",
    )
    return names.index(name)


def _require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)
