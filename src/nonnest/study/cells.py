"""The grid of a study, and the true parameters at each of its points."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from itertools import product
from math import isfinite, prod
from numbers import Real
from typing import TypeAlias

import numpy as np

from nonnest._typing import Floats
from nonnest.errors import InputError, check_count, option, suggestion
from nonnest.models.base import Model
from nonnest.study.given import GivenModel

Params: TypeAlias = Mapping[str, float] | Sequence[float] | Floats

MAX_CELLS = 10_000
MAX_ROWS = 10**12


def read_grid(n: object, error_sd: object, grid: object) -> list[dict[str, float]]:
    """Every combination of the values, with n varying slowest."""
    if not isinstance(grid, Mapping | None):
        raise InputError(
            "grid must map each parameter's name to its values, such as rho to [0, 0.5]."
        )
    given = dict(grid or {})
    if "n" in given or (error_sd is not None and "error_sd" in given):
        raise InputError("Give n and error_sd as arguments of their own, and not also in grid.")
    given = ({} if error_sd is None else {"error_sd": error_sd}) | given
    axes: dict[str, list[float]] = {
        "n": [check_count("n", whole(size), 2, MAX_ROWS) for size in listed("n", n)]
    }
    for name, values in given.items():
        axes[str(name)] = [_number(name, value) for value in listed(name, values)]
    if min(axes.get("error_sd", [1])) <= 0:
        raise InputError("error_sd must be positive.")
    if (count := prod(map(len, axes.values()))) > MAX_CELLS:
        raise InputError(f"The grid has {count:,} cells; the limit is {MAX_CELLS:,}.")
    for name, values in axes.items():
        if len({*values}) < len(values):
            raise InputError(f"{name} lists a value twice.")
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def count_params(params: Params | None, cell: Mapping[str, float]) -> int:
    """How many of the truth's parameters the user has stated, or put on the grid."""
    if isinstance(params, Mapping | None) or hasattr(params, "to_dict"):
        return len({*dict({} if params is None else params), *cell} - {"n", "error_sd"})  # type: ignore[arg-type]
    return len(listed("params", params))


def stated_params(truth: GivenModel, params: Params | None) -> dict[str, float]:
    """The truth's parameters by name: a fit's own, and then those stated."""
    if not truth.model:
        if params is not None:
            raise InputError(
                f"A function as truth holds its own parameters. Vary them with {option('grid')}."
            )
        return {}
    names = truth.model.param_names
    if not isinstance(params, Mapping | None) and not hasattr(params, "to_dict"):
        values = listed("params", params)
        if len(values) != len(names):
            raise InputError(f"params needs a value for each of {', '.join(names)}.")
        return {name: _number(name, value) for name, value in zip(names, values, strict=True)}
    given = {k: _number(k, v) for k, v in dict({} if params is None else params).items()}  # type: ignore[arg-type]
    if truth.fit and not truth.fit.converged and not {*names} <= {*given}:
        raise InputError(
            f"The truth has the status {truth.fit.status!r}, so it has no estimates to simulate "
            f"from. State every parameter with {option('params')}, or use a fit that converged."
        )
    return (dict(zip(names, truth.fit.params, strict=True)) if truth.fit else {}) | given


def params_at(
    truth: Model | None, stated: Mapping[str, float], cell: Mapping[str, float]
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
        raise InputError(f"{option('params')} must state the truth's {', '.join(missing)}.")
    params = np.array([values[name] for name in names], float)
    return truth.true_params(params, cell.get("error_sd", 1.0))


def listed(name: str, values: object) -> list[object]:
    is_scalar = isinstance(values, str) or getattr(values, "ndim", 1) == 0
    if is_scalar or not isinstance(values, Collection):
        return [values]
    if not 0 < len(values) <= MAX_CELLS:
        raise InputError(f"{name} must list from 1 to {MAX_CELLS:,} values, not {len(values):,}.")
    return list(values)


def whole(size: object) -> object:
    """Counts often come from np.linspace, or are written as 1e4."""
    return int(size) if isinstance(size, float) and size.is_integer() else size


def _number(name: object, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not isfinite(value):
        raise InputError(f"{name} must be a finite number, not {value!r}.")
    return float(value) + 0.0  # -0.0 and 0.0 are one cell
