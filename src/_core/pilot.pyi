from nonnest._core.likelihood import Likelihood
from nonnest._core.newton import Newton
from nonnest._typing import Floats

class Pilot(Newton):
    def __init__(self, likelihood: Likelihood, *, declared: Floats | None = None) -> None: ...
    def run(self, start: Floats | None) -> None: ...
