"""How each model reads the outcomes that the truth draws."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nonnest.comparison.coarsening import Classes, against_the_rest, classes_seen
from nonnest.errors import InputError
from nonnest.families.outcomes import Outcomes
from nonnest.models.base import Model
from nonnest.models.density import DensityModel
from nonnest.study.distributions import Column, Columns
from nonnest.study.given import GivenModel, paired_rows
from nonnest.study.populations import OUTCOME, columns_of

_MOST_OUTCOMES = 64


class Measured(NamedTuple):
    """One of a model's responses, from measurements in the form of the model `drawn_as`."""

    model: Model
    drawn_as: Model | None
    number: int

    def __call__(self, y: np.ndarray) -> np.ndarray:
        own = self.model.recode(self.drawn_as, y) if self.drawn_as else y
        return own.reshape(len(y), -1)[:, self.number]


def build_outlines(given: Sequence[GivenModel], pilot: Columns, n_params: int) -> None:
    """An outline with an open number of outcomes takes it from the truth or its parameters."""
    truth, *rivals = given
    if truth.outline:
        truth.model = truth.outline.build(pilot, n_params=n_params)
    if truth.model:
        count = len(truth.model.outcomes.sets) if truth.model.outcomes else 2
    else:
        count = _count_drawn(pilot)
    for each in rivals:
        each.model = each.outline.build(pilot, count) if each.outline else each.model


def drawn_as(given: Sequence[GivenModel]) -> Model | None:
    """The model whose form the measurements take. A function's follow a rival that has several."""
    if truth := given[0].model:
        return None if truth.outcomes else truth.without_rows()
    several = (each.model for each in given if each.model and each.model.y.ndim > 1)
    return next((model.without_rows() for model in several), None)


def outcome_names(model: Model | None) -> tuple[str, ...]:
    """The columns that hold the outcomes in a study's frames."""
    if isinstance(model, DensityModel) and model.y.ndim > 1:
        return model.left_side.names
    return (OUTCOME,)


def true_outcomes(given: Sequence[GivenModel], pilot: Columns) -> Outcomes | None:
    """None if y is a measurement, or if only the user's functions will read it."""
    if given[0].model:
        return given[0].model.outcomes
    counts = [len(each.model.outcomes.sets) for each in given if each.model and each.model.outcomes]
    if not counts:
        return None
    count = max(*counts, _count_drawn(pilot))
    return Outcomes([str(code) for code in range(count)], [])


def own_codes(
    truth: GivenModel, given: GivenModel, outcomes: Outcomes | None, asked: int | str | None
) -> Classes | None:
    """A model's own code for each true outcome: as the data show it, or else by its structure."""
    assert given.model
    own = given.model.outcomes
    if outcomes is None and own is None:
        _check_same_measurement(truth, given)
        return None
    if outcomes is None or own is None:
        raise InputError(
            f"Of {truth.name} and {given.name}, one models a measurement and the other a choice, "
            "so their likelihoods cannot be compared."
        )
    if given is truth:
        return tuple(range(len(own.sets)))
    codes = _codes_seen(truth, given)
    data_decide = truth.fit and given.fit and given.rows is not None
    if len({*(codes or ())}) < len(own.sets) and not data_decide:
        success = given.outline.outcome if given.outline else None
        codes = _codes_assumed(outcomes, own, asked if success is None else success)
    if len({*(codes or ())}) < len(own.sets):
        raise InputError(
            f"The outcome of {truth.name} does not determine that of {given.name}, so it cannot be "
            "simulated. Fit both to the same rows, and let the rival's outcome be the truth's or "
            "a coarser one."
        )
    return codes


def response_columns(
    given: Sequence[GivenModel], is_coded: bool, form: Model | None
) -> dict[str, Column | Measured]:
    """For each column that a formula reads outcomes from, its value at each true outcome."""
    truth = given[0]
    found: dict[str, Column | Measured] = {}
    for each in given:
        if each.outline or not each.model or not (source := each.model.source):
            continue
        if not is_coded:
            for k, name in enumerate(source.response_names):
                if name in source.frame:
                    found.setdefault(name, Measured(each.model.without_rows(), form, k))
        elif truth.model and _codes_seen(truth, each):
            true_rows, rows = paired_rows(truth, each)
            examples = rows[np.unique(truth.model.y[true_rows], return_index=True)[1]]
            left = source.frame.drop(columns=source.variables)
            found = columns_of(left.iloc[examples]) | found
    return found


def _count_drawn(pilot: Columns) -> int:
    return min(max(len(np.unique(pilot.get(OUTCOME, ()))), 2), _MOST_OUTCOMES)


def _codes_seen(truth: GivenModel, given: GivenModel) -> Classes | None:
    if truth.outline or given.outline or not (truth.model and truth.model.outcomes and given.model):
        return None
    true_rows, rows = paired_rows(truth, given)
    count = len(truth.model.outcomes.sets)
    return classes_seen(truth.model.y[true_rows], given.model.y[rows], count)


def _codes_assumed(truth: Outcomes, own: Outcomes, success: int | str | None) -> Classes | None:
    """By leaves or by number. A binary model counts `success` as 1: by default, the last."""
    if len(truth.leaf_names) == len(own.leaf_names):
        holders = [[c for c, held in enumerate(own.sets) if not t & ~held] for t in truth.sets]
        return tuple(found[0] for found in holders) if all(holders) else None
    if len(truth.sets) == len(own.sets):
        return tuple(range(len(own.sets)))
    if len(own.leaf_names) != 2:
        return None
    recorded = Outcomes(truth.names, [])
    if (leaf := truth.leaf_called(success)) is not None and 1 << leaf in truth.sets:
        success = truth.sets.index(1 << leaf)
    return against_the_rest(recorded, len(truth.sets) - 1 if success is None else success)


def _check_same_measurement(truth: GivenModel, given: GivenModel) -> None:
    """A rival is refitted to the truth's y, so a fit to another, such as its log, is no rival."""
    if not (truth.fit and given.fit and truth.model and given.model):
        return
    a, b = truth.model, given.model
    if given.rows is None and a.source and b.source and a.y.ndim == b.y.ndim:
        is_same = a.source.response == b.source.response
    else:
        true_rows, rows = paired_rows(truth, given)
        is_same = np.allclose(b.recode(a, a.y[true_rows]), b.y[rows], atol=0, equal_nan=True)
    if not is_same:
        raise InputError(
            f"{truth.name} and {given.name} explain different outcomes, so their likelihoods "
            "cannot be compared. Fit both to the same y, on the same scale."
        )
