"""Assembling a design, and trying it on a pilot sample before any replication runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nonnest.comparison.coarsening import against_the_rest, class_names
from nonnest.comparison.record import Rule
from nonnest.comparison.registry import verdict_test
from nonnest.errors import InputError, option
from nonnest.families.outcomes import Outcomes
from nonnest.models.base import Model
from nonnest.models.likelihood_model import LikelihoodModel
from nonnest.study import fingerprint, outcome_codes, row_data
from nonnest.study.cells import Params, count_params, params_at, stated_params
from nonnest.study.checkpoint import Json
from nonnest.study.distributions import Columns
from nonnest.study.fitters import CAUSES, Fitter, FunctionFitter, ModelFitter
from nonnest.study.given import GivenModel, formula_variables
from nonnest.study.matchups import GivenTest, Matchup, check_matched, make_matchup
from nonnest.study.populations import Population, ResampledRows
from nonnest.study.runner import Pace
from nonnest.study.simulation import Cell, DataProcess, Simulation, pack

# Small samples can cost far more a row than the pilot did, so the first tasks are kept short.
_CAUTION = 8


@dataclass(frozen=True, eq=False)
class StudyPlan:
    """A simulation with its cells. `description` and `fingerprint` go into its checkpoint."""

    simulation: Simulation
    cells: list[Cell]
    dtype: np.dtype
    pace: Pace
    description: Json
    fingerprint: dict[str, list[float]]


def make_plan(
    given: Sequence[GivenModel],
    population: Population,
    grid: Sequence[Mapping[str, float]],
    *,
    params: Params | None,
    fit_truth: bool,
    tests: Mapping[str, GivenTest] | None,
    outcome: int | str | None,
    rule: Rule,
    search: bool,
) -> StudyPlan:
    fitted = given if fit_truth and not given[0].function else given[1:]
    if len(fitted) < 2:
        raise InputError("The truth is not among the fitted models, so give at least two rivals.")
    process, built = _make_process(given, population, grid[0], params, outcome)
    fitters = [built.get(each.name) or _function_fitter(each, process) for each in fitted]
    stated = stated_params(given[0], params)
    cells = [Cell(values, params_at(given[0].model, stated, values), ()) for values in grid]

    pilot, leaf = process.pilot(cells[0]), _leaf_number(process.outcomes, outcome)
    seen = [fitter.on_pilot(pilot) for fitter in fitters]
    matchups = [
        make_matchup((fitters[0], rival), (seen[0], rival_seen), tests, leaf, rule, search)
        for rival, rival_seen in zip(fitters[1:], seen[1:], strict=True)
    ]
    for matchup in matchups:
        check_matched(matchup.test_names, rule)
    simulation = Simulation(process, tuple(fitters), tuple(matchups), search)
    cells = _with_starts(simulation, cells)

    seconds: dict[str, float] = {}
    trial = simulation.analyse(pilot, cells[0], seconds)
    description = {
        "truth": _describe(process.truth) if process.truth else {"name": given[0].name},
        "regressors": population.describe(),
        "sampling": _describe_sampling(population, given[0]),
        "models": [_describe(fitter) for fitter in fitters],
        "pairs": [
            _describe_matchup(matchup, (seen[0].outcomes, rival.outcomes))
            for matchup, rival in zip(matchups, seen[1:], strict=True)
        ],
        "cells": list(grid),
        "causes": list(CAUSES),
        "search": search,
    }
    return StudyPlan(
        simulation,
        cells,
        pack([{"replication": np.arange(1)} | trial]).dtype,
        Pace(_CAUTION * sum(seconds.values()), pilot.shape[1], simulation.is_compiled),
        description,
        fingerprint.take(simulation, cells[0].params, pilot, trial),
    )


def _make_process(
    given: Sequence[GivenModel],
    population: Population,
    first_cell: Mapping[str, float],
    params: Params | None,
    outcome: int | str | None,
) -> tuple[DataProcess, dict[str, ModelFitter]]:
    """The process, and a fitter for every model that is not a function."""
    truth, columns = given[0], population.pilot(first_cell).columns
    outcome_codes.build_outlines(given, columns, count_params(params, first_cell))
    form = outcome_codes.drawn_as(given)
    names = outcome_codes.outcome_names(form)
    if truth.function and not {*names} <= columns.keys():
        listed = f"{'columns' if names[1:] else 'a column'} {' and '.join(map(repr, names))}"
        raise InputError(f"A function as truth must return its outcomes in {listed}.")
    outcomes, fitters = outcome_codes.true_outcomes(given, columns), {}
    for each in given:
        if each.model:
            data = _row_data(each, each.model, population, columns)
            fitter = fitters[each.name] = _model_fitter(each, each.model, data)
            fitter.codes = outcome_codes.own_codes(truth, each, outcomes, outcome)
            fitter.drawn_as = form
    responses = outcome_codes.response_columns(given, outcomes is not None, form)
    used = formula_variables(given) if population.cluster_design else frozenset()
    process = DataProcess(population, fitters.get(truth.name), outcomes, names, responses, used)
    return process, fitters


def _row_data(
    given: GivenModel, model: Model, population: Population, pilot: Columns
) -> row_data.RowData:
    if given.rows is not None:
        return row_data.StoredRows(row_data.take_rows(model.row_data(), given.rows))
    if not given.outline and not model.source:
        raise InputError(
            f"{given.name} was built from arrays, so it has no formula to apply to other "
            "regressors. Give it as an Outline, or build it with from_formula."
        )
    if isinstance(population, ResampledRows):
        return row_data.StoredRows(model.row_data() if given.outline else model.matrices_for(pilot))
    return row_data.for_new_rows(model, pilot)


def _model_fitter(given: GivenModel, model: Model, data: row_data.RowData) -> ModelFitter:
    if model.outcomes and not model.outcomes.is_partition:
        raise InputError(
            f"The outcomes of {given.name} overlap, so its y cannot be simulated from a leaf. "
            f"Give each leaf to one value in {option('observed')}."
        )
    if not given.fit:
        model.check_identified()
    penalty = getattr(given.fit or given.outline, "penalty", None)
    return ModelFitter(
        name=given.name,
        title=model.title + (f", {penalty} penalty" if penalty else ""),
        param_names=model.param_names,
        is_compiled=model.fits_in_batches,
        model=model.without_rows(),
        row_data=data,
        penalty=model.make_penalty(penalty)
        if penalty and isinstance(model, LikelihoodModel)
        else None,
        estimates=given.fit.params if given.fit and given.fit.converged else None,
        spread=model.spread(given.fit.params) if given.fit else 1.0,
    )


def _function_fitter(given: GivenModel, process: DataProcess) -> FunctionFitter:
    assert given.function
    return FunctionFitter(
        name=given.name, title="Python model", function=given.function, frame=process.frame
    )


def _leaf_number(outcomes: Outcomes | None, outcome: int | str | None) -> int | str | None:
    """The name is the truth's, and other kinds of model may call that leaf something else."""
    if outcome is None:
        return None
    if outcomes is None:
        raise InputError(f"{option('outcome')} applies only to a truth with discrete outcomes.")
    return outcomes.sets[against_the_rest(outcomes, outcome).index(1)].bit_length() - 1


