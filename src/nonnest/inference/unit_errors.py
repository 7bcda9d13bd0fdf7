"""Standard errors, degrees of freedom and joint tests that assume only independent units."""

from functools import cached_property

import numpy as np

from nonnest._typing import Booleans, Floats
from nonnest.errors import InputError
from nonnest.inference.jackknife import Leverage, effective_degrees, slopes_from_scores
from nonnest.inference.linear_algebra import inverse, whitening
from nonnest.inference.sign_flips import score_test
from nonnest.inference.units import Units
from nonnest.inference.wald import f_tail


class UnitErrors:
    """The jackknife of one fit, over its clusters or else its rows.

    `scores` (P, n) are unweighted, and `hessian` is the weighted sum. The module `jackknife`
    explains `slopes`. Covariances and gradients are in the same coordinates as these.
    `are_scales` marks the coordinates that are logs of positive parameters.
    """

    def __init__(
        self,
        scores: Floats,
        slopes: Floats | None,
        hessian: Floats,
        units: Units,
        is_linear: bool,
        are_scales: Booleans,
    ) -> None:
        self.units, self._hessian, self._is_linear = units, hessian, is_linear
        self._are_scales = are_scales
        leverage = Leverage(self._slopes(scores, slopes), units)
        totals = leverage.inflate(units.total(units.weigh(scores[None])))
        self._changes = inverse(-hessian) @ totals
        self._whiten, self._rows = leverage.whiten[0], leverage.rows
        self._alone = np.concatenate(leverage.alone)

    @cached_property
    def cov(self) -> Floats:
        """The outer products of the changes when each unit is left out, times (G - 1) / G."""
        cov = self.units.gram(self._changes)[0] * (1 - 1 / self.units.number[0])
        return cov + self.own_terms(cov)

    def own_terms(self, cov: Floats) -> Floats:
        """What a sandwich, `cov`, lacks for terms that one unit determines alone, such as a dummy.

        The other units say nothing of those. They get the model's variance, times the largest
        factor by which the sandwich exceeds it elsewhere.
        """
        if not len(self._alone):
            return np.zeros_like(cov)
        root = whitening(-self._hessian[None])[1][0]
        factor = max(np.linalg.eigvalsh(root.T @ cov @ root)[-1], 1)
        axes = self._alone @ self._whiten
        return factor * axes.T @ inverse(axes @ -self._hessian @ axes.T) @ axes

    def rests_on_one_unit(self, gradients: Floats) -> Booleans:
        """Whether each estimate with these `gradients` (K, P) depends on one unit's own terms."""
        loadings = gradients @ self._whiten.T
        own = np.linalg.norm(loadings @ self._alone.T, axis=1)
        return own > 1e-4 * np.linalg.norm(loadings, axis=1)

    def degrees(self, gradients: Floats) -> Floats:
        """The degrees of freedom of Student's law, for estimates with these `gradients` (K, P)."""
        units, counts = self.units, self.units.counts
        loadings = gradients @ self._whiten.T
        loadings -= loadings @ self._alone.T @ self._alone
        squares = np.square(loadings @ self._rows)
        if units.weight_type == "sampling":
            squares = units.weigh(squares)
        # Each unit's share of the variance: as the regressors predict, and as it turned out.
        expected = _shares(units.total(squares)[0], counts)
        mixed = (expected + _shares(np.square(gradients @ self._changes[0]), counts)) / 2
        degrees = effective_degrees(expected, expected**2, counts)
        if not self._is_linear:
            # Units that happen to be alike both exaggerate such estimates and hide their error.
            degrees = (degrees + 1) / 2
        degrees = np.minimum(degrees, 1 / np.vecdot(mixed**2, counts) - 1)
        # A scale's scores are squares, so skewed that few units mostly understate it and its error.
        is_scale = ~gradients[:, ~self._are_scales].any(axis=1)
        return np.maximum(np.where(is_scale, degrees / 2, degrees), 1)

    def joint_test(
        self,
        statistic: float,
        gradients: Floats,
        gaps: Floats,
        scores: Floats,
        slopes: Floats | None,
    ) -> tuple[float, float]:
        """The p-value of a Wald statistic of several restrictions, and its degrees of freedom.

        Hotelling's law allows for few units, and the wild score test for uneven ones. The p-value
        is the larger of theirs.
        """
        n_units, df = float(self.units.number[0]), len(gaps)
        if df >= n_units or self.rests_on_one_unit(gradients).any():
            unit = "row" if self.units.are_rows else "cluster"
            raise InputError(
                f"No test of these {df} restrictions exists with {n_units:,.0f} {unit}s: it needs "
                f"more {unit}s than restrictions, and no term that one {unit} alone determines. "
                "Test fewer at once."
            )
        spare = n_units - df
        hotelling = f_tail(statistic * spare / (n_units - 1), df, spare)
        # The scores are carried along their slopes to the restricted estimates, without a refit.
        variances = gradients @ inverse(-self._hessian) @ gradients.T
        step = np.linalg.solve(variances, gaps) @ gradients @ self._whiten.T @ self._whiten
        roots = self._slopes(scores, slopes)
        restricted = scores + roots * (step @ roots)[:, None]
        wild = score_test(restricted, self._hessian[None], gradients, self.units, roots).pvalue[0]
        return float(np.fmax(hotelling, wild)), spare

    def _slopes(self, scores: Floats, slopes: Floats | None) -> Floats:
        return slopes_from_scores(scores[None], self.units) if slopes is None else slopes[None]


def _shares(sizes: Floats, counts: Floats) -> Floats:
    """Each row of `sizes` over its sum. A row of zeros is shared equally."""
    sizes = np.where(sizes.any(axis=1, keepdims=True), sizes, 1)
    return sizes / np.vecdot(sizes, counts)[:, None]
