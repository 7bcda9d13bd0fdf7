from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from nonnest._core.likelihood import Likelihood
from nonnest._core.pilot import Pilot
from nonnest._typing import Floats

class Search(Pilot):
    status: int
    obstacle: str | None
    theta: Floats
    value: float
    hessian: Floats
    direction: Floats
    def __init__(
        self,
        likelihood: Likelihood | None = None,
        term: Callable[[Floats, int], tuple[float, Floats, Floats]] | None = None,
        stages: NDArray[np.intc] | None = None,
        scatter: Floats | None = None,
        *,
        rough: bool = False,
        penalised: bool = False,
        is_game: bool = False,
        is_thorough: bool = False,
        declared: Floats | None = None,
        sweeps: bool = True,
        unbounded: bool = False,
        n_params: int = 0,
    ) -> None: ...
    def start(self) -> tuple[Floats, Floats]: ...
    def ascend(self, theta: Floats) -> None: ...
    def widen(self) -> None: ...
