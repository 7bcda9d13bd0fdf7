"""The law of the proposer's best offer in the ultimatum game.

Its distribution function is G(y) = L(lead(y)), where L is the logistic one. An offer outside the
pie is moved to its nearer end.
"""

from __future__ import annotations

import numpy as np
from scipy.special import wrightomega

from nonnest._typing import Floats


def lead(
    offer: Floats, pie: float, r1: Floats, r2: Floats, log_s1: Floats, log_s2: Floats
) -> tuple[Floats, Floats]:
    """The log-odds that the best offer is below `offer`, and that `offer` is accepted."""
    appeal = (offer - r2) * np.exp(-log_s2)
    return (offer - pie + r1 + np.exp(log_s2) + np.exp(appeal + log_s2)) * np.exp(-log_s1), appeal


def best_offer(
    error: Floats, pie: float, r1: Floats, r2: Floats, log_s1: Floats, log_s2: Floats
) -> Floats:
    """The offer whose lead is `error`, within the pie."""
    s2 = np.exp(log_s2)
    total = (pie + np.exp(log_s1) * error - r1 - r2) / s2 - 1
    odds = wrightomega(total)  # It solves log(odds) + odds = total.
    appeal = np.where(odds > 1, np.log(np.maximum(odds, 1)), total - odds)
    return np.clip(r2 + s2 * appeal, 0, pie)
