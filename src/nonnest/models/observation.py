"""Outcomes that say only which set of leaves a row ended in."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from numbers import Real
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from nonnest._typing import Integers
from nonnest.data.formula import split, split_at
from nonnest.errors import InputError, option
from nonnest.families.outcomes import Outcomes
from nonnest.models.base import Option
from nonnest.models.likelihood_model import LikelihoodModel

_Value = TypeVar("_Value")
OBSERVATION_OPTIONS = {
    "outcome": Option("the outcome is 1 at this leaf, and 0 elsewhere", (int, str)),
    "observed": Option("the leaves that each value of y stands for", ()),
}


class PartlyObserved(LikelihoodModel):
    """A model with the options `outcome` and `observed`. With the second, y has its own values."""

    _y_values: list[Hashable] | None = None

    def simulate(self, params: ArrayLike, seed: object = None) -> np.ndarray:
        """New values of y for the model's rows. `seed` may be a NumPy Generator."""
        return _as_recorded(super().simulate(params, seed), self._y_values)

    def _take_values(self, y: ArrayLike, observed: Mapping[Hashable, object] | None) -> ArrayLike:
        """The codes of y."""
        if observed is None:
            return y
        self._y_values = observed_values(observed)
        return observed_codes(y, observed)


def observed_order(
    formula: str, order: Sequence[object] | None, observed: Mapping[object, object] | None
) -> Sequence[object] | None:
    """The values by which to read a formula's left side."""
    if observed is None or len(split_at(split(formula)[0], "+")) > 1:
        return order
    if order is not None:
        raise InputError("observed already gives each label its meaning. Leave out order.")
    return observed_values(observed)


def recorded(codes: Integers, observed: Mapping[Hashable, object] | None) -> np.ndarray:
    """The values of y that these codes stand for."""
    return _as_recorded(codes, None if observed is None else observed_values(observed))


def observed_outcomes(whole: Outcomes, outcome: object, observed: object) -> Outcomes:
    """What each value of y says about the leaf, given the options of these names."""
    if outcome is None and observed is None:
        return whole
    if observed is None:
        return _one_against_the_rest(whole, whole.leaf_number(outcome, "outcome"))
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
    sets = tuple(_leaf_set(whole, value, observed[value]) for value in values)
    names = whole.leaf_names
    for leaf, name in enumerate(names):
        if not any(leaves >> leaf & 1 for leaves in sets):
            raise InputError(
                f"observed leaves out {name!r}. Add it to the value that y takes at that leaf."
            )
    labelled = all(isinstance(value, str) for value in values)
    return Outcomes(names, whole.moves, sets, values if labelled else None)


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
def _one_against_the_rest(whole: Outcomes, leaf: int) -> Outcomes:
    names = whole.leaf_names
    sets = ((1 << len(names)) - 1 - (1 << leaf), 1 << leaf)
    # "not selected, 1" would read as an unselected row.
    rest = (
        "any other"
        if "," in names[leaf] or names[leaf].startswith("not ")
        else f"not {names[leaf]}"
    )
    return Outcomes(names, whole.moves, sets, (rest, names[leaf]))


def _leaf_set(whole: Outcomes, value: object, leaves: object) -> int:
    argument = f"observed[{value!r}]"
    listed = leaves if isinstance(leaves, Iterable) and not isinstance(leaves, str) else [leaves]
    numbers = {whole.leaf_number(leaf, argument) for leaf in listed}
    if not numbers:
        raise InputError(f"{argument} is empty. List at least one leaf.")
    return sum(1 << number for number in numbers)


def _as_recorded(codes: Integers, values: list[Hashable] | None) -> np.ndarray:
    """NumPy would turn a mix of types into text."""
    if values is None:
        return codes
    alike = len(set(map(type, values))) == 1 and np.isscalar(values[0])
    return (np.array(values) if alike else np.fromiter(values, object))[codes]
