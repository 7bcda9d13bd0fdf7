"""The models of a study, behind one interface: simulate, fit a batch, and evaluate it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from nonnest._typing import Floats, Integers, LeafSets
from nonnest.comparison.sample import Side, View
from nonnest.errors import InputError
from nonnest.estimation.samples import fit_samples
from nonnest.estimation.specification import STATUSES, Penalty
from nonnest.families.structure import Structure
from nonnest.models.likelihood_model import LikelihoodModel as Model
from nonnest.study.populations import Samples
from nonnest.study.streams import BLOCK_ROWS
from nonnest.study.terms import Terms

# Why a fit can fail. The last is an exception in a model written in Python.
CAUSES = (*STATUSES, "error")
# A label for each of the truth's outcomes; those with the same label are not told apart.
Classes: TypeAlias = tuple[int, ...]
Framer: TypeAlias = Callable[[Samples, int], Any]


@dataclass(frozen=True)
class Fits:
    """One member's fits to a batch. `views` are keyed by classes, or by None for its own outcomes.

    `single(i)` gives the fit to one sample as a user would hold it.
    """

    n_params: int
    status: np.ndarray
    evaluations: Integers
    iterations: Integers
    params: Floats
    bse: Floats
    views: Mapping[Classes | None, View]
    single: Callable[[int], Any]

    def side(self, classes: Classes | None) -> Side:
        maximised = None if classes is None else self.views.get(None)
        return Side(self.n_params, self.views[classes], maximised)


@dataclass(eq=False, kw_only=True)
class Member:
    """`codes` turn the truth's outcomes into its own. The pairs ask for `views` and `derivatives`.

    Its fits are regular if they maximise their likelihood and can give its derivatives.
    """

    name: str
    title: str
    n_params: int
    param_names: Sequence[str] = ()
    codes: Classes | None = None
    views: list[Classes | None] = field(default_factory=list)
    derivatives: bool = False
    is_regular: bool = True

    @property
    def is_compiled(self) -> bool:
        return False

    def fit(self, samples: Samples, start: Floats | None, search: bool, frame: Framer) -> Fits:
        raise NotImplementedError

    def structure(self, pilot: Samples, frame: Framer) -> Structure | None:
        """What tells whether it is nested in another model, if that can be seen."""
        raise NotImplementedError

    def find_start(self, pilot: Samples) -> Floats | None:
        """Where the fits to samples like `pilot` should start. None leaves it to each fit."""
        return None

    def true_params(self, stated: Floats, error_sd: float) -> Floats:
        """What the estimates should recover when the errors are `error_sd` times as large."""
        return stated

    def simulate(self, samples: Samples, params: Any, error_sd: float) -> np.ndarray:
        raise NotImplementedError


@dataclass(eq=False, kw_only=True)
class Compiled(Member):
    """A likelihood model, fitted in the compiled batch loop. `shell` is the model without rows."""

    shell: Model
    terms: Terms
    penalty: Penalty | None = None

    @property
    def is_compiled(self) -> bool:
        return self.penalty is None

    @property
    def penalty_name(self) -> str | None:
        return None if self.penalty is None else str(self.penalty)

    def fit(self, samples: Samples, start: Floats | None, search: bool, frame: Framer) -> Fits:
        fits = fit_samples(
            self.shell.specification,
            self.terms(samples),
            self._leaves(samples, None),
            start=np.zeros(self.n_params) if start is None else start,
            rows=samples.rows,
            penalty=self.penalty,
            search=search or start is None,
            views=[self._leaves(samples, classes) for classes in self.views],
            derivatives=self.derivatives,
        )

        def single(i: int) -> Any:
            model = self.model_for(samples, i)
            return model.fit("newton", start=fits.params[i], penalty=self.penalty_name)

        views = {key: View(*view) for key, view in zip(self.views, fits.views, strict=True)}
        effort = fits.evaluations, fits.iterations
        return Fits(self.n_params, fits.status, *effort, fits.params, fits.bse, views, single)

    def model_for(self, samples: Samples, sample: int) -> Model:
        rows = samples.rows_of(sample)
        y = np.take(self.codes or (), samples.y[sample])
        return with_rows(self.shell, [matrix[rows] for matrix in self.terms(samples)], y)

    def structure(self, pilot: Samples, frame: Framer) -> Structure | None:
        return self.model_for(pilot, 0).structure()

    def find_start(self, pilot: Samples) -> Floats | None:
        try:
            fit = self.model_for(pilot, 0).fit("newton")
        except InputError:  # A rare category or outcome is missing from the pilot.
            return None
        return fit.params if fit.converged else None

    def true_params(self, stated: Floats, error_sd: float) -> Floats:
        specification = self.shell.specification
        is_payoff = np.repeat(specification.stages, specification.widths) >= 0
        return stated / np.where(is_payoff, error_sd, 1.0)

    def simulate(self, samples: Samples, params: Any, error_sd: float) -> np.ndarray:
        specification, matrices = self.shell.specification, self.terms(samples)
        if samples.rows is None:
            indices = specification.indices(matrices, params)
        elif len(matrices[0]) <= BLOCK_ROWS:
            indices = specification.indices(matrices, params).take(samples.rows.ravel(), axis=1)
        else:
            indices = specification.indices([x[samples.rows.ravel()] for x in matrices], params)
        leaves = specification.family.draw(indices, samples.uniforms.ravel())
        outcomes = self.shell.outcomes
        is_leaf = outcomes.sets == tuple(1 << leaf for leaf in range(len(outcomes.sets)))
        return (leaves if is_leaf else outcomes.codes_of(leaves)).reshape(samples.shape)

    def _leaves(self, samples: Samples, classes: Classes | None) -> LeafSets:
        """Each row's set of leaves, when only its class is known."""
        sets = self.shell.outcomes.masks.take(self.codes or ())
        if classes is not None:
            sets = np.array([np.bitwise_or.reduce(sets[np.equal(classes, c)]) for c in classes])
        return samples.shared(sets.tobytes(), sets.take, samples.y)


def with_rows(model: Model, matrices: Sequence[Floats], y: Integers) -> Model:
    """The same model on other rows, without its weights or its formula."""
    return model.on_rows(matrices, y)
