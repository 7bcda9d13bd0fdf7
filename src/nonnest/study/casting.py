"""From what the user gave to the members of a study and the process that makes its data."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nonnest.comparison.candidates import candidate
from nonnest.errors import InputError
from nonnest.families.outcomes import Outcomes
from nonnest.models.likelihood_model import LikelihoodModel as Model
from nonnest.study import matching
from nonnest.study.design import OUTCOME, Process
from nonnest.study.distributions import Columns
from nonnest.study.entries import Entry, paired_rows, response_columns
from nonnest.study.members import Classes, Compiled, Member, with_rows
from nonnest.study.populations import Pool, Population, Samples
from nonnest.study.scripted import Squares, UserModel
from nonnest.study.terms import (
    Evaluated,
    Stored,
    Terms,
    own_matrices,
    take_rows,
    terms_for_new_rows,
)


def cast(
    entries: Sequence[Entry], population: Population, first_cell: Mapping[str, float], outcome: Any
) -> tuple[Process, dict[str, Member]]:
    """The process, and a member for every entry that is not a function."""
    truth = entries[0]
    pilot = population.pilot(first_cell)
    if truth.function and OUTCOME not in pilot.columns:
        raise InputError(f"A function as truth must return its outcomes in a column {OUTCOME!r}.")
    members: dict[str, Member] = {}
    for entry in entries:
        if entry.outline:
            entry.model = entry.outline.build(pilot.columns)
        if entry.model:
            members[entry.name] = _member(entry, _terms(entry, population, pilot))
    outcomes = _true_outcomes(entries, pilot.columns)
    for entry in entries:
        if entry.model:
            members[entry.name].codes = _codes(truth, entry, outcomes, outcome)
    responses = response_columns(entries, outcomes is not None)
    return Process(population, members.get(truth.name), outcomes, responses), members


def user_member(entry: Entry, process: Process, pilot: Samples) -> UserModel:
    """Try the user's model on the pilot, where an exception is a fault and is not caught."""
    assert entry.function
    seen = candidate(entry.function(process.frame(pilot, 0)))
    if seen.n_params is None or seen.weights is not None or len(seen.llobs) != pilot.y.size:
        raise InputError(
            f"The model {entry.name!r} must return an unweighted fit with `n_params`, and with "
            "`llobs` for every row of its data."
        )
    codes = None
    if process.outcomes:
        codes = tuple(range(len(process.outcomes.sets)))
        if seen.y is not None:
            own = np.unique(seen.y, return_inverse=True)[1]
            codes = matching.observed_codes(pilot.y[0], own, len(codes)) or codes
    return UserModel(
        name=entry.name,
        title="Python model",
        function=entry.function,
        n_params=seen.n_params,
        is_regular=seen.differentiate is not None and not seen.off_peak,
        codes=codes,
    )


def _terms(entry: Entry, population: Population, pilot: Samples) -> Terms:
    model = entry.model
    if entry.rows is not None:
        return Stored([take_rows(matrix, entry.rows) for matrix in own_matrices(model)])
    if not entry.outline and not model.source:
        raise InputError(
            f"{entry.name} was built from arrays, so it has no formula to apply to other "
            "regressors. Give it as an Outline, or build it with from_formula."
        )
    if isinstance(population, Pool):
        return Stored(Evaluated(model).on(pilot.columns) if model.source else own_matrices(model))
    return terms_for_new_rows(model, pilot.columns)


def _member(entry: Entry, terms: Terms) -> Member:
    model = entry.model
    labels = {"name": entry.name, "title": model.title, "param_names": list(model.param_names)}
    if not isinstance(model, Model):
        return _squares(entry, terms, labels)
    if not model.outcomes.is_partition:
        raise InputError(
            f"The outcomes of {entry.name} overlap, so its y cannot be simulated from a leaf. "
            "Give each leaf to one value in observed=."
        )
    if not entry.fit:
        model.check_identified()
    penalty = getattr(entry.fit or entry.outline, "penalty", None)
    if penalty is not None:
        from nonnest.estimation.penalties import make_penalty

        described = model.specification, model.outcomes.sets, model.intercepts
        penalty = make_penalty(penalty, *described)
    empty = [np.empty((0, width)) for width in model.specification.widths]
    shell = with_rows(model, empty, np.empty(0, np.intp))
    return Compiled(
        shell=shell,
        terms=terms,
        penalty=penalty,
        n_params=model.n_params,
        is_regular=penalty is None,
        **labels,
    )


