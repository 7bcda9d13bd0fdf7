from collections.abc import Sequence

from nonnest._core.likelihood import Likelihood
from nonnest._typing import Booleans, Floats

class Term:
    def __call__(self, theta: Floats, order: int) -> tuple[float, Floats, Floats]: ...

class Prior(Term):
    def __init__(
        self, likelihood: Likelihood, is_cauchy: bool, factors: Floats, has_unit: Booleans
    ) -> None: ...

class Jeffreys(Term):
    def __init__(
        self, likelihood: Likelihood, outcome_sets: Sequence[int], most_work: float
    ) -> None: ...
