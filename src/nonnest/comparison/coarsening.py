"""Merging a model's outcomes into classes, so that it can meet a model of a coarser outcome."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from nonnest._typing import Integers
from nonnest.errors import InputError
from nonnest.families.outcomes import Outcomes

# A class for each outcome code. Codes in one class are not told apart.
Classes: TypeAlias = tuple[int, ...]


def classes_seen(
    codes: Integers, coarse: np.ndarray, n_codes: int, unseen: int | None = None
) -> Classes | None:
    """The value of `coarse` at each code, if the rows show just one for each.

    A code that never occurs gets the class `unseen`, and without that there is no answer.
    """
    values = np.full(n_codes, np.nan if unseen is None else unseen, float)
    values[codes] = coarse
    if np.array_equal(values[codes], coarse) and (values == values.round()).all():
        return tuple(values.astype(int).tolist())
    return None


def against_the_rest(outcomes: Outcomes, leaf: object) -> Classes:
    """The classes that set one leaf, given by number or by name, against all the others."""
    number = outcomes.leaf_number(leaf, "outcome")
    classes = tuple(int(leaves == 1 << number) for leaves in outcomes.sets)
    if not (any(classes) and outcomes.is_partition):
        raise InputError(f"A model does not observe whether the outcome is {leaf!r}.")
    return classes


def class_names(outcomes: Outcomes, classes: Classes) -> list[str]:
    names = np.array(outcomes.names)
    return [" or ".join(names[np.equal(classes, c)]) for c in sorted({*classes})]


def describe_classes(outcomes: Outcomes, classes: Classes) -> str:
    names = class_names(outcomes, classes)
    return f"{names[1]} against the rest" if len(names) == 2 else "; ".join(names)
