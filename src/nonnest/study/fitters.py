"""Fitting a batch of samples: with one of nonnest's models, or with the user's function."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from nonnest._typing import Floats
from nonnest.comparison.candidates import Candidate
from nonnest.comparison.coarsening import Classes
from nonnest.comparison.own_fits import model_candidate
from nonnest.comparison.reading import candidate
from nonnest.comparison.sample import FitBatch, LogLikelihoods
from nonnest.errors import InputError
from nonnest.estimation.samples import SampleFits
from nonnest.estimation.specification import STATUSES, Penalty
from nonnest.models.base import Model
from nonnest.study.clusters import Order, following_uniforms
from nonnest.study.populations import Samples
from nonnest.study.row_data import RowData, take_rows

if TYPE_CHECKING:
    import pandas as pd

# Why a fit can fail. The last is an exception in the user's function.
CAUSES = (*STATUSES, "error")


@dataclass(frozen=True)
class Fits:
    """One fitter's results for a batch. `single(i)` is one fit, as a user would hold it.

    `batches` are keyed by the classes to which the outcomes are collapsed, or by None.
    """

    results: SampleFits
    batches: Mapping[Classes | None, FitBatch]
    single: Callable[[int], object]


@dataclass(eq=False, kw_only=True)
class Fitter(ABC):
    """A model of the study. Its matchups say which `views` and whether `derivatives` they need."""

    name: str
    title: str
    n_params: int = field(init=False)
    param_names: Sequence[str] = ()
    codes: Classes | None = None
    views: list[Classes | None] = field(default_factory=list)
    derivatives: bool = False
    is_compiled: bool = False

    @abstractmethod
    def fit(self, samples: Samples, start: Floats | None, search: bool) -> Fits: ...

    @abstractmethod
    def on_pilot(self, pilot: Samples) -> Candidate:
        """What `compare` would know of it, from which the tests follow. It sets `n_params`."""

    def find_start(self, pilot: Samples) -> Floats | None:
        """Where the fits to samples like `pilot` should start. None leaves it to each fit."""
        return None

    def _batches(
        self, results: SampleFits, at: Callable[[Floats], LogLikelihoods] | None = None
    ) -> dict[Classes | None, FitBatch]:
        rows = {
            view: LogLikelihoods(*arrays)
            for view, arrays in zip(self.views, results.views, strict=True)
        }
        return {
            view: FitBatch(
                self.n_params,
                rows[view],
                rows.get(None) if view else None,
                results.chi2,
                results.params,
                at,
            )
            for view in rows
        }


@dataclass(eq=False, kw_only=True)
class ModelFitter(Fitter):
    """One of nonnest's models, held without rows. `codes` turn the truth's outcomes into its own.

    `estimates` are those of the fit that the user gave, and `spread` the size of its errors.
    Measurements come in the form of the model `drawn_as`, if that is known.
    """

    model: Model
    row_data: RowData
    penalty: Penalty | None
    estimates: Floats | None
    spread: float
    drawn_as: Model | None = None

    @property
    def penalty_name(self) -> str | None:
        return None if self.penalty is None else str(self.penalty)

    def fit(self, samples: Samples, start: Floats | None, search: bool) -> Fits:
        results = self.model.fit_samples(
            self.row_data(samples),
            self._outcomes(samples),
            start=start,
            rows=samples.rows,
            weights=samples.weights,
            penalty=self.penalty,
            search=search,
            views=self.views,
            derivatives=self.derivatives,
        )

        def single(i: int) -> object:
            clusters = None if samples.clusters is None else samples.clusters[i]
            model = self._model_of(samples, i)
            estimates = None if results.status[i] else results.params[i]
            return model.fit_from(estimates, self.penalty_name, clusters)

        def at(params: Floats) -> LogLikelihoods:
            data = self.row_data(samples), self._outcomes(samples)
            found = self.model.evaluate_samples(*data, params, samples.rows, samples.weights)
            return LogLikelihoods(*found)

        return Fits(results, self._batches(results, at), single)

    def on_pilot(self, pilot: Samples) -> Candidate:
        model = self._model_of(pilot, 0)
        model.check_possible()
        seen = model_candidate(model, self.penalty_name)
        seen.clusters = None if pilot.clusters is None else pilot.clusters[0]
        self.n_params = seen.n_params or 0
        return seen

    def find_start(self, pilot: Samples) -> Floats | None:
        try:
            fit = self._model_of(pilot, 0).fit_from(self.estimates)
        except InputError:  # A rare category is missing from the pilot.
            return None
        return fit.params if fit.converged else None

    def simulate(
        self, samples: Samples, params: Floats, error_sd: float, order: Order
    ) -> np.ndarray:
        row_data, size = self.row_data(samples), self.spread * error_sd
        model = self.model if samples.clusters is None else following_uniforms(self.model, order)
        return model.draw(row_data, params, samples.uniforms, samples.rows, size)

    def _outcomes(self, samples: Samples) -> np.ndarray:
        if self.drawn_as:
            return self.model.recode(self.drawn_as, samples.y)
        if self.codes is None or self.codes == tuple(range(len(self.codes))):
            return samples.y
        return samples.shared(self.codes, np.take, self.codes, samples.y)

    def _model_of(self, samples: Samples, sample: int) -> Model:
        rows = take_rows(self.row_data(samples), samples.rows_of(sample))
        weights = None if samples.weights is None else samples.weights[sample]
        return self.model.on_rows(rows, self._outcomes(samples)[sample], weights)


@dataclass(eq=False, kw_only=True)
class FunctionFitter(Fitter):
    """`function(frame)` returns any fit that the tests accept."""

    function: Callable[[pd.DataFrame], object]
    frame: Callable[[Samples, int], pd.DataFrame]
    is_off_peak: bool = False

    def on_pilot(self, pilot: Samples) -> Candidate:
        """Here an exception is a fault in the function, and is not caught."""
        seen = candidate(self.function(self.frame(pilot, 0)))
        if seen.n_params is None or len(seen.llobs) != pilot.shape[1]:
            raise InputError(
                f"The function {self.name!r} must return a fit with `n_params`, and with `llobs` "
                "for every row of its data."
            )
        self.n_params, self.is_off_peak = seen.n_params, bool(seen.off_peak)
        return replace(seen, failure=None)

    def fit(self, samples: Samples, start: Floats | None, search: bool) -> Fits:
        (count, n), width = samples.shape, self.n_params
        shapes = [(n,), (width, n), (width, width)] if self.derivatives else [(n,)]
        arrays = [np.full((count, *shape), np.nan) for shape in shapes]
        status, chi2, fits = np.zeros(count, np.int8), np.full(count, np.nan), {}
        for i in range(count):
            try:
                fits[i] = self.function(self.frame(samples, i))
                seen = candidate(fits[i])
                status[i] = CAUSES.index(self._cause(seen, n))
                if not status[i]:
                    batch = seen.batch(self.derivatives)
                    for array, values in zip(arrays, batch.compared, strict=False):
                        array[i] = values
                    chi2[i] = np.nan if batch.chi2 is None else batch.chi2[0]
            except MemoryError:
                raise
            except Exception:  # A fault in the code itself has already shown on the pilot.
                status[i] = CAUSES.index("error")
        unknown, effort = np.empty((count, 0)), np.zeros(count, np.intp)
        views: list = [arrays] * len(self.views)
        results = SampleFits(unknown, unknown, status, effort, effort, views, chi2)

        def single(i: int) -> object:
            if CAUSES[status[i]] in ("error", "not_identified"):
                raise InputError(f"The function {self.name!r} gave no fit like its first.")
            return fits[i]

        return Fits(results, self._batches(results), single)

    def _cause(self, seen: Candidate, n: int) -> str:
        if seen.status != "converged":
            return seen.status if seen.status in CAUSES else "not_converged"
        if (seen.off_peak and not self.is_off_peak) or not np.isfinite(seen.llobs).all():
            return "not_converged"
        # With fewer parameters or rows than on the pilot, the sample has lost a column or a row.
        is_whole = (seen.n_params, len(seen.llobs)) == (self.n_params, n)
        return "converged" if is_whole else "not_identified"
