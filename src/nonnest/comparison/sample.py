"""What the tests know of a fit: rows of numbers, for a batch of B data sets at once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nonnest._core.variant import reductions
from nonnest._typing import Floats, Integers
from nonnest.comparison.curve_match import CurveMatch
from nonnest.inference.units import Units


class LogLikelihoods(NamedTuple):
    """The rows' values (B, n) and scores (B, P, n), and the Hessian (B, P, P), in any units."""

    llobs: Floats
    scores: Floats | None = None
    hessian: Floats | None = None

    @property
    def derivatives(self) -> tuple[Floats, Floats]:
        if self.scores is None or self.hessian is None:
            raise TypeError("This test needs the scores and the Hessian of both fits.")
        return self.scores, self.hessian


class FitBatch(NamedTuple):
    """One model's fits. `maximised` is its own likelihood, if a collapsed one is compared.

    Least squares has a `chi2` (B,). `at` evaluates the same data at other `params` (B, P).
    The larger of two nested curves also has the `match` of the smaller, with its rows' `order`.
    """

    n_params: int
    compared: LogLikelihoods
    maximised: LogLikelihoods | None = None
    chi2: Floats | None = None
    params: Floats | None = None
    at: Callable[[Floats], LogLikelihoods] | None = None
    match: CurveMatch | None = None
    order: Integers | None = None


@dataclass(frozen=True)
class Sampling:
    """How the rows were drawn: their weights, and their clusters numbered from 0.

    Each is (n,), or (B, n) if it differs by replication. Sampling weights have a mean of 1.
    The independent units are the clusters, or else the rows.
    """

    weights: Floats | None = None
    clusters: Integers | None = None
    weight_type: str | None = "frequency"

    @property
    def has_sampling_weights(self) -> bool:
        return self.weights is not None and self.weight_type == "sampling"

    def size(self, n_rows: int) -> float:
        if self.weights is None or self.weights.ndim > 1:
            return float(n_rows)
        return round(float(self.weights.sum()), 6)

    def units(self, shape: tuple[int, int]) -> Units:
        return Units(shape, self.clusters, self.weights, self.weight_type)

    def weighted(self, values: Floats) -> Floats:
        """`values` (B, K, n) times their weights."""
        return values if self.weights is None else values * self.weights[..., None, :]

    def total(self, values: Floats) -> Floats:
        """The weighted sums (B, K) of `values` (B, K, n)."""
        if self.weights is None:
            return values.sum(axis=-1)
        return np.vecdot(values, self.weights[..., None, :])

    def weights_for(self, shape: tuple[int, ...]) -> Floats | None:
        """The weights (B, n), as the compiled reductions take them."""
        return None if self.weights is None else np.broadcast_to(self.weights, shape)


class Spread:
    """The variances and covariances of totals over the rows of a batch.

    `shares` are each unit's part of the sample. With G clusters, variances are times G / (G - 1).
    """

    def __init__(self, sampling: Sampling, shape: tuple[int, int]) -> None:
        self.sampling, n = sampling, sampling.size(shape[1])
        self.units: Units | None = None
        self.n_units = np.full(shape[0], n)
        self.shares, self.scale = np.full((1, 1, 1), 1 / n), np.ones((1, 1, 1))
        if sampling.clusters is not None or sampling.has_sampling_weights:
            units = self.units = sampling.units(shape)
            self.n_units = units.number
            self.shares = units.total(units.weigh(np.ones((shape[0], 1, shape[1])))) / n
        if sampling.clusters is not None:
            self.scale = (1 - 1 / self.n_units[:, None, None]) ** -0.5

    def deviations(self, values: Floats, overwrite: bool = False) -> Floats:
        """Each unit's total (B, K, U) of `values` (B, K, n), less its share of the whole."""
        if self.units is None:
            values = np.ascontiguousarray(values)
            out = values if overwrite else np.empty(values.shape)
            reductions.centre(values, self.sampling.weights_for(values.shape[::2]), out)
            return out
        expected = self.sampling.total(values)[..., None] * self.shares
        return (self.units.total(self.units.weigh(values)) - expected) * self.scale

    def counted(self, deviations: Floats) -> Floats:
        """Times the number of units that each stands for, ready to be summed."""
        return self.sampling.weighted(deviations) if self.units is None else deviations

    def variances(self, deviations: Floats) -> Floats:
        return np.vecdot(self.counted(deviations), deviations)


INDEPENDENT = Sampling()


def each_times(rows: Floats, matrices: Floats) -> Floats:
    """`rows @ matrices` a row at a time, so that no row's last bit depends on its company."""
    return (rows[:, :, None] @ matrices[:, None])[:, :, 0]
