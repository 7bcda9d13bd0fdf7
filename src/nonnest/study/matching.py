"""Matching the models of a study with each other: their rows, and their outcomes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from numbers import Integral
from typing import Any

import numpy as np

from nonnest._typing import Integers
from nonnest.errors import InputError, check_choice, check_count
from nonnest.families.outcomes import Outcomes
from nonnest.study.members import Classes, Compiled, Member


def shared_rows(models: Mapping[str, Any]) -> dict[str, Integers]:
    """Where each model holds the rows that all of them hold, in the order of the first."""
    sources = [model.source for model in models.values()]
    if None in sources:
        sizes = {name: len(model.y) for name, model in models.items()}
        if len({*sizes.values()}) > 1:
            listed = ", ".join(f"{name} has {size:,}" for name, size in sizes.items())
            raise InputError(f"Models built from arrays must hold the same rows, but {listed}.")
        return {name: np.arange(size) for name, size in sizes.items()}
    import pandas as pd

    keys = [source.labels for source in sources]
    if not all(key.is_unique for key in keys):
        same = all(key.equals(keys[0]) for key in keys)
        keys = [pd.Index(range(len(s.labels)) if same else s.positions) for s in sources]
    common = reduce(lambda kept, key: kept[kept.isin(key)], keys)
    if common.empty:
        raise InputError("The models have no rows in common. Fit them all to the same data frame.")
    return {name: key.get_indexer(common) for name, key in zip(models, keys, strict=True)}


def observed_codes(truth: Integers, own: Integers, n_outcomes: int) -> Classes | None:
    """The rival's code for each of the truth's, if the same rows show one for each."""
    seen = np.unique(np.asarray(own, np.intp) * n_outcomes + truth)
    codes, outcomes = np.divmod(seen, n_outcomes)
    if sorted(outcomes) != list(range(n_outcomes)):
        return None
    return tuple(codes[np.argsort(outcomes)].tolist())


def assumed_codes(truth: Outcomes, own: Outcomes, success: int) -> Classes | None:
    """The same without data: by leaves or by number, or `success` for a binary model."""
    if len(truth.leaf_names) == len(own.leaf_names):
        holders = [[c for c, held in enumerate(own.sets) if not t & ~held] for t in truth.sets]
        return tuple(found[0] for found in holders) if all(holders) else None
    if len(truth.sets) == len(own.sets):
        return tuple(range(len(own.sets)))
    if len(own.leaf_names) == 2:
        return one_against_the_rest(truth, success)
    return None


def one_against_the_rest(outcomes: Outcomes, code: int) -> Classes:
    return tuple(int(other == code) for other in range(len(outcomes.sets)))


def outcome_code(outcomes: Outcomes, outcome: Any) -> int:
    """One of the truth's outcomes, given by number or by name."""
    if isinstance(outcome, Integral):
        return check_count("outcome", outcome, 0, len(outcomes.sets) - 1)
    check_choice("outcome", outcome, outcomes.names)
    return outcomes.names.index(outcome)


def meeting_views(
    a: Member, b: Member, asked: Classes | None
) -> tuple[Classes | None, Classes | None]:
    """What to evaluate each of a pair at: the coarser of their outcomes, or those `asked`."""
    if a.codes is None or b.codes is None:
        return None, None
    classes = asked or min(a.codes, b.codes, key=lambda codes: len({*codes}))
    views = []
    for member, codes in ((a, a.codes), (b, b.codes)):
        n_distinct = len({*zip(codes, classes, strict=True)})
        is_own = n_distinct == len({*classes})
        if n_distinct > len({*codes}) or not (is_own or isinstance(member, Compiled)):
            raise InputError(
                f"{a.name} and {b.name} cannot be compared on the same outcome, since "
                f"{member.name} cannot be collapsed to it. Make both model the same outcome."
            )
        views.append(None if is_own else classes)
    return views[0], views[1]


def class_names(outcomes: Outcomes, classes: Sequence[int]) -> list[str]:
    groups: dict[int, list[str]] = {label: [] for label in classes}
    for name, label in zip(outcomes.names, classes, strict=True):
        groups[label].append(name)
    return [" or ".join(names) for names in groups.values()]
