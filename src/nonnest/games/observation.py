"""Outcomes that say only which set of leaves a game ended in."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from numbers import Real
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from nonnest._typing import Integers
from nonnest.errors import InputError, option
from nonnest.families.outcomes import Outcomes
from nonnest.games.game import Game

_Value = TypeVar("_Value")


def observed_outcomes(game: Game, outcome: object, observed: object) -> Outcomes:
    """What each value of y says about the leaf, given the options of these names."""
    if outcome is None and observed is None:
        return game.outcomes
    if observed is None:
        return _one_against_the_rest(game, game.leaf_number(outcome, "outcome"))
    if outcome is not None:
        raise InputError(
            f"{option('outcome')} and {option('observed')} both say what y records. Give only one."
        )
    if not isinstance(observed, Mapping) or len(observed) < 2:
        raise InputError(
            "observed must map each of two or more values of y to its leaves, "
            "such as {0: [0, 1], 1: [2]}."
        )
    values = observed_values(observed)
    sets = tuple(_leaf_set(game, value, observed[value]) for value in values)
    names = game.tree.leaf_names
    for leaf, name in enumerate(names):
        if not any(leaves >> leaf & 1 for leaves in sets):
            raise InputError(
                f"observed leaves out {name!r}. Add it to the value that y takes at that leaf."
            )
    labelled = all(isinstance(value, str) for value in values)
    return Outcomes(names, game.outcomes.moves, sets, values if labelled else None)


def observed_values(observed: Mapping[_Value, object]) -> list[_Value]:
    """The values of y by their codes: numbers in ascending order, labels as written."""
    numbers: dict[_Value, float] = {
        value: float(value) for value in observed if isinstance(value, Real | np.bool_)
    }
    return (
        sorted(numbers, key=numbers.__getitem__) if len(numbers) == len(observed) else [*observed]
    )


def observed_codes(y: ArrayLike, observed: Mapping[_Value, object]) -> Integers:
    """The code of each value of y."""
    values = np.asarray(y, dtype=object)
    if values.ndim != 1:
        raise InputError(f"y must be a vector, but it has shape {values.shape}.")
    positions = {value: position for position, value in enumerate(observed_values(observed))}
    try:
        return np.array([positions[value] for value in values], dtype=np.intp)
    except (KeyError, TypeError) as error:
        raise InputError(
            f"y has a value that observed does not list ({error}). "
            f"It lists {', '.join(map(repr, observed))}."
        ) from None


@lru_cache(maxsize=32)
def _one_against_the_rest(game: Game, leaf: int) -> Outcomes:
    names = game.tree.leaf_names
    sets = ((1 << len(names)) - 1 - (1 << leaf), 1 << leaf)
    return Outcomes(names, game.outcomes.moves, sets, (f"not {names[leaf]}", names[leaf]))


def _leaf_set(game: Game, value: object, leaves: object) -> int:
    argument = f"observed[{value!r}]"
    listed = leaves if isinstance(leaves, Iterable) and not isinstance(leaves, str) else [leaves]
    numbers = {game.leaf_number(leaf, argument) for leaf in listed}
    if not numbers:
        raise InputError(f"{argument} is empty. List at least one leaf.")
    return sum(1 << number for number in numbers)
