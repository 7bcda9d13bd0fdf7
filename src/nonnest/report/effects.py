"""Tables and plots of estimates with intervals."""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from nonnest.report.document import Document, Table, bound_headers, number
from nonnest.report.figure import axes, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from nonnest.inference.effects import ProbabilityCurve
    from nonnest.inference.estimates import Estimates

_SHOWN_ROWS = 200


def tabulate_estimates(estimates: Estimates) -> Document:
    low, high = bound_headers(estimates.alpha)
    columns = {
        "estimate": estimates.estimate,
        "std err": estimates.se,
        low: estimates.lower,
        high: estimates.upper,
    }
    shown = {header: values for header, values in columns.items() if values is not None}
    size, notes = estimates.estimate.size, estimates.notes
    if size > _SHOWN_ROWS:
        notes += (f"These are the first {_SHOWN_ROWS} of {size:,} rows. to_frame() has them all.",)
    rows = []
    for place in islice(np.ndindex(estimates.estimate.shape), _SHOWN_ROWS):
        labels = [names[i] for names, i in zip(estimates.labels.values(), place, strict=True)]
        cells = [f"{label:.6g}" if isinstance(label, float) else str(label) for label in labels]
        if any(place[1:]):
            cells[0] = ""
        rows.append(cells + [number(values.item(place)) for values in shown.values()])
    return Document(estimates.title, Table([*estimates.labels, *shown], rows), *notes)


def plot_curve(curve: ProbabilityCurve, ax: Axes | None) -> Axes:
    ax = axes(ax, figsize=(6, 4))
    values = curve.labels["value"]
    places = np.arange(len(values)) if curve.is_category else np.array(values, float)
    order = np.argsort(places)
    places = places[order]
    series = np.array([curve.estimate, curve.lower, curve.upper])[:, order]
    n_events = len(curve.event_names)
    lines = []
    for event, (estimate, lower, upper) in enumerate(np.atleast_3d(series).transpose(2, 0, 1)):
        if curve.is_category or len(places) == 1:
            dodged = places + curve.is_category * 0.4 * ((event + 0.5) / n_events - 0.5)
            lines += ax.plot(dodged, estimate, "o")
            ax.vlines(dodged, lower, upper, color=lines[-1].get_color())
        else:
            lines += ax.plot(places, estimate)
            ax.fill_between(places, lower, upper, color=lines[-1].get_color(), alpha=0.2, lw=0)
    if curve.is_category:
        ax.set_xticks(places, list(map(plain, values)))
        ax.set_xlim(-0.5, len(values) - 0.5)
    else:
        ax.margins(x=0)
    ax.set_ylim(0, min(1, ax.get_ylim()[1]))
    ax.set_xlabel(plain(curve.variable))
    ax.set_ylabel(f"Mean probability, with {100 * (1 - curve.alpha):.6g}% interval")
    ax.spines[["top", "right"]].set_visible(False)
    kind = [*curve.labels][-1] if len(curve.labels) > 1 else "outcome"
    ax.legend(
        lines,
        list(map(plain, curve.event_names)),
        title=kind.capitalize(),
        frameon=False,
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=3,
    )
    return ax
