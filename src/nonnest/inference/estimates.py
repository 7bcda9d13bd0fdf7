"""Quantities with intervals: what profiles, predictions and effects return."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from nonnest._typing import Floats
from nonnest.report.document import Document, Reportable, Table, bound_headers, number

if TYPE_CHECKING:
    import pandas as pd

_SHOWN_ROWS = 200


@dataclass(frozen=True, repr=False, eq=False)
class Estimates(Reportable):
    """Estimates, with bounds at the level 1 - `alpha` and standard errors where they apply.

    The arrays have one axis for each entry of `labels`, which names the positions along it.
    """

    title: str
    labels: Mapping[str, Sequence[object]]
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

    def summary(self) -> Document:
        low, high = bound_headers(self.alpha)
        columns = {
            "estimate": self.estimate,
            "std err": self.se,
            low: self.lower,
            high: self.upper,
        }
        shown = {header: values for header, values in columns.items() if values is not None}
        size, notes = self.estimate.size, self.notes
        if size > _SHOWN_ROWS:
            notes += (
                f"These are the first {_SHOWN_ROWS} of {size:,} rows. to_frame() has them all.",
            )
        rows = []
        for place in islice(np.ndindex(self.estimate.shape), _SHOWN_ROWS):
            labels = [names[i] for names, i in zip(self.labels.values(), place, strict=True)]
            cells = [f"{label:.6g}" if isinstance(label, float) else str(label) for label in labels]
            if any(place[1:]):
                cells[0] = ""
            rows.append(cells + [number(values.item(place)) for values in shown.values()])
        return Document(self.title, Table([*self.labels, *shown], rows), *notes)
