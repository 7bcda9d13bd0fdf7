"""The left side of a formula, turned into the codes of a model's outcomes."""

from collections.abc import Hashable, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

from nonnest._typing import Floats, Integers
from nonnest.data.frames import Column, Columns, as_floats, is_numeric, listing, rows_named
from nonnest.errors import InputError, option
from nonnest.families.outcomes import Move, Outcomes

UNKNOWN = -1
# The value that stands for each outcome, first to last.
Order: TypeAlias = Sequence[Hashable]


def read_codes(
    columns: Columns,
    outcomes: Outcomes,
    order: Order | None,
    coding: Sequence[int],
    labels: pd.Index,
) -> Integers:
    """Each row's position in `outcomes.sets`, or UNKNOWN if the row is incomplete."""
    if len(columns) == 1:
        [(name, column)] = columns.items()
        return _codes(name, column, [str(label) for label in outcomes.names], order, coding)
    played = {name: _played(name, column, order) for name, column in columns.items()}
    return _codes_of_sets(_follow_moves(played, outcomes, labels), outcomes)


def read_numbers(columns: Columns, order: Order | None) -> Floats:
    """A numeric response, with NaN where it is missing."""
    if order is not None:
        raise InputError("order= is for labelled outcomes; this model's response is a number.")
    if len(columns) > 1:
        raise InputError(f"This model has one response, not {listing(columns)}; I(a + b) is a sum.")
    [(name, column)] = columns.items()
    if not is_numeric(column):
        values = pd.Series(column, dtype=object).dropna()
        words = values[pd.to_numeric(values, errors="coerce").isna()]
        raise InputError(
            f"The response {name!r} must hold numbers, but holds "
            f"{listing((words if len(words) else values).unique(), 4)}. Correct or convert those."
        )
    return as_floats(column)


def _codes(
    name: str, column: Column, names: list[str], order: Order | None, coding: Sequence[int] = ()
) -> Integers:
    """Codes from one column, whose few distinct values are all that needs inspecting."""
    positions, distinct = pd.factorize(column)
    seen = pd.Index(distinct).tolist()
    if order is None:
        order = _own_order(name, column, seen, names, coding)
    order = _checked_order(order, len(names))
    if strays := [value for value in seen if value not in order]:
        raise InputError(
            f"The outcome {name!r} holds {listing(strays)}, which the order "
            f"{listing(order, len(order))} lacks. Correct the values or the order."
        )
    return np.array([*map(order.index, seen), UNKNOWN], dtype=np.intp)[positions]


def _own_order(
    name: str, column: Column, seen: list[Hashable], names: list[str], coding: Sequence[int]
) -> Order:
    """The order that a column carries in its type, its numbers or its labels."""
    count = len(names)
    wanted = f"the model's {count} outcomes ({', '.join(names)})"
    if isinstance(column, pd.Categorical) and column.ordered:
        levels = list(column.categories)
        for candidates in (levels, [level for level in levels if level in seen]):
            if len(candidates) == count:
                return candidates
    from_zero, from_one = range(count), range(1, count + 1)
    numeric = all(isinstance(value, int | float | np.number | np.bool_) for value in seen)
    if numeric and set(seen) <= set(from_zero) and (0 in seen or count == 2 or not seen):
        return from_zero
    if numeric and set(seen) <= set(from_one) and count in seen:
        return from_one
    if set(seen) <= set(names):
        return names
    for codes in (coding, [str(code) for code in coding]):
        if len(codes) == count and set(seen) <= set(codes):
            return codes
    held = f"The outcome {name!r} holds {listing(sorted(seen, key=_number_or_text))}"
    if len(seen) > count:
        raise InputError(
            f"{held}: too many values for {wanted}. Code it from 0 to {count - 1}, "
            "and leave missing values empty."
        )
    if numeric and set(seen) <= set(from_one):
        held += ", which may count from 0 or from 1"
    raise InputError(f"{held}. Give {option('order')}, with the value for each of {wanted}.")


def _number_or_text(value: Hashable) -> tuple[bool, float | str]:
    return (False, value) if isinstance(value, int | float) else (True, str(value))


def _checked_order(order: Order, count: int) -> list[Hashable]:
    listed = list(order) if np.array(order, object).ndim == 1 else []
    if len(listed) != count or len(set(listed)) != count:
        raise InputError(f"order must list {count} different values, first to last, not {order!r}.")
    return listed


def _played(name: str, column: Column, order: Order | None) -> Integers:
    """1 where a column records the second move, 0 the first, UNKNOWN neither."""
    if order is None and is_numeric(column):
        values = as_floats(column)
        strays = (values != 0) & (values != 1) & ~np.isnan(values)
        if strays.any():
            raise InputError(
                f"The move {name!r} holds {listing(np.unique(values[strays]))}: "
                "a move is 0 or 1, or empty if it was not reached."
            )
        return np.where(np.isnan(values), UNKNOWN, values == 1)
    return _codes(name, column, ["first move", "second move"], order)


def _follow_moves(played: dict[str, Integers], outcomes: Outcomes, labels: pd.Index) -> np.ndarray:
    """Walk down the tree. Returns the set of leaves at which each row may have ended."""
    names = list(played)
    every_leaf = (1 << len(outcomes.leaf_names)) - 1
    mask = np.min_scalar_type(every_leaf).type
    possible = np.full(len(labels), every_leaf, dtype=mask)
    in_play = {name: np.zeros(len(labels), dtype=bool) for name in names}
    for move, column in zip(outcomes.moves, _columns_of(outcomes.moves, names), strict=True):
        first, second = mask(move.first), mask(move.second)
        in_play[column] |= possible & (first | second) != 0
        reached = possible == first | second
        possible[reached & (played[column] == 0)] = first
        possible[reached & (played[column] == 1)] = second
    for name in names:
        impossible = (played[name] == 1) & ~in_play[name]
        if impossible.any():
            raise InputError(
                f"The move {name!r} is taken in {rows_named(impossible, labels)}, where earlier "
                "moves never reach it. Make it empty or 0 there, or check the columns' order."
            )
    return possible


def _columns_of(moves: Sequence[Move], names: list[str]) -> list[str]:
    """The column that records each move: there is one for each node, or one for each depth."""
    if len(names) == len(moves):
        return names
    below = [int(move.first) | int(move.second) for move in moves]
    depths = [sum(leaves & other == leaves for other in below) - 1 for leaves in below]
    if len(names) != max(depths) + 1:
        counts = " or ".join(map(str, sorted({1, max(depths) + 1, len(moves)})))
        raise InputError(
            f"The left side has {len(names)} columns, but this model takes {counts}: "
            "the outcome, or one column for each move."
        )
    return [names[depth] for depth in depths]


def _codes_of_sets(possible: np.ndarray, outcomes: Outcomes) -> Integers:
    """The observed outcome that each set of leaves equals, or that alone holds its one leaf."""
    sets = [int(leaves) for leaves in outcomes.sets]

    def code(leaves: int) -> int:
        if leaves in sets:
            return sets.index(leaves)
        if leaves.bit_count() > 1:
            return UNKNOWN
        holders = [i for i, observed in enumerate(sets) if observed & leaves]
        if len(holders) != 1:
            raise InputError(
                f"Some rows end at {outcomes.leaf_names[leaves.bit_length() - 1]!r}, which is in "
                f"{len(holders)} of the observed outcomes. Give the outcome as one column."
            )
        return holders[0]

    positions, distinct = pd.factorize(possible)
    return np.array([code(int(leaves)) for leaves in distinct], dtype=np.intp)[positions]
