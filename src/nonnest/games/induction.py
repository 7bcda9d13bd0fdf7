"""Backward induction, as a NumPy function that the tracer turns into a compiled family."""

from collections.abc import Sequence
from functools import lru_cache, partial, reduce
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.special import expit, log_expit

from nonnest._core import Family
from nonnest._typing import Floats
from nonnest.families.tracing import trace_choice
from nonnest.games.game import Decision
from nonnest.special import log_bvn_cdf, log_ndtr, ndtr

_Values: TypeAlias = Floats | float


class EquationValue(NamedTuple):
    """The value of one of the model's equations."""

    number: int


class GameForm(NamedTuple):
    """All that a game's likelihood depends on, but for the link."""

    decisions: tuple[Decision, ...]
    # (player, leaf, payoff) for every payoff that is not zero.
    payoffs: tuple[tuple[int, int, EquationValue | float], ...]
    log_scales: tuple[EquationValue | None, ...]  # One a player.
    private: bool
    n_indices: int


@lru_cache(maxsize=64)
def tape_family(form: GameForm, link: str) -> Family:
    """The compiled likelihood of a game."""
    return trace_choice(partial(leaf_logs, form, link), ("identity",) * form.n_indices, link)


def leaf_logs(form: GameForm, link: str, *indices: Floats) -> list[_Values]:
    """The log-probability of each leaf."""
    # Both are keyed by the leaves of a subtree: what each player expects from it, and the sum of
    # the squared probabilities of its leaves.
    worth: dict[range, dict[int, _Values]] = {}
    squares: dict[range, _Values] = {}
    for player, leaf, payoff in form.payoffs:
        value = indices[payoff.number] if isinstance(payoff, EquationValue) else payoff
        worth.setdefault(range(leaf, leaf + 1), {})[player] = value
    move_logs: dict[range, _Values] = {}
    for decision in reversed(form.decisions):
        mover, sides = decision
        values = [worth.get(side, {}) for side in sides]
        side_squares = [squares.get(side, 1.0) for side in sides]
        precision: _Values = 1.0
        if form.private:
            precision = np.sqrt(2 / sum(side_squares))
        if (log_scale := form.log_scales[mover]) is not None:
            precision = precision * np.exp(-indices[log_scale.number])
        logs, chances = _choose([value.get(mover, 0.0) for value in values], precision, link)
        move_logs.update(zip(sides, logs, strict=True))
        worth[decision.leaves] = {
            player: _dot(chances, [value.get(player, 0.0) for value in values])
            for player in sorted({player for value in values for player in value})
        }
        if form.private:
            squares[decision.leaves] = _dot([chance * chance for chance in chances], side_squares)
    everything = form.decisions[0].leaves
    reach: dict[range, _Values] = {everything: 0.0}
    for decision in form.decisions:
        reach.update({side: reach[decision.leaves] + move_logs[side] for side in decision.sides})
    return [reach[range(leaf, leaf + 1)] for leaf in everything]


def _choose(
    values: Sequence[_Values], precision: _Values, link: str
) -> tuple[list[_Values], list[_Values]]:
    """The log-probabilities and probabilities of moves with these expected payoffs."""
    if len(values) == 2:
        lead = (values[1] - values[0]) * precision
        log_cdf, cdf = (log_ndtr, ndtr) if link == "probit" else (log_expit, expit)
        # 1 - F(lead) would lose a small probability, which a large payoff can make count.
        return [log_cdf(-lead), log_cdf(lead)], [cdf(-lead), cdf(lead)]
    if link == "logit":
        leads = [0.0, *((value - values[0]) * precision for value in values[1:])]
        total = reduce(np.logaddexp, leads)
        logs = [lead - total for lead in leads]
    else:
        # A move's leads over the two others share its own error, and so are correlated by 1/2.
        logs = [
            log_bvn_cdf((own - values[j - 1]) * precision, (own - values[j - 2]) * precision, 0.5)
            for j, own in enumerate(values)
        ]
    return logs, [np.exp(log) for log in logs]


def _dot(left: Sequence[_Values], right: Sequence[_Values]) -> _Values:
    return reduce(np.add, [a * b for a, b in zip(left, right, strict=True)])
