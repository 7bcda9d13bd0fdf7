"""A model's rows and equations: the part of a model that its fit relies on."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence, Sized
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from nonnest._typing import Booleans, Floats, Integers
from nonnest.data import arrays
from nonnest.data.needs import Needs, SetAside
from nonnest.errors import InputError
from nonnest.families.transforms import IDENTITY, Transform

if TYPE_CHECKING:
    import pandas as pd

    from nonnest._typing import LeafSets
    from nonnest.data.formula_rows import FormulaRows
    from nonnest.estimation.samples import SampleFits
    from nonnest.estimation.specification import Penalty
    from nonnest.families.outcomes import Outcomes
    from nonnest.report.tree import Drawing

# A function of the K indices in n rows, then its derivatives (K, n) and (K, K, n) if asked for.
IndexDerivatives = tuple[Floats, Floats, Floats]


class Quantity(NamedTuple):
    """Something that a model predicts: a function of the indices, but for those it `ignores`."""

    name: str
    at: Callable[[Floats, int], IndexDerivatives]
    ignores: tuple[int, ...] = ()
    is_probability: bool = False


class Estimable(ABC):
    """Rows whose outcome depends on a few indices, one for each of `equations`.

    `y` holds codes of `outcomes`, or measurements if that is None. `source` is what a formula
    made of a data frame.
    """

    title: str
    y: np.ndarray
    weights: Floats | None
    weight_type: str | None = None
    # The sum of the weights as they were given, before sampling weights were scaled.
    weight_total: float | None = None
    equations: tuple[arrays.Block, ...]
    outcomes: Outcomes | None = None
    source: FormulaRows | None = None
    row_index: pd.Index | None = None
    # The outcomes that need an equation, where not all do, and its values in the other rows.
    needs: Needs = MappingProxyType({})
    set_aside: Mapping[int, SetAside] = MappingProxyType({})
    # The lowest values that the user allows the parameters, and below them the highest.
    bounds: Floats | None = None
    # What a summary calls the parameters that belong to no equation, such as rho.
    constants_label = "errors"
    # The law on whose scale the intervals of probabilities are symmetric.
    link = "probit"
    # Whether many samples are fitted without running Python for each, so that threads can help.
    fits_in_batches = True

    def __repr__(self) -> str:
        return f"<{self.title}: {self.n_rows:,} rows, {len(self.param_names)} parameters>"

    def _take_weights(self, weights: ArrayLike | None, weight_type: str | None) -> None:
        given = arrays.as_weights(weights, self.n_rows)
        self.weight_total = None if given is None else float(given.sum())
        self.weights, self.weight_type = arrays.as_typed_weights(given, weight_type, self.n_rows)

    @property
    def n_rows(self) -> int:
        return len(self.y)

    @cached_property
    def nobs(self) -> float:
        """The number of observations: the rows that have weight, or the sum of frequencies."""
        if self.weights is not None and self.weight_type == "sampling":
            return int(np.count_nonzero(self.weights))
        total = float(self.n_rows if self.weights is None else self.weights.sum())
        return int(total) if total.is_integer() else total

    @cached_property
    def param_names(self) -> list[str]:
        return [
            f"{block.name}:{column}" if block.name else column
            for block in self.equations
            for column in block.columns
        ]

    @property
    def equation_labels(self) -> list[str]:
        """How summaries and tables name each equation. `param_names` do not follow these."""
        return [block.name for block in self.equations]

    @property
    def transforms(self) -> list[Transform]:
        """How each parameter follows from the coefficient of its index."""
        return [IDENTITY] * len(self.param_names)

    @cached_property
    def intercepts(self) -> Booleans:
        """Which parameters multiply a constant column."""
        return self.constant_columns(self.held_matrices())

    @cached_property
    def regressor_equations(self) -> list[arrays.Block]:
        """The equations whose columns come from the data."""
        transforms = self.transforms
        return [b for b in self.equations if b.columns and transforms[b.span.start] == IDENTITY]

    @property
    def given_blocks(self) -> list[arrays.Block]:
        """The columns that the user gives, by equation. The model supplies any others."""
        return self.regressor_equations

    def complete(self, given: Sequence[Floats], n_rows: int) -> list[Floats]:
        """Every equation's matrix, from one for each of `given_blocks`."""
        blocks = self.given_blocks
        return [
            given[blocks.index(block)]
            if block in blocks
            else arrays.column_of_ones(n_rows)[:, : len(block.columns)]
            for block in self.equations
        ]

    @property
    def quantities(self) -> Mapping[str, Quantity]:
        """What it predicts, by kind, apart from the chances of its `outcomes`."""
        return {} if self.outcomes else {"outcome": Quantity("mean", self.mean_at)}

    @property
    def row_kinds(self) -> Mapping[str, Booleans]:
        """The rows that a summary counts, by name."""
        names = self.outcomes.names if self.outcomes else ()
        return {name: self.y == code for code, name in enumerate(names)}

    @abstractmethod
    def matrices(self) -> list[Floats]:
        """Each equation's regressors. It refuses if some rows are `lacking`."""

    def held_matrices(self) -> list[Floats]:
        """The regressors that are fitted, with stand-ins in the rows that are set aside."""
        return self.matrices()

    def matrices_with_gaps(self) -> list[Floats]:
        """Each equation's regressors, with NaN in any row that lacks them."""
        matrices = self.held_matrices()
        for k, aside in self.set_aside.items():
            aside.restore(matrices[k])
        return matrices

    @cached_property
    def lacking(self) -> dict[int, Integers]:
        """For each equation that has no value in some rows, which do not need it, those rows."""
        return {k: rows for k, aside in self.set_aside.items() if len(rows := aside.lacking)}

    def leaves_needing(self, equation: int) -> np.uint64:
        assert self.outcomes is not None
        return np.bitwise_or.reduce(self.outcomes.masks[list(self.needs[equation])])

    def require_every_value(self, purpose: str, remedy: str) -> None:
        for k, rows in self.lacking.items():
            first = rows[0] if self.source is None else self.source.labels[rows[0]]
            raise InputError(
                f"{purpose} needs the {self.equations[k].name} equation's regressors in every row. "
                f"They are missing or undefined in {len(rows):,} that the fit did not need them "
                f"for, first in row {first}. {remedy}"
            )

    @abstractmethod
    def indices(self, params: Floats, matrices: list[Floats]) -> Floats:
        """The indices (n_equations, n_rows) of the rows with these regressors."""

    @abstractmethod
    def check_params(self, params: ArrayLike, name: str = "params") -> Floats:
        """One vector of parameters, as a checked array."""

    @abstractmethod
    def refitter(self, start: Floats, penalty: Penalty | None) -> Callable[[Floats], SampleFits]:
        """A function that fits the model's rows under each row of a matrix of weights."""

    def mean_at(self, indices: Floats, order: int) -> IndexDerivatives:
        """The expected measurement."""
        raise InputError(f"{self.title} does not say what its mean is, so it cannot predict.")

    def log_chance(self, indices: Floats, leaves: LeafSets, order: int) -> IndexDerivatives:
        """The log probability that each row ends among its `leaves`."""
        raise NotImplementedError

    def chances(self, indices: Floats) -> Floats:
        """The probability of each leaf, (n_leaves, n_rows)."""
        raise NotImplementedError

    def draw_tree(self, params: ArrayLike | None = None, new: object = None) -> Drawing:
        raise InputError(f"Only a strategic model has a tree, and this is {self.title}.")

    def indices_for(self, params: Floats, new: object) -> Floats:
        """The indices of new rows, or of the model's own for None: NaN where one is `lacking`."""
        return self.indices(params, self.matrices_for(new))

    def loglikeobs_for(
        self, params: Floats, new: object, y: ArrayLike | None, sigma: ArrayLike | None
    ) -> Floats:
        """The log-likelihoods of new rows. A formula's frame holds their outcomes."""
        if new is None or (y is None) == (self.source is None):
            raise InputError(
                "Give the new rows' regressors and then their y."
                if self.source is None
                else f"Give one frame, with the regressors and {self.source.response}, and no y."
            )
        if self.source is not None:
            y, new = self.source.outcomes_of(new)
        indices = self.indices_for(params, new)
        assert y is not None
        if np.shape(y)[:1] != indices.shape[1:]:
            raise InputError(f"y needs a value for each of the {indices.shape[-1]:,} new rows.")
        return self._loglikeobs_at(params, indices, y, sigma)

    @abstractmethod
    def _loglikeobs_at(
        self, params: Floats, indices: Floats, y: ArrayLike, sigma: ArrayLike | None
    ) -> Floats:
        """The log-likelihoods of rows with these indices, and outcomes that are not yet checked."""

    def index_slopes(self, params: Floats, new: object) -> list[Floats]:
        """The derivatives of each index in its coefficients: for a linear index, its columns."""
        return self.matrices_with_gaps() if new is None else self.matrices_for(new)

    def matrices_for(self, new: object) -> list[Floats]:
        """Each equation's regressors for a frame, the constructor's matrices, or None: its own."""
        if new is None:
            return self.matrices()
        free = self.given_blocks
        if self.source is not None:
            parts = [part for part in self.source.parts_for(new) if part is not None]
        else:
            parts = arrays.list_matrices(new, is_single=len(free) == 1)
        if len(parts) != len(free):
            names = ", ".join(block.name or "x" for block in free)
            raise InputError(f"New data must be a list of {len(free)} matrices, for {names}.")
        given = [arrays.new_rows(block, part) for block, part in zip(free, parts, strict=True)]
        lengths = {len(matrix) for matrix in given} or {len(cast(Sized, new))}
        if len(lengths) > 1:
            raise InputError(f"The new matrices differ in length: {sorted(lengths)} rows.")
        return self.complete(given, lengths.pop())

    def constant_columns(self, matrices: list[Floats]) -> Booleans:
        used = slice(None) if self.weights is None else self.weights > 0
        columns = (column[used] for matrix in matrices for column in matrix.T)
        return np.array([np.ptp(column) <= 1e-12 * abs(column[0]) for column in columns], bool)
