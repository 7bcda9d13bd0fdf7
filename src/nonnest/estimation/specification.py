"""A model apart from its rows: what the solver needs to know."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

import numpy as np

from nonnest._core import Family, Likelihood
from nonnest._core.search import Search
from nonnest._typing import Floats
from nonnest.families.transforms import TRANSFORMS, Transform

STATUSES = ("converged", "separation", "boundary", "not_identified", "not_converged")

# A value, then its gradient and Hessian in theta; those above the order asked for are None.
Derivatives: TypeAlias = tuple[float, Any, Any]
Objective: TypeAlias = Callable[[Floats, int], Derivatives]


class Equation(NamedTuple):
    """A linear index, x b + constant. Specification explains `stage`."""

    name: str
    x: Any
    constant: float = 0.0
    stage: int = 0


class Penalty(Protocol):
    """A term added to a log-likelihood. `is_bounded` is false if it can rise without limit."""

    is_bounded: ClassVar[bool]

    def __call__(self, likelihood: Likelihood, theta: Floats, order: int) -> Derivatives: ...


def penalised(objective: Objective, penalty: Penalty | None, likelihood: Likelihood) -> Objective:
    """`objective` plus the penalty, if there is one."""
    if penalty is None:
        return objective

    def total(theta: Floats, order: int) -> Any:
        pairs = zip(objective(theta, order), penalty(likelihood, theta, order), strict=True)
        return tuple(None if own is None else own + added for own, added in pairs)

    return total


@dataclass(frozen=True)
class Specification:
    """A family, and for each of its equations the number of columns, the constant and the stage.

    Starting values fit the equations of stage 0 with the rest at zero, then those of stage 1, and
    so on. Equations of stage -1 start at zero.
    """

    family: Family
    widths: tuple[int, ...]
    constants: tuple[float, ...]
    stages: tuple[int, ...]

    @property
    def n_params(self) -> int:
        return sum(self.widths)

    @property
    def transforms(self) -> list[Transform]:
        """The transform of each parameter."""
        pairs = zip(self.family.transforms, self.widths, strict=True)
        return [TRANSFORMS[name] for name, width in pairs for _ in range(width)]

    @property
    def has_rho(self) -> bool:
        return self.family.has_rho

    def indices(self, matrices: Sequence[Floats], params: Floats) -> Floats:
        """The linear indices (n_equations, n_rows), from one matrix an equation."""
        coefficients = np.array(params, float)
        if self.has_rho:
            coefficients[-1] = np.arctanh(coefficients[-1])
        indices = np.empty((len(self.widths), max(map(len, matrices))))
        first = 0
        for index, matrix, constant in zip(indices, matrices, self.constants, strict=True):
            width = matrix.shape[1]
            if width == 0:
                index.fill(constant)
                continue
            np.dot(matrix, coefficients[first : first + width], out=index)
            if constant:
                index += constant
            first += width
        return indices

    def search(
        self,
        likelihood: Likelihood,
        penalty: Penalty | None = None,
        *,
        evaluate: Objective | None = None,
        rough: bool = False,
    ) -> Search:
        """The compiled search for the maximum. `evaluate` stands in for the likelihood's own."""
        stages, scatter = _plan_starts(self.widths, self.stages, self.has_rho)
        term: Objective | None = None if penalty is None else partial(penalty, likelihood)
        return Search(
            likelihood,
            term if evaluate is None else penalised(evaluate, penalty, likelihood),
            stages,
            None if self.family.is_concave and penalty is None else scatter,
            rough=rough,
            penalised=penalty is not None,
            sweeps=evaluate is None,
            unbounded=penalty is not None and not penalty.is_bounded,
        )


@lru_cache(maxsize=64)
def _plan_starts(
    widths: tuple[int, ...], stages: tuple[int, ...], has_rho: bool
) -> tuple[Any, Floats]:
    """Each parameter's stage, and the further starts in theta. NaN keeps a starting value."""
    stage_of = np.repeat(np.array(stages, np.intc), widths)
    if has_rho:
        scatter = np.full((6, len(stage_of)), np.nan)
        scatter[:, -1] = -1, 1, -2.5, 2.5, -4, 4
        return stage_of, scatter
    # Opposite pairs around zero, with indices of about 4 or 2 (scales: 0.5). The seed is fixed.
    noise = np.random.default_rng(0).standard_normal((64, 1, len(stage_of))) * [[1], [-1]]
    spreads = np.where(stage_of < 0, 0.5, np.resize([4, 4, 2], (64, 1, 1)))
    return stage_of, (noise * spreads / np.sqrt(np.repeat(widths, widths))).reshape(128, -1)
