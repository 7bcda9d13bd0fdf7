"""The bootstrap, by rows or by clusters. A draw is a set of counts, so no row is copied."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral

import numpy as np

from nonnest._parallel import run_tasks
from nonnest._typing import Floats, Integers
from nonnest.errors import InputError, as_generator, check_count, check_share
from nonnest.estimation.samples import SampleFits
from nonnest.estimation.specification import STATUSES
from nonnest.report.document import Document, Reportable, Table, bound_headers, number

MAX_DRAWS = 1_000_000
# Batches depend on the data alone, so that the draws do not depend on the number of workers.
_BATCH_ROWS = 2**18
_BATCH_DRAWS = 64


class DivergedDrawsWarning(UserWarning):
    """Some resamples had no interior maximum."""


@dataclass(frozen=True, repr=False, eq=False)
class Bootstrap(Reportable):
    """Estimates from resampled data.

    `draws` has a row for each resample, NaN where its entry in `status` is not "converged".
    Standard errors and intervals use the other rows; `failures` counts those left out.
    """

    param_names: Sequence[str]
    params: Floats
    draws: Floats
    status: np.ndarray
    n_clusters: int | None
    seed: int

    @cached_property
    def failures(self) -> dict[str, int]:
        """The number of draws without an interior maximum, by cause."""
        counts = {cause: int((self.status == cause).sum()) for cause in STATUSES[1:]}
        return {cause: count for cause, count in counts.items() if count}

    @property
    def n_failed(self) -> int:
        return sum(self.failures.values())

    @property
    def message(self) -> str:
        """How many draws failed, and why."""
        if not self.failures:
            return "Every draw converged."
        causes = ", ".join(f"{cause}: {count:,}" for cause, count in self.failures.items())
        return (
            f"{self.n_failed:,} of {len(self.draws):,} draws had no interior maximum ({causes}). "
            "They are left out, so standard errors and intervals understate the uncertainty. "
            "Consider profile(), or the bootstrap of a fit with a penalty."
        )

    @property
    def bse(self) -> Floats:
        return np.sqrt(self.cov_params().diagonal())

    def cov_params(self) -> Floats:
        return np.atleast_2d(np.cov(self._converged_draws(), rowvar=False))

    def conf_int(self, alpha: float = 0.05) -> Floats:
        """Percentile intervals, a row for each parameter."""
        tail = check_share("alpha", alpha) / 2
        return np.quantile(self._converged_draws(), [tail, 1 - tail], axis=0).T

    def summary(self, alpha: float = 0.05) -> Document:
        """A table of standard errors and intervals, with the count of failed draws."""
        numbers = np.column_stack([self.params, self.bse, self.conf_int(alpha)])
        pairs = zip(self.param_names, numbers, strict=True)
        rows = [[name, *map(number, row)] for name, row in pairs]
        units = "rows" if self.n_clusters is None else f"{self.n_clusters:,} clusters"
        return Document(
            f"Bootstrap of {units}: {len(self.draws):,} draws, seed {self.seed}",
            Table(["parameter", "estimate", "std err", *bound_headers(alpha)], rows),
            self.message,
        )

    def _converged_draws(self) -> Floats:
        kept = self.draws[self.status == "converged"]
        return kept if len(kept) > 1 else np.full((2, len(self.params)), np.nan)


@dataclass(frozen=True, eq=False)
class Resampler:
    """The data and the estimate that every draw starts from."""

    refit: Callable[[Floats], SampleFits]
    n_rows: int
    weights: Floats | None
    clusters: Integers | None
    params: Floats
    releases_gil: bool

    def run(
        self,
        names: Sequence[str],
        n_draws: int,
        seed: object,
        n_jobs: int | None,
        progress: bool | None,
    ) -> Bootstrap:
        n_draws = check_count("draws", n_draws, 2, MAX_DRAWS)
        if not isinstance(seed, Integral):
            seed = as_generator(seed).integers(2**32)
        seed = check_count("seed", seed, 0)
        if self.clusters is None and self.weights is not None and (self.weights % 1).any():
            raise InputError(
                "A bootstrap of rows reads weights as counts, and some are not whole numbers. "
                "To resample rows along with their weights, give cluster= a label for each row."
            )
        size = int(np.clip(_BATCH_ROWS // self.n_rows, 1, _BATCH_DRAWS))
        draws = np.empty((n_draws, len(self.params)))
        codes = np.empty(n_draws, np.int8)
        for first, params, status in run_tasks(
            self._fit_batch,
            ((seed, first, min(size, n_draws - first)) for first in range(0, n_draws, size)),
            n_jobs=n_jobs,
            total=n_draws,
            size=lambda batch: len(batch[1]),
            progress=progress,
            label="Bootstrap",
            prefer="threads" if self.releases_gil else "processes",
        ):
            draws[first : first + len(params)] = params
            codes[first : first + len(params)] = status
        n_clusters = None if self.clusters is None else int(self.clusters.max()) + 1
        result = Bootstrap(names, self.params, draws, np.array(STATUSES)[codes], n_clusters, seed)
        if result.failures:
            warnings.warn(result.message, DivergedDrawsWarning, stacklevel=3)
        return result

    def counts(self, seed: int, first: int, size: int) -> Floats:
        """How often each row appears in the batch of `size` draws that begins at `first`."""
        generator = np.random.default_rng([first, seed])
        if self.clusters is not None:
            counts = _tally(generator, size, self.clusters.max() + 1).take(self.clusters, axis=1)
            return counts if self.weights is None else counts * self.weights
        if self.weights is None:
            return _tally(generator, size, self.n_rows)
        nobs = self.weights.sum()
        return generator.multinomial(int(nobs), self.weights / nobs, size).astype(float)

    def _fit_batch(self, task: tuple[int, int, int]) -> tuple[int, Floats, np.ndarray]:
        fits = self.refit(self.counts(*task))
        return task[1], fits.params, fits.status


def _tally(generator: np.random.Generator, size: int, n_units: int) -> Floats:
    """For each of `size` draws, how often each unit comes up in `n_units` picks."""
    picks = generator.integers(n_units, size=(size, n_units))
    picks += n_units * np.arange(size)[:, None]
    return np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape).astype(float)
