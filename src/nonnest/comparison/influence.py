"""What estimating the parameters does to the differences between two log-likelihoods."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from nonnest._typing import Floats
from nonnest.comparison.sample import FitBatch, Sampling, each_times


class Influence:
    """The derivatives of a pair, in coordinates where each fit's information is I.

    There a row moves the estimates by its own scores u, and g is the slope of its difference.
    Their sums are U and G. A replication with no proper maximum gives NaN.
    """

    def __init__(self, a: FitBatch, b: FitBatch, sampling: Sampling) -> None:
        self.fits, self.sampling = (a, b), sampling
        own = [(fit.maximised or fit.compared).derivatives for fit in self.fits]
        self._scores = [scores for scores, _ in own]
        self._bases = [_whitener(hessian) for _, hessian in own]
        self._signs = np.repeat([1.0, -1.0], [basis.shape[-1] for basis in self._bases])
        size = len(self._signs)

        # A fit's part of g is its part of u, but for the sign, unless it is collapsed.
        scores, bases = list(self._scores), list(self._bases)
        self._g, end = np.arange(size), size
        for fit, basis, sign in zip(self.fits, self._bases, (1, -1), strict=True):
            if fit.maximised:
                scores.append(fit.compared.derivatives[0])
                bases.append(basis)
                self._g[self._signs == sign] = end + np.arange(basis.shape[-1])
                end += basis.shape[-1]
        self._joint = sampling.covariance(scores, bases)
        self._covariance = self._joint[:, :size, :size]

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

    def adjusted_eigenvalues(self) -> Floats:
        """The like weights, (B, 2 P), of a likelihood ratio that the estimates need not maximise.

        Estimation adds G'U + U'HU / 2 to the ratio, with H its Hessian: a quadratic form in
        (G, U), whose mean is half the weights' sum.
        """
        first, second = (
            basis @ fit.compared.derivatives[1] @ basis.mT
            for fit, basis in zip(self.fits, self._bases, strict=True)
        )
        both = np.concatenate([self._g, np.arange(len(self._signs))])
        of_g, of_u = np.split(_root(self._joint[:, both[:, None], both]), 2, axis=1)
        mixed = of_g.mT * self._signs @ of_u
        return _eigenvalues(mixed + mixed.mT + of_u.mT @ _diagonal(first, -second) @ of_u)

    def moments(self, rows: Floats) -> tuple[Floats, Floats]:
        """Of the totals of `rows` (B, K, n): the variances, and the covariances with U."""
        variances, direct = self.sampling.moments(rows, self._scores)
        each = [each_times(c, basis.mT) for c, basis in zip(direct, self._bases, strict=True)]
        return variances, np.concatenate(each, axis=-1)

    def spread(self, variances: Floats, direct: Floats, slopes: Floats) -> tuple[Floats, Floats]:
        """The `moments` of K totals, once they also move with the estimates.

        Their `slopes` (B, K, P) are in the compared likelihoods' own coordinates.
        """
        slopes = each_times(slopes, self.to_g.mT)
        with_estimates = direct + each_times(slopes, self._covariance)
        return np.maximum(variances + np.vecdot(slopes, direct + with_estimates), 0), with_estimates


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
