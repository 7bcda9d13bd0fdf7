"""The bootstrap, by rows or by clusters. A draw is a set of counts, so no row is copied."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from nonnest._parallel import run_tasks
from nonnest._typing import Floats, Integers
from nonnest.errors import InputError, as_generator, check_choice, check_count, check_share, option
from nonnest.estimation.samples import SampleFits
from nonnest.estimation.specification import STATUSES
from nonnest.families.transforms import IDENTITY, Transform
from nonnest.inference import bias
from nonnest.inference.intervals import clipped
from nonnest.inference.wald import critical_value
from nonnest.report.document import Document, Reportable, Table, bound_headers, number

MAX_DRAWS = 1_000_000
# Batches depend on the data alone, so that the draws do not depend on the number of workers.
_BATCH_ROWS = 2**18
_BATCH_DRAWS = 64
# With few units the draws' skew often points away from the truth. At this df it counts by half.
_SKEW_DEGREES = 20


class DivergedDrawsWarning(UserWarning):
    """Some resamples had no interior maximum."""


class Original(NamedTuple):
    """The estimates from the data themselves, with the jackknife's errors and their `df`.

    `hidden_bias` is any bias that the draws share with the estimates, and so cannot show.
    If the fit `is_weak`, the draws' median says little of its bias.
    """

    params: Floats
    se: Floats
    df: Floats
    transforms: Sequence[Transform]
    hidden_bias: Floats | None
    is_weak: bool
    bounds: Floats | None = None
    takes_penalty: bool = True


@dataclass(frozen=True, repr=False, eq=False)
class Bootstrap(Reportable):
    """Estimates from resampled data.

    `draws` has a row for each resample, NaN where its entry in `status` is not "converged".
    Standard errors and intervals use the other rows; `failures` counts those left out.
    """

    param_names: Sequence[str]
    original: Original
    draws: Floats
    status: np.ndarray
    n_clusters: int | None
    seed: int

    @property
    def params(self) -> Floats:
        return self.original.params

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
        penalised = f", or the bootstrap of a fit with {option('penalty')}"
        return (
            f"{self.n_failed:,} of {len(self.draws):,} draws had no interior maximum ({causes}). "
            "They are left out, so standard errors and intervals understate the uncertainty. "
            f"Consider profile intervals{penalised if self.original.takes_penalty else ''}."
        )

    @property
    def bse(self) -> Floats:
        return np.sqrt(self.cov_params().diagonal())

    def cov_params(self) -> Floats:
        return np.atleast_2d(np.cov(self._converged_draws(), rowvar=False))

    def conf_int(self, alpha: float = 0.05, method: str = "corrected") -> Floats:
        """Intervals, a row for each parameter.

        The draws' own "percentile" intervals miss too often in small samples. "corrected" ones
        remove the estimates' median bias, then widen as Student's law does, and to at least the
        jackknife's standard error.
        """
        check_choice("method", method, ("corrected", "percentile"))
        tail, draws = check_share("alpha", alpha) / 2, self._converged_draws()
        plain = np.quantile(draws, [tail, 1 - tail], axis=0).T
        if method == "percentile" or np.isnan(draws).any():
            return plain
        columns = zip(draws.T, *self.original[:4], strict=True)
        bounds = np.array([_corrected_interval(alpha, *column) for column in columns])
        if self.original.is_weak:
            bounds = np.sort(np.hstack([bounds, plain]))[:, [0, -1]]
        return clipped(bias.extend(bounds, self.original.hidden_bias), self.original.bounds)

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
    """How to weight the rows in each draw, and to refit them.

    Where a cluster alone determines a parameter, no draw can do without it. If `keeps_all`, the
    counts are therefore exponential variables, whose mean and variance are those of whole counts.
    """

    refit: Callable[[Floats], SampleFits]
    n_rows: int
    weights: Floats | None
    weight_type: str | None
    clusters: Integers | None
    keeps_all: bool
    releases_gil: bool

    def run(
        self,
        names: Sequence[str],
        original: Original,
        n_draws: int,
        seed: object,
        n_jobs: int | None,
        progress: bool | None,
    ) -> Bootstrap:
        n_draws = check_count("draws", n_draws, 2, MAX_DRAWS)
        if not isinstance(seed, Integral):
            seed = as_generator(seed).integers(2**32)
        seed = check_count("seed", seed, 0)
        if self._draws_observations and (np.asarray(self.weights) % 1).any():
            raise InputError(
                "A bootstrap of rows reads frequency weights as counts, and some are not whole "
                f"numbers. Use {option('weight_type', 'sampling')}."
            )
        size = int(np.clip(_BATCH_ROWS // self.n_rows, 1, _BATCH_DRAWS))
        draws = np.empty((n_draws, len(names)))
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
        result = Bootstrap(names, original, draws, np.array(STATUSES)[codes], n_clusters, seed)
        if result.failures:
            warnings.warn(result.message, DivergedDrawsWarning, stacklevel=3)
        return result

    def counts(self, seed: int, first: int, size: int) -> Floats:
        """How often each row appears in the batch of `size` draws that begins at `first`."""
        generator = np.random.default_rng([first, seed])
        weights = self.weights
        if weights is not None and self._draws_observations:
            if self.keeps_all:
                return generator.standard_gamma(weights, (size, self.n_rows))
            nobs = weights.sum()
            return generator.multinomial(int(nobs), weights / nobs, size).astype(float)
        units = self.clusters
        if units is None and weights is not None:  # A row without weight is not in the sample.
            units = np.maximum(np.cumsum(weights > 0) - 1, 0)
        shape = size, self.n_rows if units is None else units.max() + 1
        counts = (
            generator.standard_exponential(shape) if self.keeps_all else _tally(generator, *shape)
        )
        counts = counts if units is None else counts.take(units, axis=1)
        return counts if weights is None else counts * weights

    @property
    def _draws_observations(self) -> bool:
        """Whether each row stands for several observations, which are drawn one by one."""
        return self.clusters is None and self.weight_type == "frequency"

    def _fit_batch(self, task: tuple[int, int, int]) -> tuple[int, Floats, np.ndarray]:
        fits = self.refit(self.counts(*task))
        return task[1], fits.params, fits.status


def _corrected_interval(
    alpha: float, draws: Floats, estimate: float, se: float, df: float, transform: Transform
) -> Floats:
    """Efron's bias-corrected percentiles, stretched about the draws' corrected median."""
    normal = -ndtri(alpha / 2)
    below = ((draws < estimate).sum() + (draws <= estimate).sum() + 1) / (2 * len(draws) + 2)
    levels = ndtr(2 * ndtri(below) + np.array([-normal, 0, normal]))
    points = np.append(np.quantile(draws, levels), estimate + np.array([0, 1e-6 * se]))
    # Stretching a constrained parameter's index keeps it inside its limits.
    transform = IDENTITY if transform.relative else transform
    lower, centre, upper, index, nudged = transform.to_index(points)
    spread = (upper - lower) / (2 * normal)
    sides = np.array([centre - lower, upper - centre]) / (normal * spread) if spread else np.ones(2)
    sides = 1 + (sides - 1) * df / (df + _SKEW_DEGREES)
    reach = critical_value(alpha, df) * np.fmax(spread, 1e6 * (nudged - index))
    return transform.to_param(centre + reach * sides * [-1, 1])


def _tally(generator: np.random.Generator, size: int, n_units: int) -> Floats:
    """For each of `size` draws, how often each unit comes up in `n_units` picks."""
    picks = generator.integers(n_units, size=(size, n_units))
    picks += n_units * np.arange(size)[:, None]
    return np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape).astype(float)
