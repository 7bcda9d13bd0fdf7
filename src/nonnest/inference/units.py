"""The independent units of a sample: its clusters, or else its rows.

Arrays have a leading axis of B replications, and rows or units along their last axis.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from nonnest._typing import Booleans, Floats, Integers


class Units:
    """How the n rows of each of B samples fall into U units.

    `clusters` and `weights` are (n,) or (B, n). Without clusters, a row of frequency weight w
    stands for w units, and a row with a sampling weight for one.
    """

    def __init__(
        self,
        shape: tuple[int, int],
        clusters: Integers | None = None,
        weights: Floats | None = None,
        weight_type: str | None = "frequency",
    ) -> None:
        self.shape, self.are_rows, self.weight_type = shape, clusters is None, weight_type
        are_copies = self.are_rows and weight_type != "sampling"
        weights = None if weights is None else np.broadcast_to(weights, shape)
        # A weight either multiplies what a row adds to its unit, or counts copies of the unit.
        self._weights: Floats | None = None if are_copies else weights
        self._copies: Floats | None = weights if are_copies else None
        if clusters is not None:
            # The most clusters that any sample has.
            self.width = int(clusters.max()) + 1
            if shape[0] > 1:
                clusters = clusters + self.width * np.arange(shape[0])[:, None]
            self._codes = clusters.ravel()

    @cached_property
    def counts(self) -> Floats:
        """How many units each stands for, (B, U): 0 for one without weight."""
        if self._copies is not None:
            return self._copies
        weights = np.ones(self.shape) if self._weights is None else self._weights
        return np.sign(self.total(weights[:, None])[:, 0])

    @cached_property
    def number(self) -> Floats:
        """The number of units in each sample."""
        return self.counts.sum(axis=-1)

    def weigh(self, values: Floats, power: float = 1) -> Floats:
        """Rows' values (B, P, n), times this power of their weights within a unit."""
        return values if self._weights is None else values * self._weights[:, None] ** power

    def total(self, values: Floats) -> Floats:
        """Rows' values (B, P, n), summed within units: (B, P, U)."""
        if self.are_rows:
            return values
        size, count = len(values) * self.width, values.shape[1]
        columns = values.swapaxes(0, 1).reshape(count, len(self._codes))
        totals = np.array([np.bincount(self._codes, column, size) for column in columns], float)
        return totals.reshape(count, len(values), self.width).swapaxes(0, 1)

    def products(self, rows: Floats, units: Floats) -> Floats:
        """The product (B, 1, n) of each row's vector (B, P, n) with its unit's (B, P, U)."""
        if self.are_rows:
            return np.einsum("bpn,bpn->bn", rows, units)[:, None]
        spread = units.swapaxes(0, 1).reshape(rows.shape[1], -1).take(self._codes, axis=1)
        return np.einsum("bpn,pbn->bn", rows, spread.reshape(-1, *self.shape))[:, None]

    def gram(self, totals: Floats) -> Floats:
        """The sum (B, P, P) of the outer products of units' vectors (B, P, U)."""
        counted = totals if self._copies is None else totals * np.sqrt(self._copies[:, None])
        return counted @ counted.mT

    def blocks(
        self, values: Floats, chosen: Booleans
    ) -> Iterator[tuple[Integers, Integers, Floats]]:
        """The rows of the `chosen` (B, U) clusters, in batches of similar size.

        Each batch is K replications, K clusters, and their values (K, P, m), padded with zeros.
        """
        if not chosen.any():
            return
        rows = np.flatnonzero(chosen.take(self._codes))
        rows = rows[np.argsort(self._codes[rows], kind="stable")]
        sizes = np.bincount(self._codes[rows], minlength=chosen.size)
        starts, scales = np.cumsum(sizes) - sizes, np.frexp(sizes)[1]
        for scale in set(scales[sizes > 0].tolist()):
            codes = np.flatnonzero(scales == scale)
            steps = np.arange(sizes[codes].max())
            taken = rows.take(starts[codes, None] + steps, mode="clip")
            block = values[taken // self.shape[1], :, taken % self.shape[1]]
            block[steps >= sizes[codes, None]] = 0
            yield codes // self.width, codes % self.width, block.mT
