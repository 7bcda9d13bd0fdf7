"""The truth and the rivals as the user gave them, and the rows that they share."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from nonnest._typing import Integers
from nonnest.errors import InputError
from nonnest.models.curve import Curve
from nonnest.models.least_squares import LeastSquares
from nonnest.models.likelihood_model import LikelihoodModel as Model
from nonnest.outline import Outline
from nonnest.study.design import OUTCOME
from nonnest.study.distributions import Columns, JointDistribution
from nonnest.study.matching import observed_codes, shared_rows
from nonnest.study.populations import Described, Pool, Population, UserDrawn, columns_of
from nonnest.study.terms import own_matrices, vectors_of

MAX_RIVALS = 100


@dataclass(eq=False)
class Entry:
    """A fit, a model, an outline or a function. `rows` are the model's that the study resamples."""

    name: str
    model: Any = None
    fit: Any = None
    outline: Outline | None = None
    function: Callable[..., Any] | None = None
    rows: Integers | None = None


def read_entries(truth: Any, rivals: Any) -> list[Entry]:
    """The truth first. Rivals come one alone, in a list, or in a dict by name."""
    if isinstance(rivals, Mapping):
        others = [_entry(rival, str(name)) for name, rival in rivals.items()]
    else:
        several = isinstance(rivals, Iterable) and not isinstance(rivals, str)
        others = [_entry(rival) for rival in (rivals if several else [rivals])]
    if not 0 < len(others) <= MAX_RIVALS:
        raise InputError(f"rivals must hold from 1 to {MAX_RIVALS} models, not {len(others)}.")
    first, taken = _entry(truth), set()
    for entry in others:
        stem, number = entry.name, 1
        while entry.name in taken:
            number += 1
            entry.name = f"{stem} {number}"
        taken.add(entry.name)
    while first.name in taken:
        first.name = f"true {first.name}"
    return [first, *others]


def read_population(entries: Sequence[Entry], regressors: Any, correlation: Any) -> Population:
    truth = entries[0]
    if correlation is not None and not isinstance(regressors, Mapping):
        raise InputError("correlation applies to regressors given as a dict of distributions.")
    if truth.function:
        if regressors is not None:
            raise InputError("A function as truth draws its own regressors. Leave regressors out.")
        return UserDrawn(truth.function, _variables(entries) | {OUTCOME}, is_truth=True)
    if regressors is None:
        if truth.outline:
            raise InputError(
                'An outline as truth needs regressors=, such as {"x": "normal(0, 1)"}.'
            )
        return _own_rows(entries)
    if isinstance(regressors, Mapping):
        return Described(JointDistribution(regressors, correlation))
    if hasattr(regressors, "columns"):
        return _frame_rows(entries, columns_of(regressors))
    if callable(regressors):
        return UserDrawn(regressors, _variables(entries))
    raise InputError(
        "regressors must be a dict of distributions, a data frame or a function (rng, n), "
        f"not {type(regressors).__name__}."
    )


def paired_rows(truth: Entry, entry: Entry) -> tuple[Integers, Integers]:
    """The same rows in each of two models: those that the study resamples, or else all."""
    if truth.rows is not None and entry.rows is not None:
        return truth.rows, entry.rows
    rows = shared_rows({truth.name: truth.model, entry.name: entry.model})
    return rows[truth.name], rows[entry.name]


def response_columns(entries: Sequence[Entry], is_coded: bool) -> Columns:
    """For each column that a formula reads outcomes from, its value at each true outcome."""
    truth = entries[0]
    found: Columns = {}
    for entry in entries:
        if entry.outline or not entry.model or not (source := entry.model.source):
            continue
        if not is_coded and source.response in source.frame:
            found[source.response] = None
        elif is_coded and truth.model and not truth.outline:
            true_rows, rows = paired_rows(truth, entry)
            y, count = truth.model.y[true_rows], len(truth.model.outcomes.sets)
            if observed_codes(y, entry.model.y[rows], count):
                examples = rows[np.unique(y, return_index=True)[1]]
                left = source.frame.drop(columns=source.variables)
                found = columns_of(left.iloc[examples]) | found
    return found


