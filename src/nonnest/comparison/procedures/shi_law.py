"""Shi's (2015) statistic T(c), and the simulated law J(s, c) that gives its critical value.

A `direction` is 1 for a test toward the first model, -1 toward the second and 0 for both.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy import special

from nonnest._core.variant import reductions
from nonnest._typing import Booleans, Floats
from nonnest.comparison.tails import upper_quantile, upper_tail

SLACK = 0.1  # how far the critical value may exceed the normal one
_DRAWS = 8192
_LEAST_TAIL = 1e-300
_SEED = 2015
_S = np.linspace(0, 5, 21, dtype=np.float32)[:, None]


@lru_cache(maxsize=8)
def _draws(n_terms: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The normal variable of the largest weight, the squares of all, and each draw's mass.

    The first variable shapes the tails, so it lies on a grid twice as wide as its law.
    """
    lead = 2 * special.ndtri((np.arange(_DRAWS) + 0.5) / _DRAWS)
    mass = np.exp(-3 / 8 * lead**2)
    others = np.random.default_rng(_SEED).standard_normal((n_terms - 1, _DRAWS))
    squares, mass = np.vstack([lead, others]) ** 2, mass / mass.sum()
    return lead.astype(np.float32), squares.astype(np.float32), mass.astype(np.float32)


def _normalised(eigenvalues: Floats, direction: int) -> tuple[np.ndarray, np.ndarray]:
    """Weights (B, P) of unit length, with the largest first and positive; and each one's direction.

    Swapping the models negates the weights and J. Undoing that makes the two orders agree exactly.
    """
    v = np.take_along_axis(eigenvalues, np.argsort(-np.abs(eigenvalues)), axis=1)
    flips = np.where(v[:, 0] > 0, 1, -1)
    v *= (flips / np.linalg.norm(v, axis=1))[:, None]
    return v.astype(np.float32, order="C"), (flips * direction).astype(np.float32)


def tails(eigenvalues: Floats, direction: int, values: Floats, constants: Floats) -> Floats:
    """For each row of `eigenvalues`, the largest chance over s that J(s, c) passes its value."""
    limits = np.column_stack([values, constants]).astype(np.float32)
    draws = _draws(eigenvalues.shape[1])
    return reductions.shi_tails(*_normalised(eigenvalues, direction), limits, _S[:, 0], *draws)


class Law:
    """Draws of J(s, c) = numerator / sqrt(spread + c), one row for each s."""

    def __init__(self, eigenvalues: Floats, direction: int) -> None:
        (v,), (side,) = _normalised(eigenvalues[None], direction)
        lead, squares, self.mass = _draws(len(v))
        numerator = _S * lead + (v @ squares - v.sum()) / 2
        toward = np.maximum(side * numerator, 0) if direction else numerator
        self.squared = toward**2
        self.spread = _S * (_S + 2 * v[0] * lead) + v**2 @ squares

    def constant(self, value: float, alpha: float) -> float:
        """The least c at which `value` is passed with chance `alpha` at most."""
        return max(self._quantile(self.squared / np.float32(value**2) - self.spread, alpha), 0.0)

    def critical_value(self, alpha: float) -> float:
        """The largest upper `alpha` quantile of J(s, 0)."""
        return self._quantile(self.squared / np.maximum(self.spread, 1e-12), alpha) ** 0.5

    def _quantile(self, draws: np.ndarray, alpha: float) -> float:
        order = np.argsort(-draws, axis=1)
        rank = (self.mass[order].cumsum(axis=1, dtype=float) <= alpha).sum(axis=1)
        rows = np.arange(len(draws))
        return float(draws[rows, order[rows, np.minimum(rank, _DRAWS - 1)]].max())


