"""The plot of a ranking: each model's gap to the leader, with its interval."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from nonnest._typing import Booleans, Floats
from nonnest.report.figure import axes, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_ranking(
    names: Sequence[str], gaps: Floats, in_set: Booleans, alpha: float, ax: Axes | None
) -> Axes:
    """The leader comes first. `gaps` has three columns: the gap, and its two bounds or NaN."""
    ax = axes(ax, figsize=(7, 1.6 + 0.24 * len(names)))
    places, level = np.arange(len(names)), f"{100 * (1 - alpha):.6g}%"
    styles = (
        (in_set, "C0", "C0", f"in the {level} confidence set"),
        (~in_set, "0.5", "white", "ruled out"),
    )
    for chosen, colour, face, label in styles:
        if chosen.any():
            gap, lower, upper = gaps[chosen].T
            ax.hlines(places[chosen], lower, upper, color=colour, linewidth=1.2)
            ax.plot(gap, places[chosen], "o", color=colour, markerfacecolor=face, label=label)
    ax.axvline(0, color="0.3", linewidth=0.8, zorder=0)
    labels = [
        plain(name) + (" (no test)" if np.isnan(gap) else "")
        for name, gap in zip(names, gaps[:, 0], strict=True)
    ]
    ax.set_yticks(places, labels)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.set_xlabel(f"Log-likelihood a row less that of {plain(names[0])}, with {level} interval")
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return ax