def _entry(given: Any, name: str | None = None) -> Entry:
    if isinstance(given, Outline):
        return Entry(name or given.kind.__name__.lower(), outline=given)
    model = getattr(given, "model", given)
    if isinstance(model, Model | LeastSquares):
        fit = None if model is given else given
        return Entry(name or type(model).__name__.lower(), model, fit)
    if callable(given) and not isinstance(given, type):
        return Entry(name or getattr(given, "__name__", "model").strip("<>"), function=given)
    raise InputError(
        "The truth and each rival must be one of nonnest's fits or models, an Outline or a "
        f"function, not {type(given).__name__}. For another library's model, give a function "
        "that fits it to a data frame."
    )


def _variables(entries: Sequence[Entry]) -> frozenset[str]:
    """The columns that the right sides of the formulas may use."""
    formulas = [entry.outline or getattr(entry.model, "source", None) for entry in entries]
    return frozenset(name for formula in formulas if formula for name in formula.variables)


def _own_rows(entries: Sequence[Entry]) -> Pool:
    """The rows that all the models can use, with the truth's frequency weights."""
    truth, held = entries[0], [entry for entry in entries if entry.model]
    rows = shared_rows({entry.name: entry.model for entry in held})
    further = _outline_columns(entries, rows[truth.name])
    complete = _complete(further, further) if further else slice(None)
    columns = {name: column[complete] for name, column in further.items()}
    for entry in reversed(held):  # the truth last, so that its columns prevail
        entry.rows = rows[entry.name][complete]
        if source := entry.model.source:
            columns |= columns_of(source.frame[source.variables].iloc[entry.rows])
    for entry in (entry for entry in held if not entry.model.source):
        for name, column in _array_columns(entry.model).items():
            kept = column[entry.rows]
            differs = name in columns and not np.allclose(columns[name], kept)
            columns[f"{entry.name}:{name}" if differs else name] = kept
    _check_exogenous(truth.model.source, columns)
    weights, kept = truth.model.weights, rows[truth.name][complete]
    return Pool(columns, len(kept), None if weights is None else weights[kept].cumsum())


def _outline_columns(entries: Sequence[Entry], rows: Integers) -> Columns:
    """What outlines use of the frame that the truth was fitted to."""
    source, columns = entries[0].model.source, {}
    if source is None:
        return {}
    for name in [name for entry in entries if entry.outline for name in entry.outline.variables]:
        with suppress(InputError):  # Building the outline will name any that is wanting.
            columns[name] = source.column(name)[rows]
    return columns


def _array_columns(model: Any) -> Columns:
    """The regressors of a model without a formula, named after their parameters."""
    vectors = vectors_of(own_matrices(model))
    if isinstance(model, Curve):
        names = getattr(model.x, "columns", [f"x{j + 1}" for j in range(len(vectors))])
    else:
        names = [n for b in model.regressor_equations for n in model.param_names[b.span]]
    return dict(zip(names, vectors, strict=False))


def _check_exogenous(source: Any, columns: Columns) -> None:
    for name in source.frame.columns.difference(source.variables) if source else ():
        if name in columns:
            raise InputError(
                f"A rival uses {name!r} as a regressor, but it is part of the truth's outcome, "
                "which a study simulates. Leave it out of that rival."
            )


def _frame_rows(entries: Sequence[Entry], columns: Columns) -> Pool:
    """The rows of a frame that every model can use, without the outcomes that were observed."""
    used: set[str] = set()
    outcomes = {OUTCOME}
    for entry in entries:
        model = entry.outline.build(columns) if entry.outline else entry.model
        if model and model.source:
            used.update(model.source.variables)
            outcomes.update(model.source.frame.columns)
        elif entry.outline:
            used.update(entry.outline.variables)
    kept, stale = _complete(columns, used), outcomes - used
    return Pool({name: x[kept] for name, x in columns.items() if name not in stale}, len(kept))


def _complete(columns: Columns, used: Container[str]) -> Integers:
    import pandas as pd

    frame = pd.DataFrame(columns, copy=False)
    kept = np.flatnonzero(frame[[name for name in frame if name in used]].notna().all(axis=1))
    if not len(kept):
        raise InputError("No row of the regressors is complete for every model.")
    return kept
