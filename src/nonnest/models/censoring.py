"""What the models share whose measurements are cut off at a limit, or unseen in some rows."""

from math import isfinite, log, nan, pi
from numbers import Real

import numpy as np

from nonnest._typing import Floats
from nonnest.errors import InputError


def check_number(name: str, value: object, is_positive: bool = False) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool) and isfinite(value)
    if not is_number or (is_positive and not float(value) > 0):  # type: ignore[arg-type]
        kind = "positive" if is_positive else "finite"
        raise InputError(f"{name} must be a {kind} number, not {value!r}.")
    return float(value)  # type: ignore[arg-type]


def check_within(name: str, y: Floats, lower: float, upper: float, remedy: str) -> None:
    """Refuse values beyond the limits. Those that miss one only by rounding are moved onto it."""
    for limit in filter(isfinite, (lower, upper)):
        y[np.abs(y - limit) <= 4 * np.spacing(abs(limit))] = limit
    if len(beyond := np.flatnonzero((y < lower) | (y > upper))):
        value = y[beyond[0]]
        side = f"below {lower:.15g}" if value < lower else f"above {upper:.15g}"
        raise InputError(
            f"{name} lies beyond its limits in {len(beyond):,} of {len(y):,} rows: "
            f"{value:.15g} is {side}. {remedy}"
        )


def log_normal_density(e: Floats) -> Floats:
    return -0.5 * e * e - log(2 * pi) / 2


def location_and_log_scale(y: Floats, weights: Floats | None) -> tuple[float, float]:
    """Where to start the mean and the scale of these measurements: NaN, if they cannot say."""
    used = y if weights is None else y[weights > 0]
    spread = used.std() if len(used) else 0.0
    return (used.mean(), log(spread)) if spread > 0 else (nan, nan)
