"""What estimating the parameters does to the differences between two log-likelihoods."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from nonnest._typing import Floats
from nonnest.comparison.sample import FitBatch, Spread, each_times


class Influence:
    """The derivatives of a pair, in coordinates where each fit's information is I.

    There a row moves the estimates by its own scores u, and g is the slope of its difference.
    Their sums are U and G. A replication with no proper maximum gives NaN.
    """

    def __init__(self, a: FitBatch, b: FitBatch, spread: Spread) -> None:
        self.fits, self._spread = (a, b), spread
        own = [(fit.maximised or fit.compared).derivatives for fit in self.fits]
        self._bases = [_whitener(hessian) for _, hessian in own]
        self._signs = np.repeat([1.0, -1.0], [basis.shape[-1] for basis in self._bases])
        size = len(self._signs)

        # A fit's part of g is its part of u, but for the sign, unless it is collapsed.
        scores, bases = [part for part, _ in own], list(self._bases)
        self._g, end = np.arange(size), size
        for fit, basis, sign in zip(self.fits, self._bases, (1, -1), strict=True):
            if fit.maximised:
                scores.append(fit.compared.derivatives[0])
                bases.append(basis)
                self._g[self._signs == sign] = end + np.arange(basis.shape[-1])
                end += basis.shape[-1]
        self._deviations = spread.deviations(_stacked(scores, bases), overwrite=True)
        self._joint = spread.counted(self._deviations) @ self._deviations.mT
        self._u, self._covariance = self._deviations[:, :size], self._joint[:, :size, :size]

    @cached_property
    def root(self) -> Floats:
        """L with L L' the covariance of U."""
        return _root(self._covariance)

    @cached_property
    def to_g(self) -> Floats:
        """The matrices that turn a row's compared scores, a's and then b's, into g."""
        return _diagonal(self._bases[0], -self._bases[1])

    @cached_property
    def eigenvalues(self) -> Floats:
        """Vuong's (1989) weights, (B, P): positive for a's parameters, negative for b's."""
        return _eigenvalues(self.root.mT * self._signs @ self.root)

    @cached_property
    def _curvature(self) -> Floats:
        """The Hessian of the likelihood ratio."""
        first, second = (
            basis @ fit.compared.derivatives[1] @ basis.mT
            for fit, basis in zip(self.fits, self._bases, strict=True)
        )
        return _diagonal(first, -second)

    def with_estimates(self, deviations: Floats) -> Floats:
        """The differences' `deviations` (B, 1, U), with what each unit adds through the estimates.

        That is nothing where the estimates maximise the likelihoods that are compared.
        """
        totals = [self._spread.sampling.total(fit.compared.derivatives[0]) for fit in self.fits]
        return deviations + each_times(np.hstack(totals)[:, None], self.to_g.mT) @ self._u

    def jackknife_variance(self, deviations: Floats, is_at_maxima: bool) -> Floats:
        """The variance of the likelihood ratio, from how it moves as each unit is left out.

        Refitting without a unit moves the estimates by about -u, and so adds to the ratio of the
        rest. That gain matters for a unit that the fits have bent toward: an outlier, or a very
        large cluster. The rest's information is taken to be in proportion to its size.
        """
        spread, u = self._spread, self._u
        if is_at_maxima:
            gains = self._signs / 2 @ np.square(u)
        else:
            pull = self._signs[:, None] * self._deviations[:, self._g] + self._curvature @ u / 2
            gains = np.einsum("bpu,bpu->bu", pull, u)
        rest = (1 - spread.shares) * spread.scale
        changes = (deviations - gains[:, None] / rest) / rest
        total = spread.counted(changes).sum(axis=-1)[:, 0]
        squares = spread.variances(changes)[:, 0] - total**2 / spread.n_units
        return squares * (1 - 1 / spread.n_units)

    def adjusted_eigenvalues(self) -> Floats:
        """The like weights, (B, 2 P), of a likelihood ratio that the estimates need not maximise.

        Estimation adds G'U + U'HU / 2 to the ratio, with H its Hessian: a quadratic form in
        (G, U), whose mean is half the weights' sum.
        """
        both = np.concatenate([self._g, np.arange(len(self._signs))])
        of_g, of_u = np.split(_root(self._joint[:, both[:, None], both]), 2, axis=1)
        mixed = of_g.mT * self._signs @ of_u
        return _eigenvalues(mixed + mixed.mT + of_u.mT @ self._curvature @ of_u)

    def moments(self, rows: Floats) -> tuple[Floats, Floats]:
        """Of the totals of `rows` (B, K, n): the variances, and the covariances with U."""
        deviations = self._spread.deviations(rows, overwrite=True)
        counted = self._spread.counted(deviations)
        return np.vecdot(counted, deviations), each_times(counted, self._u.mT)

    def spread(self, variances: Floats, direct: Floats, slopes: Floats) -> tuple[Floats, Floats]:
        """The `moments` of K totals, once they also move with the estimates.

        Their `slopes` (B, K, P) are in the compared likelihoods' own coordinates.
        """
        slopes = each_times(slopes, self.to_g.mT)
        with_estimates = direct + each_times(slopes, self._covariance)
        return np.maximum(variances + np.vecdot(slopes, direct + with_estimates), 0), with_estimates


def _stacked(parts: Sequence[Floats], bases: Sequence[Floats]) -> Floats:
    """Each part (B, any, n) times its basis, one below another."""
    batch, _, n_rows = parts[0].shape
    stack, first = np.empty((batch, sum(part.shape[1] for part in parts), n_rows)), 0
    for part, basis in zip(parts, bases, strict=True):
        np.matmul(basis, part, out=stack[:, first : first + part.shape[1]])
        first += part.shape[1]
    return stack


def _diagonal(first: Floats, second: Floats) -> Floats:
    """The block-diagonal matrices of two batches."""
    corner = np.zeros((len(first), first.shape[-1], second.shape[-1]))
    return np.block([[first, corner], [corner.mT, second]])


def _root(covariance: Floats) -> Floats:
    """L with L L' = a covariance that may be singular."""
    finite = np.isfinite(covariance).all(axis=(1, 2))
    root, usable = np.full(covariance.shape, np.nan), covariance[finite]
    # A ridge just above rounding admits a Cholesky root, at a tenth of the cost of a symmetric one.
    ridge = 1e-12 * np.linalg.trace(usable)[:, None, None] + 1e-300
    root[finite] = np.linalg.cholesky(usable + ridge * np.eye(usable.shape[-1]))
    return root


def _eigenvalues(matrices: Floats) -> Floats:
    """As `numpy.linalg.eigvalsh`, but a failed replication gives NaN and spares the others."""
    finite = np.isfinite(matrices).all(axis=(1, 2))
    values = np.full(matrices.shape[:2], np.nan)
    values[finite] = np.linalg.eigvalsh(matrices[finite])
    return values


def _whitener(hessian: Floats) -> Floats:
    """W with W (-hessian) W' = I, whatever the units; NaN where there is no maximum."""
    with np.errstate(divide="ignore", invalid="ignore"):
        scale = 1 / np.sqrt(-np.diagonal(hessian, axis1=1, axis2=2))
        scaled = -hessian * scale[:, :, None] * scale[:, None, :]
    finite = np.isfinite(scaled).all(axis=(1, 2))
    values, axes = np.linalg.eigh(scaled[finite])
    lengths = np.sqrt(np.where(values > 0, values, np.nan))
    basis = np.full(hessian.shape, np.nan)
    basis[finite] = axes.mT * scale[finite, None, :] / lengths[..., None]
    return basis
