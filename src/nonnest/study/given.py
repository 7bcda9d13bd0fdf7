"""The truth and the rivals as the user gave them, and the rows that they share."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from nonnest._typing import Integers
from nonnest.comparison.alignment import common_rows
from nonnest.errors import InputError, option
from nonnest.inference.fit import Fit
from nonnest.models.base import Model
from nonnest.models.curve import Curve
from nonnest.outline import Outline
from nonnest.study.distributions import Columns, Correlation, JointDistribution
from nonnest.study.populations import (
    OUTCOME,
    DescribedRegressors,
    FunctionDrawn,
    Population,
    ResampledRows,
    columns_of,
)
from nonnest.study.row_data import vectors_of

MAX_RIVALS = 100


@dataclass(eq=False)
class GivenModel:
    """A fit, a model, an outline or a function. `rows` are the model's that the study resamples."""

    name: str
    model: Model | None = None
    fit: Fit | None = None
    outline: Outline | None = None
    function: Callable[..., object] | None = None
    rows: Integers | None = None


def read_models(truth: object, rivals: object) -> list[GivenModel]:
    """The truth first. Rivals come one alone, in a list, or in a dict by name."""
    if isinstance(rivals, Mapping):
        others = [_read_model(rival, str(name)) for name, rival in rivals.items()]
    else:
        listed = (
            rivals if isinstance(rivals, Iterable) and not isinstance(rivals, str) else [rivals]
        )
        others = [_read_model(rival) for rival in listed]
    if not 0 < len(others) <= MAX_RIVALS:
        raise InputError(f"rivals must hold from 1 to {MAX_RIVALS} models, not {len(others)}.")
    first, taken = _read_model(truth), set()
    for each in others:
        stem, number = each.name, 1
        while each.name in taken:
            number += 1
            each.name = f"{stem} {number}"
        taken.add(each.name)
    while first.name in taken:
        first.name = f"true {first.name}"
    return [first, *others]


def read_population(
    given: Sequence[GivenModel], regressors: object, correlation: Correlation
) -> Population:
    truth = given[0]
    if correlation is not None and not isinstance(regressors, Mapping):
        raise InputError("correlation applies to regressors given as a dict of distributions.")
    if truth.function:
        if regressors is not None:
            raise InputError("A function as truth draws its own regressors. Leave regressors out.")
        return FunctionDrawn(truth.function, formula_variables(given) | {OUTCOME}, is_truth=True)
    if regressors is None:
        if not truth.model:
            raise InputError(
                f"A truth without data needs {option('regressors')}, with a distribution such as "
                '"normal(0, 1)" for each.'
            )
        return _own_rows(given, truth.model)
    if isinstance(regressors, Mapping):
        return DescribedRegressors(JointDistribution(regressors, correlation))
    if hasattr(regressors, "columns"):
        return _frame_rows(given, columns_of(regressors))
    if callable(regressors):
        return FunctionDrawn(regressors, formula_variables(given))
    raise InputError(
        "regressors must be a dict of distributions, a data frame or a function (rng, n), "
        f"not {type(regressors).__name__}."
    )


def paired_rows(truth: GivenModel, rival: GivenModel) -> list[Integers]:
    """The same rows in each of two models: those that the study resamples, or else all."""
    if truth.rows is not None and rival.rows is not None:
        return [truth.rows, rival.rows]
    return _shared_rows([truth, rival])


def _read_model(given: object, name: str | None = None) -> GivenModel:
    if isinstance(given, Outline):
        return GivenModel(name or given.name, outline=given)
    model = given.model if isinstance(given, Fit) else given
    if isinstance(model, Model):
        fit = given if isinstance(given, Fit) else None
        return GivenModel(name or type(model).__name__.lower(), model, fit)
    if callable(given) and not isinstance(given, type):
        return GivenModel(name or getattr(given, "__name__", "model").strip("<>"), function=given)
    raise InputError(
        "The truth and each rival must be one of nonnest's fits or models, an Outline or a "
        f"function, not {type(given).__name__}. For another library's model, give a function "
        "that fits it to a data frame."
    )


def _shared_rows(given: Sequence[GivenModel]) -> list[Integers]:
    """Where each model holds the rows that all of them hold, in the order of the first."""
    models = [each.model for each in given if each.model]
    sources = [model.source for model in models if model.source]
    if len(sources) == len(models):
        rows = common_rows(sources)
        if not len(rows[0]):
            raise InputError("The models have no rows in common. Fit them all to the same data.")
        return rows
    if len({model.n_rows for model in models}) > 1:
        listed = ", ".join(f"{each.name} has {each.model.n_rows:,}" for each in given if each.model)
        raise InputError(f"Models built from arrays must hold the same rows, but {listed}.")
    return [np.arange(model.n_rows) for model in models]


