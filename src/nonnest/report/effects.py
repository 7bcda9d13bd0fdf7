"""Plots of estimates with intervals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from nonnest._typing import Floats
from nonnest.report.figure import axes, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_curve(
    values: Sequence[object],
    series: Floats,
    names: Sequence[str],
    titles: tuple[str, str, str],
    is_category: bool,
    ax: Axes | None,
) -> Axes:
    """`series` holds estimates and bounds, (3, values, names). `titles` are x's, y's and names'."""
    ax = axes(ax, figsize=(6, 4))
    places = np.arange(len(values)) if is_category else np.array(values, float)
    order = np.argsort(places)
    places = places[order]
    series, n_events = series[:, order], len(names)
    lines = []
    for event, (estimate, lower, upper) in enumerate(np.atleast_3d(series).transpose(2, 0, 1)):
        if is_category or len(places) == 1:
            dodged = places + is_category * 0.4 * ((event + 0.5) / n_events - 0.5)
            lines += ax.plot(dodged, estimate, "o")
            ax.vlines(dodged, lower, upper, color=lines[-1].get_color())
        else:
            lines += ax.plot(places, estimate)
            ax.fill_between(places, lower, upper, color=lines[-1].get_color(), alpha=0.2, lw=0)
    if is_category:
        ax.set_xticks(places, list(map(plain, values)))
        ax.set_xlim(-0.5, len(values) - 0.5)
    else:
        ax.margins(x=0)
    ax.set(xlabel=plain(titles[0]), ylabel=titles[1])
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(
        lines,
        list(map(plain, names)),
        title=titles[2],
        frameon=False,
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=3,
    )
    return ax
