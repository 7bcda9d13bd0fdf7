"""Half the log determinant of the expected information, with its derivatives.

A row's information about its indices is W = the sum over outcomes of probability * d d', where d
holds the slopes of the outcome's log probability. The regressors carry W to the information I about
theta. Arrays here are shaped (indices..., outcomes, rows).
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from scipy.linalg.lapack import dposv

from nonnest._core import Likelihood
from nonnest._typing import Floats
from nonnest.estimation.specification import Derivatives, zero_derivatives

_CHUNK_VALUES = 2**18
_LEAST_ROWS = 64
_DIFFERENCE_STEP = 1e-6
_MOST_EXACT_WORK = 2e8  # Rows times the cube of the parameters, for a model of one index.


def half_log_determinant(
    likelihood: Likelihood, outcome_sets: Sequence[int], theta: Floats, order: int
) -> Derivatives:
    """The value and exact gradient, and a Hessian whose third derivatives are differences.

    One term of the Hessian takes the cube of the parameters for each row. A large model of one
    index gets a bound on it instead, which is exact for groups' dummies and otherwise shortens
    Newton's steps a little.
    """
    size = len(theta)
    is_exact = len(likelihood.widths) > 1 or likelihood.n_rows * size**3 < _MOST_EXACT_WORK
    chunks = list(_split(likelihood, outcome_sets, theta, size**2 if is_exact else size // 8))
    information = sum(chunk.information() for chunk in chunks)
    factor, inverse, failed = dposv(information, np.eye(size))
    gradient, hessian = zero_derivatives(size, order)
    if failed or not np.isfinite(inverse).all():
        return -np.inf, gradient, hessian
    changes = np.zeros((size * is_exact, *hessian.shape))
    for chunk in chunks if order > 0 else ():
        chunk.add_derivatives(inverse, gradient, hessian, changes)
    if order > 1:
        # The chunks held the inverse fixed. Its own change adds -tr(inv dI inv dI) / 2.
        if is_exact:
            relative = inverse @ changes
            hessian -= np.tensordot(relative, relative, ((1, 2), (2, 1))) / 2
        hessian = (hessian + hessian.T) / 2
    return float(np.log(factor.diagonal()).sum()), gradient, hessian


def _split(
    likelihood: Likelihood, outcome_sets: Sequence[int], theta: Floats, per_row: int
) -> Iterator["_Chunk"]:
    whole = likelihood.columns(), likelihood.indices(theta), likelihood.weights
    row_values = len(outcome_sets) * len(likelihood.widths) ** 2 + per_row
    size = max(_LEAST_ROWS, _CHUNK_VALUES // row_values)
    for first in range(0, likelihood.n_rows, size):
        yield _Chunk(likelihood, outcome_sets, *(x[..., first : first + size] for x in whole))


class _Chunk:
    """Some rows' share of each sum."""

    def __init__(
        self,
        likelihood: Likelihood,
        outcome_sets: Sequence[int],
        columns: Floats,
        indices: Floats,
        weights: Floats,
    ) -> None:
        self.family, self.outcome_sets = likelihood.family, np.array(outcome_sets, np.uint64)
        self.columns, self.indices, self.weights = columns, indices, weights
        self.equation = np.repeat(np.arange(len(indices)), likelihood.widths)
        edges = pairwise(np.cumsum([0, *likelihood.widths]))
        self.spans = {
            k: slice(start, stop) for k, (start, stop) in enumerate(edges) if stop > start
        }

    def information(self) -> Floats:
        mass, slopes = self._outcomes(self.indices, 1)
        return self._to_theta(_row_information(mass, slopes))

    def add_derivatives(
        self, inverse: Floats, gradient: Floats, hessian: Floats, changes: Floats
    ) -> None:
        """Add the derivatives of tr(inverse I) / 2, and to `changes` those of I itself."""
        columns, equation = self.columns, self.equation
        leverage = np.zeros((len(self.indices), *self.indices.shape))
        membership = np.eye(len(self.indices))[:, equation]
        for k, span in self.spans.items():
            leverage[k] = membership @ (inverse[:, span] @ columns[span] * columns)
        here = self._outcomes(self.indices, 2)
        trace_slopes = _trace_slopes(leverage, *here)
        gradient += np.vecdot(trace_slopes[equation], columns)
        if not hessian.size:
            return
        row_information = _row_information(*here[:2])
        pairs = columns[:, None] * columns if changes.size else None
        trace_curvatures = np.zeros_like(leverage)
        for k, span in self.spans.items():
            nudged = self.indices.copy()
            nudged[k] += _DIFFERENCE_STEP
            there = self._outcomes(nudged, 2)
            trace_curvatures[k] = _trace_slopes(leverage, *there) - trace_slopes
            change = (_row_information(*there[:2]) - row_information) / _DIFFERENCE_STEP
            if pairs is None:
                squares = change**2 / np.where(row_information > 0, row_information, np.inf)
                trace_curvatures -= _DIFFERENCE_STEP * leverage * squares / 2
                continue
            spread = change[equation[:, None], equation] if len(change) > 1 else change
            changes[span] += np.tensordot(columns[span], spread * pairs, (1, 2))
        hessian += self._to_theta(trace_curvatures) / _DIFFERENCE_STEP

    def _to_theta(self, by_indices: Floats) -> Floats:
        """Sum the rows' matrices in the indices into one in theta."""
        blocks = [
            self.columns[span] @ (by_indices[k, self.equation] * self.columns).T
            for k, span in self.spans.items()
        ]
        return np.vstack(blocks)

    def _outcomes(self, indices: Floats, order: int) -> list[Floats]:
        """Every outcome's weighted probability, and the derivatives of its log up to `order`."""
        shape = len(self.outcome_sets), len(self.weights)
        leaves = self.outcome_sets.repeat(shape[1])
        terms = self.family.derivatives(np.tile(indices, shape[0]), leaves, order)
        logs, *derivatives = (term.reshape(term.shape[:-1] + shape) for term in terms[: order + 1])
        return [np.exp(logs) * self.weights, *derivatives]


def _row_information(mass: Floats, slopes: Floats) -> Floats:
    return np.einsum("kon,lon->kln", slopes * mass, slopes)


def _trace_slopes(leverage: Floats, mass: Floats, slopes: Floats, curvatures: Floats) -> Floats:
    """The derivative of tr(leverage W) / 2 in each index."""
    levered = np.einsum("kln,lon->kon", leverage, slopes * mass)
    through_probability = np.einsum("kon,on->kn", slopes, (slopes * levered).sum(axis=0)) / 2
    return through_probability + np.einsum("klon,lon->kn", curvatures, levered)
