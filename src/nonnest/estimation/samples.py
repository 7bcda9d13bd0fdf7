"""Fitting one model to many samples in a single compiled call."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nonnest._core import Likelihood
from nonnest._core.samples import Batch
from nonnest._typing import Floats, Integers, LeafSets
from nonnest.estimation.specification import Penalty, Specification


@dataclass(frozen=True)
class SampleFits:
    """One row a sample. A sample whose `status` (an index into STATUSES) is not 0 gets NaN."""

    params: Floats
    bse: Floats
    status: NDArray[np.int8]
    evaluations: Integers
    iterations: Integers
    # For each view: llobs (B, n), scores (B, P, n) and Hessians (B, P, P), in the sample's theta.
    views: list[tuple[Floats, Floats | None, Floats | None]]
    chi2: Floats | None = None  # Of least squares.


def fit_samples(
    specification: Specification,
    matrices: Sequence[Floats],
    leaves: LeafSets,
    *,
    start: Floats,
    rows: Integers | None = None,
    weights: Floats | None = None,
    penalty: Penalty | None = None,
    search: bool = False,
    views: Sequence[LeafSets] = (),
    derivatives: bool = False,
) -> SampleFits:
    """Fit B samples of n rows, whose outcomes are `leaves` (B, n), by Newton's method from `start`.

    `matrices`, one an equation, hold the rows that `rows` (B, n) picks; by default the samples
    follow each other in them. Rows with zero `weights` (B, n) cost nothing. `search` adds the
    further starts of a single fit. Each of `views` holds outcomes (B, n) at which to evaluate the
    fitted samples row by row, with scores and Hessians if `derivatives`.
    """
    likelihood = Likelihood(
        specification.family,
        specification.widths,
        specification.constants,
        leaves.shape[1],
        weights is not None,
    )
    batch = Batch(
        specification.search(likelihood, penalty, rough=True), matrices, leaves, rows, weights
    )
    (params, bse), (status, evaluations, iterations), outputs = batch.run(
        np.ascontiguousarray(start, float),
        search,
        [np.ascontiguousarray(view) for view in views],
        derivatives,
    )
    failed = np.flatnonzero(status)
    for output in outputs:
        for values in output:
            if values is not None:
                values[failed] = np.nan
    return SampleFits(params, bse, status.astype(np.int8), evaluations, iterations, outputs)
