"""The plot of a pair's differences, which shows the rows that drive a result."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from nonnest._typing import Floats
from nonnest.report.figure import axes, plain

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_LABELLED = 6
_MOST_POINTS, _END_POINTS = 4000, 200


def plot_differences(
    series: pd.Series, weights: Floats | None, names: tuple[str, ...], ax: Axes | None
) -> Axes:
    ax = axes(ax, figsize=(7, 4.5))
    a, b = map(plain, names)
    weights = np.ones(len(series)) if weights is None else weights
    order = np.argsort(series.to_numpy())
    order = order[weights[order] > 0]
    values, weights = series.to_numpy()[order], weights[order]
    place = 100 * (weights.cumsum() - weights / 2) / weights.sum()
    # Both ends are drawn in full. Between them, neighbours would overlap.
    ranks = np.arange(len(values))
    drawn = np.minimum(ranks, ranks[::-1]) < _END_POINTS
    drawn[:: len(values) // _MOST_POINTS + 1] = True
    for name, side, colour in ((a, values > 0, "C0"), (b, values < 0, "C1")):
        share, total = weights @ side / weights.sum(), abs(weights * values) @ side
        label = f"favour {name}: {share:.0%} of rows, by {total:z,.1f} in all"
        x, y = place[drawn & side], values[drawn & side]
        ax.fill_between(x, y, color=colour, alpha=0.25, linewidth=0)
        ax.plot(x, y, ".", color=colour, markersize=3, label=label)
    largest = np.sort(np.argsort(-np.abs(values * weights))[:_LABELLED])
    _label(ax, place[largest], values[largest], series.index[order[largest]])
    ax.axhline(0, color="0.3", linewidth=0.8)
    ax.set(xlabel="Rows in order of difference (%)", ylabel=f"Log-likelihood: {a} less {b}")
    total, part = weights @ values, weights[largest] @ values[largest]
    ax.set_title(f"Total difference {total:z,.1f}; without the labelled rows {total - part:z,.1f}")
    ax.legend(loc="upper left", frameon=False, markerscale=3)
    return ax


def _label(ax: Axes, x: np.ndarray, y: np.ndarray, labels: pd.Index) -> None:
    """Stack the labels in the two empty corners, so that close rows stay legible."""
    for side, across, edge, step in ((y <= 0, 0.12, 0.05, 0.055), (y > 0, 0.88, 0.95, -0.055)):
        chosen = np.flatnonzero(side)[:: 1 if step > 0 else -1]
        for rank, i in enumerate(chosen):
            ax.annotate(
                plain(f"row {labels[i]}"),
                (x[i], y[i]),
                (across, edge + rank * step),
                textcoords="axes fraction",
                ha="left" if step > 0 else "right",
                va="center",
                fontsize="small",
                arrowprops={"arrowstyle": "-", "color": "0.6", "relpos": (step < 0, 0.5)},
            )
