"""The grid of a study, and the true parameters at each of its points."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import product
from math import isfinite, prod
from numbers import Real
from typing import Any

import numpy as np

from nonnest._typing import Floats
from nonnest.errors import InputError, check_count, suggestion
from nonnest.study.entries import Entry
from nonnest.study.members import Compiled, Member
from nonnest.study.scripted import Squares

MAX_CELLS = 10_000
MAX_ROWS = 10**12


def read_grid(n: Any, error_sd: Any, grid: Any) -> list[dict[str, float]]:
    """Every combination of the values, with n varying slowest."""
    if not isinstance(grid, Mapping | None):
        raise InputError('grid must map parameters to their values, as in {"rho": [0, 0.5]}.')
    given = dict(grid or {})
    if "n" in given or (error_sd is not None and "error_sd" in given):
        raise InputError("Give n and error_sd as arguments of their own, and not also in grid.")
    given = ({} if error_sd is None else {"error_sd": error_sd}) | given
    axes: dict[str, list[Any]] = {
        "n": [check_count("n", whole(size), 2, MAX_ROWS) for size in _listed("n", n)]
    }
    for name, values in given.items():
        axes[str(name)] = [_number(name, value) for value in _listed(name, values)]
    if min(axes.get("error_sd", [1])) <= 0:
        raise InputError("error_sd must be positive.")
    if (count := prod(map(len, axes.values()))) > MAX_CELLS:
        raise InputError(f"The grid has {count:,} cells; the limit is {MAX_CELLS:,}.")
    for name, values in axes.items():
        if len({*values}) < len(values):
            raise InputError(f"{name} lists a value twice.")
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def stated_params(truth: Entry, params: Any) -> dict[str, float]:
    """The truth's parameters by name: a fit's own, and then those stated."""
    if truth.function:
        if params is not None:
            raise InputError("A function as truth holds its own parameters. Vary them with grid=.")
        return {}
    names = truth.model.param_names
    if not isinstance(params, Mapping | None) and not hasattr(params, "to_dict"):
        values = _listed("params", params)
        if len(values) != len(names):
            raise InputError(f"params needs a value for each of {', '.join(names)}.")
        return {name: _number(name, value) for name, value in zip(names, values, strict=True)}
    given = {} if params is None else {k: _number(k, v) for k, v in params.items()}
    if truth.fit and not truth.fit.converged and not {*names} <= {*given}:
        raise InputError(
            f"The truth has the status {truth.fit.status!r}, so it has no estimates to simulate "
            "from. State every parameter with params=, or use a fit that converged."
        )
    return (dict(zip(names, truth.fit.params, strict=True)) if truth.fit else {}) | given


def params_at(
    truth: Member | None, stated: Mapping[str, float], cell: Mapping[str, float]
) -> Floats | None:
    """What the truth's estimates should recover at this point of the grid."""
    if truth is None:
        return None
    names = truth.param_names
    values = {**stated, **{k: v for k, v in cell.items() if k not in ("n", "error_sd")}}
    if unknown := [name for name in values if name not in names]:
        raise InputError(
            f"The truth has no parameter {unknown[0]!r}.{suggestion(unknown[0], names)} "
            f"Its parameters are {', '.join(names)}."
        )
    if missing := [name for name in names if name not in values]:
        raise InputError(f"params must state the truth's {', '.join(missing)}.")
    if isinstance(truth, Compiled):
        truth.shell.check_params([values[name] for name in names])
    error_sd = cell.get("error_sd", 1.0)
    if error_sd != 1 and _has_fixed_scale(truth):
        raise InputError(
            "The truth's fixed payoffs or known errors set its scale, so error_sd cannot vary. "
            "Put a parameter, such as its scale equation's intercept, on the grid."
        )
    return truth.true_params(np.array([values[name] for name in names], float), error_sd)


def _has_fixed_scale(truth: Member) -> bool:
    if isinstance(truth, Squares):
        return truth.shell.errors_known
    plan = getattr(truth.shell, "layout", None) if isinstance(truth, Compiled) else None
    return plan is not None and any(isinstance(p, Real) and p for p in plan.payoffs.values())


def _listed(name: str, values: Any) -> list[Any]:
    several = hasattr(values, "__len__") and getattr(values, "ndim", 1) > 0
    if isinstance(values, str) or not several:
        return [values]
    if not 0 < len(values) <= MAX_CELLS:
        raise InputError(f"{name} must list from 1 to {MAX_CELLS:,} values, not {len(values):,}.")
    return list(values)


def whole(size: Any) -> Any:
    """Counts often come from np.linspace, or are written as 1e4."""
    return int(size) if isinstance(size, float) and size.is_integer() else size


def _number(name: object, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not isfinite(value):
        raise InputError(f"{name} must be a finite number, not {value!r}.")
    return float(value) + 0.0  # -0.0 and 0.0 are one cell
