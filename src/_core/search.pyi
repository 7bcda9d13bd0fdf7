from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from nonnest._core.likelihood import Likelihood
from nonnest._core.newton import Newton
from nonnest._typing import Floats

class Search(Newton):
    status: int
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
        sweeps: bool = True,
        unbounded: bool = False,
        n_params: int = 0,
    ) -> None: ...
    def start(self) -> tuple[Floats, Floats]: ...
    def ascend(self, theta: Floats) -> None: ...
    def widen(self) -> None: ...