def _squares(entry: Entry, terms: Terms, labels: dict[str, Any]) -> Squares:
    model, shell, spread = entry.model, copy.copy(entry.model), 1.0
    if entry.rows is None and np.ptp(model.sigma):
        raise InputError(
            f"{entry.name} has a sigma for each of its own rows, and so for no others."
        )
    if entry.fit and not model.errors_known:
        residuals = (model.y - model.mean(entry.fit.params)) / model.sigma
        spread = np.average(residuals**2, weights=model.weights) ** 0.5
    if entry.fit and entry.fit.converged and hasattr(shell, "start"):
        shell.start = entry.fit.params
    return Squares(
        shell=shell,
        terms=terms,
        sigma=np.array(model.sigma[0 if entry.rows is None else entry.rows]),
        spread=spread,
        n_params=len(model.param_names) + (not model.errors_known),
        **labels,
    )


def _true_outcomes(entries: Sequence[Entry], pilot: Columns) -> Outcomes | None:
    """None if y is a measurement, or if only the user's own models will read it."""
    if not entries[0].function:
        return getattr(entries[0].model, "outcomes", None)
    counts = [len(entry.model.outcomes.sets) for entry in entries if isinstance(entry.model, Model)]
    if not counts:
        return None
    count = max(*counts, min(len(np.unique(pilot[OUTCOME])), 64))
    return Outcomes([str(code) for code in range(count)], [])


def _codes(truth: Entry, entry: Entry, outcomes: Outcomes | None, asked: Any) -> Classes | None:
    """A model's own code for each true outcome: as the data show it, or else by its structure."""
    if (outcomes is None) == isinstance(entry.model, Model):
        raise InputError(
            f"Of {truth.name} and {entry.name}, one models a measurement and the other a choice, "
            "so their likelihoods cannot be compared."
        )
    if outcomes is None:
        _check_same_measurement(truth, entry)
        return None
    count, own = len(outcomes.sets), entry.model.outcomes
    if entry is truth:
        return tuple(range(count))

    def covers(codes: Classes | None) -> bool:
        return codes is not None and len({*codes}) >= len(own.sets)

    codes = None
    if truth.model and not truth.outline and not entry.outline:
        true_rows, rows = paired_rows(truth, entry)
        codes = matching.observed_codes(truth.model.y[true_rows], entry.model.y[rows], count)
    data_decide = truth.fit and entry.fit and entry.rows is not None
    if not covers(codes) and not data_decide:
        named = (entry.outline.outcome if entry.outline else None, asked, count - 1)
        success = matching.outcome_code(outcomes, next(k for k in named if k is not None))
        codes = matching.assumed_codes(outcomes, own, success)
    if not covers(codes):
        raise InputError(
            f"The outcome of {truth.name} does not determine that of {entry.name}, so it cannot be "
            "simulated. Fit both to the same rows, and let the rival's outcome be the truth's or "
            "a coarser one."
        )
    return codes


def _check_same_measurement(truth: Entry, entry: Entry) -> None:
    """A rival is refitted to the truth's y, so a fit to another, such as its log, is no rival."""
    if not (truth.fit and entry.fit) or entry is truth:
        return
    if entry.rows is None:
        is_same = truth.model.source.response == entry.model.source.response
    else:
        is_same = np.allclose(truth.model.y[truth.rows], entry.model.y[entry.rows], atol=0)
    if not is_same:
        raise InputError(
            f"{truth.name} and {entry.name} explain different outcomes, so their likelihoods "
            "cannot be compared. Fit both to the same y, on the same scale."
        )
