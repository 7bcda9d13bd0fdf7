"""What the tests know of a fit: rows of numbers, for a batch of B data sets at once."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nonnest._typing import Booleans, Floats, Integers

_BLOCK_ROWS = 4096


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
    """

    n_params: int
    compared: LogLikelihoods
    maximised: LogLikelihoods | None = None
    chi2: Floats | None = None
    params: Floats | None = None
    at: Callable[[Floats], LogLikelihoods] | None = None


@dataclass(frozen=True)
class Sampling:
    """How the rows were drawn: their frequency weights, and their clusters numbered from 0."""

    weights: Floats | None = None
    clusters: Integers | None = None

    def size(self, n_rows: int) -> float:
        return float(n_rows if self.weights is None else self.weights.sum())

    @property
    def n_clusters(self) -> int | None:
        if self.clusters is None:
            return None
        return int(np.count_nonzero(np.bincount(self.clusters, self.weights)))

    def weighted(self, values: Floats, rows: slice = slice(None)) -> Floats:
        return values if self.weights is None else values * self.weights[rows]

    def total(self, rows: Floats) -> Floats:
        return rows.sum(axis=-1) if self.weights is None else np.vecdot(rows, self.weights)

    def count(self, chosen: Booleans) -> Floats:
        if self.weights is not None:
            return np.vecdot(chosen, self.weights)
        # Several times as fast as count_nonzero along an axis.
        return np.bitwise_count(np.packbits(chosen, axis=-1)).sum(axis=-1, dtype=float)

    def variance(self, rows: Floats) -> Floats:
        """The variance of `total(rows)`."""
        return self.moments(rows, ())[0]

    def moments(self, rows: Floats, scores: Sequence[Floats]) -> tuple[Floats, list[Floats]]:
        """That variance for `rows` (B, K, n), and the covariances with the totals of `scores`."""
        if (clusters := self.clusters) is None:
            centred = rows - self.total(rows)[..., None] / self.size(rows.shape[-1])
            weighted = self.weighted(centred)
        else:
            centred = weighted = self._cluster_deviations(rows, clusters)
            scores = [self._cluster_deviations(part, clusters) for part in scores]
        return np.vecdot(weighted, centred), [each_times(weighted, part.mT) for part in scores]

    def covariance(self, scores: Sequence[Floats], bases: Sequence[Floats]) -> Floats:
        """The joint covariance of the totals of `scores` (B, any, n), each times its basis."""
        if (clusters := self.clusters) is not None:
            deviations = [self._cluster_deviations(part, clusters) for part in scores]
            return INDEPENDENT.covariance(deviations, bases)
        n_rows, totals, products = scores[0].shape[-1], np.zeros(1), np.zeros(1)
        for rows in blocks(n_rows):
            block = _stacked([part[..., rows] for part in scores], bases)
            weighted = self.weighted(block, rows)
            totals = totals + weighted @ np.ones((block.shape[-1], 1))
            products = products + weighted @ block.mT
        # Scores have small means, so centring them afterwards loses no digits.
        return products - totals * totals.mT / self.size(n_rows)

    def _cluster_deviations(self, rows: Floats, clusters: Integers) -> Floats:
        """Each cluster's sum of centred rows, times the root of G / (G - 1)."""
        sizes = np.bincount(clusters, self.weights)
        sums = np.empty((*rows.shape[:-1], len(sizes)))
        for place in np.ndindex(rows.shape[:-1]):
            sums[place] = np.bincount(clusters, self.weighted(rows[place]))
        centred = sums - sums.sum(axis=-1, keepdims=True) * sizes / sizes.sum()
        return centred / np.sqrt(1 - 1 / np.count_nonzero(sizes))


INDEPENDENT = Sampling()


def blocks(n_rows: int) -> Iterator[slice]:
    """Runs of rows few enough that the work on them stays in the cache."""
    return (slice(first, first + _BLOCK_ROWS) for first in range(0, n_rows, _BLOCK_ROWS))


def each_times(rows: Floats, matrices: Floats) -> Floats:
    """`rows @ matrices` a row at a time, so that no row's last bit depends on its company."""
    return (rows[:, :, None] @ matrices[:, None])[:, :, 0]


def _stacked(parts: Sequence[Floats], bases: Sequence[Floats]) -> Floats:
    batch, _, n_rows = parts[0].shape
    stack, first = np.empty((batch, sum(part.shape[1] for part in parts), n_rows)), 0
    for part, basis in zip(parts, bases, strict=True):
        np.matmul(basis, part, out=stack[:, first : first + part.shape[1]])
        first += part.shape[1]
    return stack
