"""What leaving out each unit does to the estimates, in one Newton step and without refitting.

A row's information is taken to be the outer product of its `slopes`. Only the units' shares of the
total matter, so the slopes may have any common scale. Arrays have a leading axis of replications.
"""

import numpy as np

from nonnest._typing import Floats
from nonnest.inference.linear_algebra import whitening
from nonnest.inference.units import Units

# A unit with all but this share of the information along a direction determines it alone.
_ALONE = 1e-9
# For clusters of little leverage, a few terms of a geometric series cost less than decompositions.
# The series is as long as its heaviest cluster needs, so those far above the mean are left out.
_LIGHT, _ABOVE_MEAN = 0.25, 20
_SERIES_ERROR = 1e-8


def slopes_from_scores(scores: Floats, units: Units) -> Floats:
    """A stand-in for the slopes (B, P, n), where only the unweighted scores are known.

    A score points the same way, but its length holds the row's residual, and is divided out.
    """
    whiten, _ = whitening(units.gram(units.weigh(scores, 0.5)))
    lengths = _squared_lengths(whiten @ scores)[:, None]
    return scores / np.sqrt(np.where(lengths > 0, lengths, 1))


class Leverage:
    """Each unit's share M_g of the information, in coordinates where the shares sum to I.

    `whiten` takes scores to those coordinates and `restore` takes them back. `rows` (B, P, n) are
    the weighted slopes there, and `traces` (B, U) the traces of the shares, without the directions
    that a unit determines alone. `alone` lists those directions, as arrays (count, P).
    """

    def __init__(self, slopes: Floats, units: Units) -> None:
        self.units = units
        slopes = units.weigh(slopes, 0.5)
        self.whiten, self.restore = whitening(units.gram(slopes))
        self.rows = self.whiten @ slopes
        squares = _squared_lengths(self.rows)[:, None]
        self.traces = np.fmax(units.total(squares)[:, 0], 0) * (units.counts > 0)
        self._heavy = []
        if units.are_rows:
            self._gains, is_alone = _gains(self.traces)
            self.alone = [self.rows.mT[is_alone]]
            self.traces[is_alone] = 0
            return
        self.alone = [np.empty((0, slopes.shape[1]))]
        self._is_light = self.traces < np.minimum(
            _LIGHT, _ABOVE_MEAN * slopes.shape[1] / units.number[:, None]
        )
        for sample, cluster, block in units.blocks(self.rows, ~self._is_light):
            shares, axes = _principal_axes(block)
            gains, is_alone = _gains(shares)
            self._heavy.append((sample, cluster, axes, gains))
            self.alone.append(axes.mT[is_alone])
            self.traces[sample, cluster] -= is_alone.sum(axis=1)

    def steps(self, totals: Floats) -> Floats:
        """(I - M_g)^+ times each unit's whitened total (B, P, U)."""
        units, rows = self.units, self.rows
        if units.are_rows:
            return totals + rows * (units.products(rows, totals) * self._gains[:, None])
        steps, term = totals.copy(), totals * self._is_light[:, None]
        bounds = np.where(self._is_light, self.traces, 0) ** 2
        allowed = _SERIES_ERROR**2 * _squared_lengths(totals).sum(axis=1)
        while (are_open := np.vecdot(_squared_lengths(term), bounds) > allowed).any():
            term = units.total(rows * units.products(rows, term))
            term[~are_open] = 0  # No sample's result depends on the others in its batch.
            steps += term
        for sample, cluster, axes, gains in self._heavy:
            along = np.matvec(axes.mT, totals[sample, :, cluster])
            steps[sample, :, cluster] += np.matvec(axes, gains * along)
        return steps

    def inflate(self, totals: Floats) -> Floats:
        """Units' summed scores (B, P, U), as they would be at estimates made without them.

        The inverse information times these is the jackknife's change in the estimates.
        """
        return self.restore @ self.steps(self.whiten @ totals)


def effective_degrees(sizes: Floats, squares: Floats, counts: Floats) -> Floats:
    """How many equal units would make a variance as precise as these do, along the last axis.

    This is Satterthwaite's (sum of `sizes`)^2 / (sum of `squares`), without the largest unit,
    which is spent on the estimate itself. So G equal units give G - 1, and G large ones among
    small ones little more. One dominant unit costs little: the jackknife overstates its part.
    """
    sizes = np.where(counts > 0, sizes, 0)
    largest = sizes.argmax(axis=-1, keepdims=True)
    rest = counts - (np.arange(sizes.shape[-1]) == largest)
    with np.errstate(invalid="ignore"):
        return np.fmax(np.vecdot(rest, sizes) ** 2 / np.vecdot(rest, squares), 1)


def _squared_lengths(vectors: Floats) -> Floats:
    return np.einsum("bpn,bpn->bn", vectors, vectors)


def _principal_axes(block: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues of block block', and its eigenvectors times their roots."""
    if block.shape[2] < block.shape[1]:
        shares, vectors = np.linalg.eigh(block.mT @ block)
        return shares, block @ vectors
    shares, vectors = np.linalg.eigh(block @ block.mT)
    return shares, vectors * np.sqrt(np.abs(shares))[:, None]


def _gains(shares: Floats) -> tuple[Floats, np.ndarray]:
    """1 / (1 - share), or the -1 that removes a direction which one unit determines alone."""
    is_alone = shares > 1 - _ALONE
    return 1 / np.where(is_alone, -1, 1 - shares), is_alone