def _with_starts(simulation: Simulation, cells: list[Cell]) -> list[Cell]:
    """Each fit starts near its model's best parameters in the population, whatever n is."""
    found: dict[tuple, tuple] = {}
    started = []
    for cell in cells:
        key = tuple(value for name, value in cell.values.items() if name != "n")
        if key not in found:
            pilot = simulation.process.pilot(cell)
            found[key] = tuple(
                cell.params if fitter is simulation.process.truth else fitter.find_start(pilot)
                for fitter in simulation.fitters
            )
        started.append(cell._replace(starts=found[key]))
    return started


def _describe(fitter: Fitter) -> Json:
    return {
        "name": fitter.name,
        "title": fitter.title,
        "param_names": list(fitter.param_names),
        "codes": None if fitter.codes is None else list(fitter.codes),
    }


def _describe_sampling(population: Population, truth: GivenModel) -> Json:
    rows = population if isinstance(population, ResampledRows) else None
    about: Json = {"has_weights": rows is not None and rows.weights is not None, "clusters": None}
    if design := population.cluster_design:
        sizes, has_sources = design.sizes, rows is not None and rows.clusters is not None
        about["clusters"] = {
            "source": design.column if has_sources else None,
            "are_fixed": rows is not None and rows.keeps_clusters,
            "sizes": [int(sizes.min()), round(float(sizes.mean()), 1), int(sizes.max())],
            "error": None if truth.function else design.error_correlation,
            "regressors": dict(design.regressor_correlations),
        }
    return about


def _describe_matchup(matchup: Matchup, outcomes: Sequence[Outcomes | None]) -> Json:
    sides = zip(outcomes, matchup.views, strict=True)
    return {
        "rival": matchup.circumstances.models[1].name,
        "relation": matchup.circumstances.relation,
        "collapsed_to": next((class_names(o, view) for o, view in sides if o and view), None),
        "tests": matchup.test_names,
        "verdict": verdict_test(matchup.circumstances).name,
    }
