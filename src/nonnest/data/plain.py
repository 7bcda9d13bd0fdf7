"""Equations that only add up numeric columns, built without pandas or formulaic.

Those two take most of a second to load, which is longer than many studies run.
"""

import re
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from nonnest._typing import Floats

INTERCEPT = "Intercept"


def is_plain(name: str, columns: Mapping[str, object]) -> bool:
    """Whether this term of a formula is a column of real numbers, with none missing."""
    column = columns.get(name)
    if name == INTERCEPT or not name.isidentifier() or not isinstance(column, np.ndarray):
        return False
    return column.dtype.kind in "fiu" and bool(np.isfinite(column).all())


def plain_names(part: str, columns: Mapping[str, object]) -> tuple[str, ...] | None:
    """The columns of a part such as "x + z" or "0 + x", or None if it needs formulaic."""
    terms = re.split(r"\s*\+\s*", part.strip())
    intercept = () if terms[0] == "0" else (INTERCEPT,)
    names = terms[1:] if terms[0] in ("0", "1") else terms
    if len({*names}) == len(names) and all(is_plain(name, columns) for name in names):
        return (*intercept, *names)
    return None


def stack(names: Sequence[str], columns: Mapping[str, ArrayLike], n_rows: int) -> Floats:
    """The matrix of these plain names. A single column is not copied."""
    if len(names) == 1:
        column = np.asarray(1.0 if names[0] == INTERCEPT else columns[names[0]], float)
        return column[:, None] if column.ndim else np.broadcast_to(column, (n_rows, 1))
    matrix = np.empty((n_rows, len(names)), order="F")
    for name, column in zip(names, matrix.T, strict=True):
        column[:] = 1.0 if name == INTERCEPT else columns[name]
    return matrix
