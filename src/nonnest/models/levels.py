"""What models share whose outcomes come from the data, and not from the model's own form."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from nonnest._core.family import MAX_LEAVES
from nonnest._typing import Floats, Integers
from nonnest.data.arrays import as_codes
from nonnest.errors import InputError, check_count, option
from nonnest.families.outcomes import Move, Outcomes
from nonnest.models.base import Option

N_OUTCOMES = Option("how many there are, where no data show it", (int,))


def read_outcomes(y: ArrayLike, labels: Sequence[str] | None, count: int | None) -> Outcomes:
    """One choice among the codes of y, from 0 up to the last that is used, named or counted."""
    if count is not None:
        count = check_count("n_outcomes", count, 2, MAX_LEAVES)
    if labels is None:
        n_names = count or max(as_codes(y, MAX_LEAVES).max(initial=0) + 1, 2)
        names = [str(code) for code in range(n_names)]
    else:
        names = list(map(str, labels)) if np.ndim(labels) == 1 else []
    if not 2 <= len({*names}) == len(names) <= MAX_LEAVES:
        raise InputError(f"labels must list 2 to {MAX_LEAVES} different names, not {labels!r}.")
    if count not in (None, len(names)):
        raise InputError(f"There are {len(names)} outcomes, but {option('n_outcomes', count)}.")
    every = (1 << len(names)) - 1
    moves = [Move(name, every - (1 << j), 1 << j) for j, name in enumerate(names) if j]
    return Outcomes(names, moves)


def outcome_shares(y: Integers, weights: Floats | None, count: int) -> Floats:
    """Each outcome's share of the rows, never quite zero, from which a search can start."""
    seen = np.bincount(y, weights, count)
    totals = seen + 0.5 * (seen.sum() / len(y) if seen.any() else 1)
    return totals / totals.sum()