def formula_variables(given: Sequence[GivenModel]) -> frozenset[str]:
    """The columns that the right sides of the formulas may use."""
    formulas = [each.outline or getattr(each.model, "source", None) for each in given]
    return frozenset(name for formula in formulas if formula for name in formula.variables)


def _own_rows(given: Sequence[GivenModel], truth: Model) -> ResampledRows:
    """The rows that all the models can use, with the truth's weights."""
    held = [(each, each.model) for each in given if each.model]
    rows = _shared_rows(given)
    for each, model in held:
        if model.weight_type == "sampling" and truth.weight_type != "sampling":
            raise InputError(
                f"{each.name} has sampling weights, but the truth, whose rows a study draws, has "
                f"none. Give both the same {option('weights')}."
            )
    if truth.weights is not None:
        rows = [own[truth.weights[rows[0]] > 0] for own in rows]
    further = _outline_columns(given, truth, rows[0])
    complete = _complete(further, further) if further else slice(None)
    columns = {name: column[complete] for name, column in further.items()}
    # The truth comes last, so that its columns prevail.
    for (each, model), own in reversed(list(zip(held, rows, strict=True))):
        each.rows = own[complete]
        if source := model.source:
            columns |= columns_of(source.frame[source.variables].iloc[each.rows])
    for each, model in held:
        for name, column in _array_columns(model).items():
            kept = column[each.rows]
            differs = name in columns and not np.allclose(columns[name], kept)
            columns[f"{each.name}:{name}" if differs else name] = kept
    for name in (
        truth.source.frame.columns.difference(truth.source.variables) if truth.source else ()
    ):
        if name in columns:
            raise InputError(
                f"A rival uses {name!r} as a regressor, but it is part of the truth's outcome, "
                "which a study simulates. Leave it out of that rival."
            )
    kept = rows[0][complete]
    weights = None if truth.weights is None else truth.weights[kept]
    if truth.weight_type == "sampling":
        return ResampledRows(columns, len(kept), weights=weights)
    return ResampledRows(columns, len(kept), frequencies=weights)


def _outline_columns(given: Sequence[GivenModel], truth: Model, rows: Integers) -> Columns:
    """What outlines use of the frame that the truth was fitted to."""
    columns = {}
    for name in [name for each in given if each.outline for name in each.outline.variables]:
        if truth.source:
            with suppress(InputError):  # Building the outline will name any that is wanting.
                columns[name] = truth.source.column(name)[rows]
    return columns


def _array_columns(model: Model) -> Columns:
    """The regressors of a model without a formula, named after their parameters."""
    if model.source:
        return {}
    if isinstance(model, Curve):
        if np.shape(model.x)[:1] != model.y.shape:
            raise InputError("To resample its rows, a curve's x must have one row for each y.")
        vectors = vectors_of([model.x])
        names = getattr(model.x, "columns", [f"x{j + 1}" for j in range(len(vectors))])
        return dict(zip(names, vectors, strict=True))
    vectors, spans = vectors_of(model.matrices()), (b.span for b in model.given_blocks)
    return {k: x for s in spans for k, x in zip(model.param_names[s], vectors[s], strict=True)}


def _frame_rows(given: Sequence[GivenModel], columns: Columns) -> ResampledRows:
    """The rows of a frame that every model can use, without the outcomes that were observed."""
    used, outcomes = set(), {OUTCOME}
    for each in given:
        model = each.outline.build(columns) if each.outline else each.model
        if model and model.source:
            used.update(model.source.variables)
            outcomes.update(model.source.frame.columns)
        elif each.outline:
            used.update(each.outline.variables)
    kept, stale = _complete(columns, used), outcomes - used
    return ResampledRows(
        {name: x[kept] for name, x in columns.items() if name not in stale}, len(kept)
    )


def _complete(columns: Columns, used: Container[str]) -> Integers:
    import pandas as pd

    frame = pd.DataFrame(columns, copy=False)
    kept = np.flatnonzero(frame[[name for name in frame if name in used]].notna().all(axis=1))
    if not len(kept):
        raise InputError("No row of the regressors is complete for every model.")
    return kept
