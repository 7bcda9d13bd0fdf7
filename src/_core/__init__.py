"""The compiled core. docs/architecture.md explains how its parts fit."""

from typing import TYPE_CHECKING

from nonnest._core.family import Family
from nonnest._core.variant import VARIANT

__all__ = ["VARIANT", "Family", "Likelihood"]

if TYPE_CHECKING:
    from nonnest._core.likelihood import Likelihood
else:

    def __getattr__(name: str) -> type:
        # It loads SciPy's linear algebra, for which the special functions should not wait.
        if name != "Likelihood":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from nonnest._core.likelihood import Likelihood

        return Likelihood
