"""Backward induction, recorded as the steps that the compiled core plays and differentiates."""

import operator
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from nonnest._core import Family
from nonnest.games.game import Decision, mask

Step: TypeAlias = tuple[Any, ...]
_ARITHMETIC = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}
_N_INPUTS = {"index": 0, "constant": 0} | dict.fromkeys(_ARITHMETIC, 2)


class Index(NamedTuple):
    """The value of one of the model's equations."""

    number: int


class GameForm(NamedTuple):
    """All that a game's likelihood depends on, but for the link."""

    decisions: tuple[Decision, ...]
    # (player, leaf, payoff) for every payoff that is not zero.
    payoffs: tuple[tuple[int, int, Index | float], ...]
    log_scales: tuple[Index | None, ...]  # One a player.
    private: bool
    n_indices: int


@lru_cache(maxsize=64)
def tape_family(structure: GameForm, link: str) -> Family:
    """The compiled likelihood of a game."""
    n_leaves = len(structure.decisions) + 1
    return Family.from_tape(trace(structure), structure.n_indices, n_leaves, link)


def trace(structure: GameForm) -> list[Step]:
    """The steps from a row's indices to its log-likelihood."""
    tape = _Tape()
    zero, one = tape.constant(0.0), tape.constant(1.0)
    # Both are keyed by the leaves of a subtree: what a player expects from it, and the sum of
    # the squared probabilities of its leaves.
    worth = {
        (player, range(leaf, leaf + 1)): tape.read(payoff)
        for player, leaf, payoff in structure.payoffs
    }
    squares: dict[range, int] = {}
    total = zero
    for decision in reversed(structure.decisions):
        mover, *sides = decision
        first, second = (worth.get((mover, side), zero) for side in sides)
        side_squares = [squares.get(side, one) for side in sides]
        lead = tape.apply("subtract", second, first)
        if structure.private:
            variance = tape.apply("multiply", tape.apply("add", *side_squares), tape.constant(0.5))
            lead = tape.apply("multiply", lead, tape.rsqrt(variance))
        if (log_scale := structure.log_scales[mover]) is not None:
            precision = tape.record("exp", tape.negate(tape.read(log_scale)))
            lead = tape.apply("multiply", lead, precision)
        total = tape.apply("add", total, tape.record("move", lead, *map(mask, sides)))

        # 1 - F(lead) would lose a small probability, which a large payoff can make count.
        chances = [tape.record("cdf", tape.negate(lead)), tape.record("cdf", lead)]
        for player in range(len(structure.log_scales)):
            values = [worth.get((player, side), zero) for side in sides]
            worth[player, decision.leaves] = tape.dot(chances, values)
        squared = [tape.apply("multiply", chance, chance) for chance in chances]
        squares[decision.leaves] = tape.dot(squared, side_squares)
    return tape.needed_for(total)


class _Tape:
    """Records each distinct step once, and none whose result is known. Values are positions."""

    def __init__(self) -> None:
        self._steps: list[Step] = []
        self._positions: dict[Step, int] = {}

    def record(self, *step: Any) -> int:
        if step not in self._positions:
            self._positions[step] = len(self._steps)
            self._steps.append(step)
        return self._positions[step]

    def constant(self, value: float) -> int:
        return self.record("constant", value)

    def read(self, source: Index | float) -> int:
        return self.record("index", *source) if isinstance(source, Index) else self.constant(source)

    def apply(self, operation: str, a: int, b: int) -> int:
        left, right = self._known(a), self._known(b)
        if left is not None and right is not None:
            return self.constant(_ARITHMETIC[operation](left, right))
        if left is not None and operation != "subtract":
            a, b, right = b, a, left
        if right == (1 if operation == "multiply" else 0):
            return a
        if right == 0:
            return b
        return self.record(operation, a, b)

    def negate(self, a: int) -> int:
        operation, *inputs = self._steps[a]
        if operation == "subtract":
            return self.apply("subtract", *reversed(inputs))
        return self.apply("subtract", self.constant(0.0), a)

    def rsqrt(self, a: int) -> int:
        known = self._known(a)
        return self.record("rsqrt", a) if known is None else self.constant(known**-0.5)

    def dot(self, left: list[int], right: list[int]) -> int:
        products = (self.apply("multiply", a, b) for a, b in zip(left, right, strict=True))
        return self.apply("add", *products)

    def needed_for(self, result: int) -> list[Step]:
        """The steps that `result` depends on, renumbered, with its own last."""
        needed = {result}
        for position in range(result, -1, -1):
            if position in needed:
                needed.update(_inputs(self._steps[position]))
        numbers = {position: number for number, position in enumerate(sorted(needed))}
        steps = []
        for position in numbers:
            step = self._steps[position]
            inputs = [numbers[source] for source in _inputs(step)]
            steps.append((step[0], *inputs, *step[1 + len(inputs) :]))
        return steps

    def _known(self, position: int) -> float | None:
        step = self._steps[position]
        return step[1] if step[0] == "constant" else None


def _inputs(step: Step) -> Step:
    return step[1 : 1 + _N_INPUTS.get(step[0], 1)]