@dataclass
class Statistic:
    """Shi's test on one data set. With clusters, T is held to Student's law on `df` degrees."""

    lr: float
    variance: float
    eigenvalues: Floats
    direction: int = 0
    df: float | None = None

    @cached_property
    def law(self) -> Law:
        return Law(self.eigenvalues, self.direction)

    def value(self, c: float = 0.0) -> float:
        return (self.lr - self.eigenvalues.sum() / 2) / self.standard_error(c)

    def standard_error(self, c: float) -> float:
        return float(np.sqrt(self.variance + c * self.eigenvalues @ self.eigenvalues))

    def calibration(self, alpha: float) -> tuple[float, float]:
        """The constant c and the critical value of T(c) at the level `alpha`."""
        normal, inflation = _thresholds(alpha, self.direction, self.df)
        c = self.law.constant(normal + SLACK, alpha)
        critical = normal + SLACK if c else max(self.law.critical_value(alpha), normal)
        return c, float(critical * inflation)

    def rejects(self, alpha: float) -> bool:
        """The decision, from one look at the law: at the c that puts T(c) on the threshold."""
        normal, inflation = _thresholds(alpha, self.direction, self.df)
        size = _toward(self.value(), self.direction) / inflation
        c = _constant_to_spare(size, normal, self.variance, self.eigenvalues)
        value = np.minimum(size, normal + SLACK)
        if not value >= normal:
            return False
        return bool(tails(self.eigenvalues[None], self.direction, value, c)[0] <= alpha)

    def pvalue(self) -> float:
        """The least level that rejects: never less than the normal p-value of T(0)."""
        sides = 1 if self.direction else 2
        tail = float(upper_tail(_toward(self.value(), self.direction), self.df))
        if not tail < 0.5 or (tail < _LEAST_TAIL and self.rejects(_LEAST_TAIL)):
            return sides * tail
        low, high = np.log(max(tail, _LEAST_TAIL)), np.log(0.5)
        while high - low > 1e-5:
            middle = (low + high) / 2
            low, high = (low, middle) if self.rejects(sides * np.exp(middle)) else (middle, high)
        return float(sides * np.exp(high))


def rejections(
    lr: Floats,
    variance: Floats,
    eigenvalues: Floats,
    alpha: float,
    direction: int,
    df: Floats | None,
) -> Booleans:
    """`Statistic.rejects` for a batch. Only the close calls need the simulated law."""
    normal, inflation = _thresholds(alpha, direction, df)
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = (lr - eigenvalues.sum(axis=-1) / 2) / np.sqrt(variance)
        size = _toward(statistic, direction) / inflation
        spare = _constant_to_spare(size, normal, variance, eigenvalues)
    rejected = spare > _ample_constant(eigenvalues.shape[-1], alpha, abs(direction))
    close = np.flatnonzero((size >= normal) & ~rejected)
    values = np.minimum(size[close], normal + SLACK)
    rejected[close] = tails(eigenvalues[close], direction, values, spare[close]) <= alpha
    return rejected


def _toward(statistic: Floats | float, direction: int) -> Floats:
    return np.multiply(direction, statistic) if direction else np.abs(statistic)


def _thresholds(alpha: float, direction: int, df: Floats | float | None) -> tuple[float, Floats]:
    """The normal critical value, and the factor by which Student's exceeds it."""
    tail = min(alpha if direction else alpha / 2, 0.499999)
    normal = float(upper_quantile(tail))
    return normal, upper_quantile(tail, df) / normal


def _constant_to_spare(
    size: Floats, normal: float, variance: Floats | float, eigenvalues: Floats
) -> Floats:
    """The c that brings a statistic of this size down to the highest critical value."""
    excess = (np.maximum(size / (normal + SLACK), 1)) ** 2 - 1
    return excess * variance / np.vecdot(eigenvalues, eigenvalues)


@lru_cache(maxsize=64)
def _ample_constant(n_terms: int, alpha: float, direction: int) -> float:
    """A c that is enough for any weights: half as much again as the most lopsided ones need."""
    value = _thresholds(alpha, direction, None)[0] + SLACK
    shapes = [np.ones(count) for count in {1, min(2, n_terms), n_terms}]
    laws = [Law(shape, toward) for shape in shapes for toward in {direction, -direction}]
    return 0.1 + 1.5 * max(law.constant(value, alpha) for law in laws)
