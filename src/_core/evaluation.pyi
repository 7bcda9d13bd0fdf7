from numpy.typing import ArrayLike

from nonnest._core.likelihood import Likelihood
from nonnest._typing import Floats

def check_params(likelihood: Likelihood, params: ArrayLike, name: str = ...) -> Floats: ...
def evaluate_at(
    likelihood: Likelihood,
    given: ArrayLike,
    weights: ArrayLike | None,
    offsets: ArrayLike | None,
    score: Floats | bool | None,
    hessian: Floats | bool | None,
    llobs: Floats | bool | None,
) -> tuple[float | Floats, Floats, Floats, Floats]:
    """An output that was not asked for is None."""
