"""Members fitted one sample at a time in Python: least squares, and the user's own models."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from nonnest._typing import Floats
from nonnest.comparison.candidates import candidate
from nonnest.comparison.sample import View
from nonnest.families.structure import Structure
from nonnest.models.least_squares import LeastSquares
from nonnest.study.members import CAUSES, Classes, Fits, Framer, Member
from nonnest.study.populations import Samples
from nonnest.study.terms import Terms, take_rows


class Scripted(Member):
    """A fit without `n_params` parameters has lost a column, and counts as not identified."""

    def fit_one(self, samples: Samples, sample: int, frame: Framer) -> Any:
        raise NotImplementedError

    def structure(self, pilot: Samples, frame: Framer) -> Structure | None:
        return candidate(self.fit_one(pilot, 0, frame)).structure

    def fit(self, samples: Samples, start: Floats | None, search: bool, frame: Framer) -> Fits:
        (count, n), width = samples.shape, self.n_params
        shapes = [(n,), (width, n), (width, width)] if self.derivatives else [(n,)]
        arrays = [np.full((count, *shape), np.nan) for shape in shapes]
        params, bse = np.full((2, count, len(self.param_names)), np.nan)
        status, fits = np.zeros(count, np.int8), {}
        for i in range(count):
            try:
                fit = self.fit_one(samples, i, frame)
                cause, view = self._examine(fit, n)
            except MemoryError:
                raise
            except Exception:  # A fault in the code itself has already shown on the pilot.
                cause = "error"
            status[i] = CAUSES.index(cause)
            if cause == "converged":
                fits[i] = fit
                for array, values in zip(arrays, view, strict=False):
                    array[i] = values[0]
                if self.param_names:
                    params[i], bse[i] = fit.params, fit.bse
        effort = np.zeros(count, np.intp)
        views: dict[Classes | None, View] = {None: View(*arrays)}
        return Fits(width, status, effort, effort, params, bse, views, fits.__getitem__)

    def _examine(self, fit: Any, n: int) -> tuple[str, Any]:
        seen = candidate(fit)
        if seen.status != "converged":
            return seen.status if seen.status in CAUSES else "not_converged", None
        if self.is_regular and seen.off_peak:
            return "not_converged", None
        side = seen.side(self.derivatives)
        if side.n_params != self.n_params or side.compared.llobs.shape != (1, n):
            return "not_identified", None
        is_finite = np.isfinite(side.compared.llobs).all()
        return "converged" if is_finite else "not_converged", side.compared


@dataclass(eq=False, kw_only=True)
class UserModel(Scripted):
    """`function(frame)` returns a fit of any kind that the tests accept."""

    function: Callable[[Any], Any]

    def fit_one(self, samples: Samples, sample: int, frame: Framer) -> Any:
        return self.function(frame(samples, sample))


@dataclass(eq=False, kw_only=True)
class Squares(Scripted):
    """A line or a curve. Its true errors are `spread` times `sigma`, one for all or one a row."""

    shell: LeastSquares
    terms: Terms
    sigma: Floats
    spread: float

    def fit_one(self, samples: Samples, sample: int, frame: Framer) -> Any:
        return self._with_rows(samples, sample, samples.y[sample]).fit()

    def simulate(self, samples: Samples, params: Any, error_sd: float) -> np.ndarray:
        y = self.spread * error_sd * ndtri(np.maximum(samples.uniforms, 2.0**-54))
        for sample, row in enumerate(y):
            model = self._with_rows(samples, sample, row)
            row[:] = model.mean(params) + model.sigma * row
        return y

    def _with_rows(self, samples: Samples, sample: int, y: Floats) -> LeastSquares:
        model, rows = copy.copy(self.shell), samples.rows_of(sample)
        sigma = self.sigma[rows] if self.sigma.ndim else self.sigma
        LeastSquares.__init__(model, y, None, sigma, self.shell.errors_known, None)
        model.x, model.source = take_rows(self.terms(samples)[0], rows), None
        return model
