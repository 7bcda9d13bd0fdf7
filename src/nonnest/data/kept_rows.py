"""Which rows of a data frame a model keeps."""

from collections.abc import Collection, Hashable

import numpy as np
import pandas as pd

from nonnest._typing import Booleans, Integers
from nonnest.data.columns import Column, Columns
from nonnest.errors import InputError


def complete_rows(gaps: dict[str, Booleans]) -> Booleans:
    """The rows without a gap. `gaps` marks, by name, the rows that lack a value which they need."""
    complete = ~np.logical_or.reduce(list(gaps.values()))
    if not len(complete):
        raise InputError("The data have no rows.")
    if not complete.any():
        worst = max(gaps, key=lambda name: gaps[name].sum())
        raise InputError(
            f"No row is complete: {worst!r} is missing in {gaps[worst].sum():,} of "
            f"{len(complete):,} rows."
        )
    return complete


def count_lacking_only(names: Collection[str], gaps: dict[str, Booleans]) -> int:
    """How many rows have a gap in one of these variables, and in no other."""
    own = [gaps[name] for name in names if gaps[name].any()]
    others = [rows for name, rows in gaps.items() if name not in names]
    return int((np.any(own, axis=0) & ~np.any(others, axis=0)).sum()) if own else 0


def has_uncounted_level(column: Column, counted: Booleans) -> Booleans:
    """The rows of each level that no `counted` row has."""
    codes = pd.factorize(column)[0]
    return ~np.isin(codes, codes[counted]) & counted.any()


def find_unvarying(
    units: Columns, outcome: Integers, counted: Booleans, is_ordered: bool
) -> tuple[Booleans, dict[str, list[Hashable]]]:
    """The rows of the units whose `counted` rows all have one outcome, and those units by column.

    Dropping one kind of unit can leave another without variation, so this repeats until none is
    left. A unit that keeps to a middle outcome of an ordered model has a finite effect, and stays.
    """
    factorized = {name: pd.factorize(column) for name, column in units.items()}
    found: dict[str, list[Hashable]] = {name: [] for name in units}
    dropped, n_before = np.zeros(len(outcome), bool), -1
    while n_before < (n_before := int(dropped.sum())):
        for name, (codes, levels) in factorized.items():
            rows = counted & ~dropped & (codes >= 0)
            flat = _flat_units(codes[rows], outcome[rows], is_ordered)
            found[name] += levels[flat].tolist()
            dropped |= np.isin(codes, flat)
    return dropped, {name: levels for name, levels in found.items() if levels}


def _flat_units(units: Integers, outcome: Integers, is_ordered: bool) -> Integers:
    ranges = pd.Series(outcome).groupby(units).agg(["min", "max"])
    is_flat = ranges["min"] == ranges["max"]
    if is_ordered:
        is_flat &= ranges["min"].isin([ranges["min"].min(), ranges["max"].max()])
    return ranges.index[is_flat].to_numpy()
