"""What every likelihood model shares. A subclass supplies a family, its outcomes and equations."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from nonnest._core import Family, Likelihood
from nonnest._core.evaluation import check_params, evaluate_at
from nonnest._parallel import count_workers
from nonnest._typing import Booleans, Floats, Integers
from nonnest.data import arrays
from nonnest.errors import InputError, as_generator, check_choice
from nonnest.estimation import diagnosis
from nonnest.estimation.maximise import METHODS, maximise
from nonnest.estimation.specification import Equation, Specification
from nonnest.families.outcomes import Outcomes
from nonnest.inference import covariance
from nonnest.inference.fit import Fit

if TYPE_CHECKING:
    from nonnest.data.formula_rows import FormulaRows


class Model:
    """A likelihood with its data.

    The methods that take `params` take them in the user's units. Except for `score_obs` and
    `simulate` they also take a batch (m, n_params), release the GIL, and may be called from several
    threads at once. Their `weights` (n_rows,) replace the model's own, `offsets`
    (n_equations, n_rows) are added to the linear indices, and `out` receives the array returned.
    """

    title = "Model"
    source: FormulaRows | None = None

    def __init__(
        self,
        family: Family,
        outcomes: Outcomes,
        y: ArrayLike,
        equations: Sequence[Equation],
        weights: ArrayLike | None = None,
    ) -> None:
        self.outcomes = outcomes
        self.row_index = arrays.check_row_order(y, weights, *[equation.x for equation in equations])
        self.y = arrays.as_codes(y, len(outcomes.sets))
        self.n_rows = len(self.y)
        self.weights = arrays.as_weights(weights, self.n_rows)
        blocks, matrices, self.n_params = [], [], 0
        for name, x, _, _ in equations:
            given = np.empty((self.n_rows, 0)) if x is None else x
            values, columns = arrays.as_shaped(name or "x", given, self.n_rows)
            first, self.n_params = self.n_params, self.n_params + len(columns)
            blocks.append(arrays.Block(name, columns, slice(first, self.n_params)))
            matrices.append(values)
        if self.n_params == 0:
            raise InputError("The model has nothing to estimate: give at least one regressor.")
        if self.n_params > arrays.MAX_PARAMS:
            raise InputError(
                f"The model has {self.n_params:,} parameters; the limit is {arrays.MAX_PARAMS:,}."
            )
        self.equations = tuple(blocks)
        constants = tuple([float(equation.constant) for equation in equations])
        stages = tuple([equation.stage for equation in equations])
        self.likelihood = Likelihood.from_rows(
            family, matrices, constants, outcomes.masks.take(self.y), self.weights
        )
        if self.likelihood.collinear:  # Whitening marks bad values too, which saves a pass.
            for block, matrix in zip(blocks, matrices, strict=True):
                arrays.check_finite(block.name or "x", arrays.Named(matrix, block.columns))
        self.specification = Specification(family, self.likelihood.widths, constants, stages)

    @classmethod
    def _from_parts(
        cls: Any, formula: str, data: Any, parts: Sequence[str], weights: Any, order: Any
    ) -> Any:
        """`from_formula` for a class that takes y and then one matrix for each of `parts`."""
        from nonnest.data.formula import split
        from nonnest.data.formula_rows import read

        if len(split(formula)[1]) != len(parts):
            raise InputError(
                f"{cls.__name__} needs a formula like 'y ~ {' | '.join(parts)}', not {formula!r}."
            )
        source = read(formula, data, cls.outcomes, weights=weights, order=order)
        model = cls(source.y, *source.parts, weights=source.weights)
        model.source, source.parts = source, []
        return model

    def __repr__(self) -> str:
        return f"<{self.title}: {self.n_rows:,} rows, {self.n_params} parameters>"

    @property
    def nobs(self) -> float:
        """The number of observations: the rows, or the sum of their frequency weights."""
        total = self.likelihood.total_weight
        return int(total) if total.is_integer() else total

    @cached_property
    def param_names(self) -> list[str]:
        return [
            f"{block.name}:{column}" if block.name else column
            for block in self.equations
            for column in block.columns
        ]

    @property
    def handle(self) -> int:
        """The address that the C interface takes. It is valid while this model lives."""
        return self.likelihood.address

    @cached_property
    def intercepts(self) -> Booleans:
        """Which parameters multiply a constant column."""
        return self._constant_columns(self.matrices())

    def matrices(self) -> list[Floats]:
        """Each equation's regressors, rebuilt from the whitened copy and so exact to rounding."""
        columns, factor = self.likelihood.columns(), self.likelihood.triangular_factor()
        matrices = []
        for _, _, span in self.equations:
            whitened, root = columns[span], factor[span, span].T
            rebuilt = root @ whitened
            # A dummy's zeros must be exact, or a sample without its ones would fit the rounding.
            rounding = 1e-14 * np.abs(root) @ np.abs(whitened, out=whitened)
            rebuilt[np.abs(rebuilt) < rounding] = 0
            matrices.append(rebuilt.T)
        return matrices

    def matrices_for(self, new: Any) -> list[Floats]:
        """Each equation's regressors for new rows: a frame, or the constructor's matrices."""
        n_free = len(self.equations) - self.specification.has_rho
        free = [block for block in self.equations[:n_free] if block.columns]
        if self.source is not None:
            parts = [part for part in self.source.parts_for(new) if part is not None]
        else:
            parts = arrays.list_matrices(new, is_single=len(free) == 1)
        if len(parts) != len(free):
            names = ", ".join(block.name or "x" for block in free)
            raise InputError(f"New data must be a list of {len(free)} matrices, for {names}.")
        given = {
            block.name: arrays.new_rows(block, part)
            for block, part in zip(free, parts, strict=True)
        }
        lengths = {len(matrix) for matrix in given.values()} or {len(new)}
        if len(lengths) > 1:
            raise InputError(f"The new matrices differ in length: {sorted(lengths)} rows.")
        n_rows = lengths.pop()
        return [
            given[block.name] if block in free else np.ones((n_rows, len(block.columns)))
            for block in self.equations
        ]

    def loglike(self, params: ArrayLike, *, weights: Any = None, offsets: Any = None) -> Any:
        """The log-likelihood."""
        return evaluate_at(self.likelihood, params, weights, offsets, None, None, None)[0]

    def loglikeobs(self, params: ArrayLike, *, offsets: Any = None, out: Any = None) -> Floats:
        """The log-likelihood of each row, unweighted."""
        out = True if out is None else out
        return evaluate_at(self.likelihood, params, None, offsets, None, None, out)[3]

    def loglike_and_score(
        self, params: ArrayLike, *, weights: Any = None, offsets: Any = None, out: Any = None
    ) -> tuple[Any, Floats]:
        """The log-likelihood and its gradient, in one pass."""
        out = True if out is None else out
        return evaluate_at(self.likelihood, params, weights, offsets, out, None, None)[:2]

    def score(
        self, params: ArrayLike, *, weights: Any = None, offsets: Any = None, out: Any = None
    ) -> Floats:
        """The gradient of the log-likelihood."""
        return self.loglike_and_score(params, weights=weights, offsets=offsets, out=out)[1]

    def hessian(
        self, params: ArrayLike, *, weights: Any = None, offsets: Any = None, out: Any = None
    ) -> Floats:
        """The exact second derivatives of the log-likelihood."""
        out = True if out is None else out
        return evaluate_at(self.likelihood, params, weights, offsets, None, out, None)[2]

    def score_obs(self, params: ArrayLike) -> Floats:
        """The gradient of each row's unweighted log-likelihood, (n_rows, n_params)."""
        checked = check_params(self.likelihood, params)
        factor = self.likelihood.triangular_factor()
        if self.specification.has_rho:
            factor[-1, -1] = 1 / ((1 - checked[-1]) * (1 + checked[-1]))
        return self.likelihood.rows(self.likelihood.to_theta(checked), 1)[1].T @ factor

    def simulate(self, params: ArrayLike, seed: Any = None) -> Integers:
        """New outcome codes for the model's rows. `seed` may be a NumPy Generator."""
        theta = self.likelihood.to_theta(check_params(self.likelihood, params))
        uniforms = as_generator(seed).random(self.n_rows)
        leaves = self.likelihood.family.draw(self.likelihood.indices(theta), uniforms)
        return self.outcomes.codes_of(leaves)

    def check_identified(self) -> None:
        """Raise InputError if the regressors cannot identify the parameters."""
        if self.n_rows == 0:
            raise InputError("There are no rows to fit.")
        if self.likelihood.collinear:
            diagnosis.check_rank(self.likelihood, self.param_names)

    def fit(
        self,
        method: str = "lbfgs",
        *,
        start: Any = None,
        cov_type: str | None = None,
        cluster: Any = None,
        penalty: str | None = None,
        n_jobs: int = 1,
    ) -> Fit:
        """Maximise the likelihood, or find out why it has no maximum.

        method: "lbfgs" runs L-BFGS-B and finishes with Newton's method; "newton" is that alone.
        start: climb from here. Only if that fails are the usual starts tried.
        cov_type: "observed" (the default), "opg", "robust", or "cluster", which `cluster` implies.
        cluster: a label for each row, or the name of a column of the formula's data.
        penalty: "firth", "cauchy" or "logf", the remedies for separation.
        n_jobs: threads for large data. The result is the same for any number.
        """
        check_choice("method", method, METHODS)
        covariance.check_options(cov_type, cluster)
        self.check_identified()
        self._check_outcomes_occur()
        likelihood, term = self.likelihood, None
        if start is not None:
            start = likelihood.to_theta(check_params(likelihood, start, "start"))
        if penalty is not None:
            from nonnest.estimation.penalties import make_penalty

            term = make_penalty(penalty, self.specification, self.outcomes.sets, self.intercepts)
        n_threads = 1 if n_jobs == 1 else count_workers(n_jobs)
        maximum = maximise(self.specification, likelihood, method, start, term, n_threads)
        if maximum.status != "converged":
            matrices = self.matrices()
            intercepts = self._constant_columns(matrices)
            maximum = diagnosis.explain(
                maximum, likelihood, matrices, self.param_names, intercepts, term is not None
            )
        return Fit(self, maximum, cov_type=cov_type, cluster=cluster, penalty=term, method=method)

    def _constant_columns(self, matrices: Sequence[Floats]) -> Booleans:
        used = self.likelihood.weights > 0
        columns = (column[used] for matrix in matrices for column in matrix.T)
        return np.array([np.ptp(column) <= 1e-12 * abs(column[0]) for column in columns], bool)

    def _check_outcomes_occur(self) -> None:
        outcomes, seen = self.outcomes, self.likelihood.seen_leaves
        absent = [
            f"{name!r} (code {code})"
            for code, name in enumerate(outcomes.names)
            if outcomes.sets[code] & ~seen
        ]
        if absent:
            raise InputError(
                f"The outcome {' and '.join(absent)} never occurs, so nothing can be learnt about "
                "it. Check the coding of y, or use a model with fewer outcomes."
            )
