"""Where results go. What could not be written, or would destroy something, is refused first."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, cast

from nonnest._files import atomic_write
from nonnest._optional import require
from nonnest.errors import InputError
from nonnest.report.figure import figure_format, save_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def check_paths(
    outputs: Iterable[str | None], plot: str | None, inputs: Iterable[str | None]
) -> None:
    """An output of None is not wanted, and "-" is standard output."""
    if plot is not None:
        figure_format(plot)
        require("matplotlib", "plot", "Plotting").use("agg")
    taken = {Path(path).resolve() for path in inputs if path}
    for path in [*outputs, plot]:
        if path is None or path == "-":
            continue
        target = Path(path).resolve()
        if target in taken:
            raise InputError(f"{path} is an input or another output: choose another name.")
        if target.is_dir() or not target.parent.is_dir():
            raise InputError(f"Cannot write {path!r}: name a file in a folder that exists.")
        taken.add(target)


def write_plot(path: str, axes: Axes) -> None:
    save_figure(cast("Figure", axes.figure), path)


def write_text(path: str, text: str) -> None:
    """UTF-8, to a file or to standard output."""
    if path == "-":
        sys.stdout.buffer.write(text.encode())
    else:
        with atomic_write(path) as stream:
            stream.write(text.encode())
