"""Quantities with intervals: what profiles, predictions and effects return."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from nonnest._typing import Floats

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class Estimates:
    """Estimates, with bounds at the level 1 - `alpha` and standard errors where they apply.

    The arrays have one axis for each entry of `labels`, which names the positions along it.
    """

    title: str
    labels: Mapping[str, Sequence[Any]]
    estimate: Floats
    se: Floats | None
    lower: Floats
    upper: Floats
    alpha: float
    notes: tuple[str, ...] = ()

    def conf_int(self) -> Floats:
        """The lower and upper bounds, along a new last axis."""
        return np.stack([self.lower, self.upper], axis=-1)

    def to_frame(self) -> pd.DataFrame:
        """One row an estimate: its labels, then `estimate`, `se`, `lower` and `upper`."""
        import pandas as pd

        positions = np.indices(self.estimate.shape).reshape(len(self.labels), -1)
        labels = {
            axis: pd.Index(names, tupleize_cols=False).take(chosen)
            for (axis, names), chosen in zip(self.labels.items(), positions, strict=True)
        }
        numbers = {name: getattr(self, name) for name in ("estimate", "se", "lower", "upper")}
        return pd.DataFrame(labels | {k: v.ravel() for k, v in numbers.items() if v is not None})

    def __repr__(self) -> str:
        from nonnest.report.effects import tabulate_estimates

        return str(tabulate_estimates(self))

    def _repr_html_(self) -> str:
        from nonnest.report.effects import tabulate_estimates

        return tabulate_estimates(self).as_html()
