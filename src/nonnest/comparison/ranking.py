"""Many models, each against the leader: the confidence set, and whether there is a best."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import copy
from functools import cached_property
from typing import TypedDict

import numpy as np

from nonnest.comparison.differences import Numbers
from nonnest.comparison.pair import Pair
from nonnest.comparison.record import Rule
from nonnest.comparison.registry import distance_test, verdict_test

# Two models' pair, or the reason why they cannot meet.
PairOf = Callable[[str, str], Pair | str]


class Place(TypedDict):
    """One model's row of a ranking. `gap` is its log-likelihood a row less the leader's."""

    name: str
    gap: float | None
    lower: float | None
    upper: float | None
    outcome: str | None
    test: str | None
    pvalue: float | None
    in_set: bool
    reason: str | None


class Contest:
    """A rival against the leader, with no more work than its verdict and its gap need."""

    def __init__(self, pair: Pair | str) -> None:
        self.numbers: Numbers = {}
        self._side = 1  # the leader's: 1 for the first of the pair, -1 for the second
        if isinstance(pair, str):
            self.reason: str | None = pair
            self.outcome, self.is_measured = None, False
            return
        self.circumstances, self.outcome = pair.circumstances, pair.outcome
        self.verdict, self.distance = (
            verdict_test(pair.circumstances),
            distance_test(pair.circumstances),
        )
        self.reason = self.verdict.objection(pair.circumstances)
        tests = [t for t in {self.verdict, self.distance} if not t.objection(pair.circumstances)]
        self.is_measured = self.distance in tests
        if tests:
            self.numbers = pair.reduce(tests)

    @property
    def gap(self) -> float:
        """How far the rival is ahead in all, less what estimation adds. NaN if there is no test."""
        if not self.is_measured:
            return np.nan
        lead = self.distance.leads(self.numbers, Rule())[0]
        return 0.0 if self.numbers["identical"][0] else -self._side * float(lead)

    def reversed(self) -> Contest:
        """The same contest, once the rival has become the leader."""
        other = copy(self)
        other._side = -self._side
        return other

    @property
    def is_one_sided(self) -> bool:
        """Whether the verdict can prefer only one of the models, as for a nested pair."""
        return not self.reason and self.verdict.needs_nesting

    def is_lost(self, alpha: float) -> bool:
        """Whether the verdict at this level prefers the leader."""
        return not self.reason and self.verdict.choices(self.numbers, Rule(alpha))[0] == self._side

    def place(self, name: str, alpha: float, in_set: bool) -> Place:
        place = _empty_place(name, in_set)
        place["outcome"], place["reason"] = self.outcome, self.reason
        if not self.reason:
            place["test"] = self.verdict.name
        if self.is_measured:
            result = self.distance.result(self.numbers, Rule(alpha), self.circumstances)
            place["gap"] = -self._side * result.difference
            place["lower"], place["upper"] = sorted(-self._side * end for end in result.conf_int())
            place["pvalue"] = result.pvalue if self.verdict is self.distance else None
        if not self.reason and self.verdict is not self.distance:
            pvalue = float(self.verdict.pvalues(self.numbers, Rule(alpha))[0])
            place["pvalue"] = None if np.isnan(pvalue) else pvalue
        return place


class Ranking:
    """The models in order, behind a leader that no rival is estimated to fit better.

    `merit` says which to try as leader first, and orders the models that no test can place.
    """

    def __init__(
        self, merit: Mapping[str, tuple[float, ...]], pair_of: PairOf, alpha: float
    ) -> None:
        self.alpha = alpha
        by_merit = sorted(merit, key=merit.__getitem__, reverse=True)
        challenger, tried = by_merit[0], set()
        earlier: dict[str, Contest] = {}
        # Gaps on different outcomes need not add up, so no model is tried twice.
        while challenger not in tried:
            tried.add(leader := challenger)
            others = (name for name in by_merit if name != leader)
            contests = {
                name: earlier.get(name) or Contest(pair_of(leader, name)) for name in others
            }
            gaps = {name: np.nan_to_num(c.gap, nan=-np.inf) for name, c in contests.items()}
            rivals = sorted(contests, key=gaps.__getitem__, reverse=True)
            top = rivals[0]
            ahead = [top] if gaps[top] > 0 and merit[top][0] == merit[leader][0] else []
            # A nested pair may have a verdict, and yet no gap that can be measured.
            unmeasured = (name for name in rivals if not contests[name].is_measured)
            ahead += [name for name in unmeasured if contests[name].reversed().is_lost(alpha)]
            if ahead:
                challenger, earlier = ahead[0], {leader: contests[ahead[0]].reversed()}
        self.leader, self.names = leader, [leader, *rivals]
        self._contests = {name: contests[name] for name in rivals}
        self._places: dict[str, Place] = {}

    @cached_property
    def best(self) -> str | None:
        """A winner has to beat every rival, which a false one does less often than `alpha`."""
        has_won = all(contest.is_lost(self.alpha) for contest in self._contests.values())
        return self.leader if has_won else None

    def cutoff(self, is_one_sided: bool) -> float:
        """The p-value at which the leader rules a rival out.

        The best model is ruled out only if one of its rivals beats it, so those share `alpha`.
        A two-sided test spends only half of its level on that side.
        """
        return self.alpha * min((1 if is_one_sided else 2) / len(self._contests), 1)

    @cached_property
    def confidence_set(self) -> list[str]:
        if self.best:
            return [self.best]
        contests = self._contests.items()
        kept = [name for name, each in contests if not each.is_lost(self.cutoff(each.is_one_sided))]
        return [self.leader, *kept]

    def place(self, name: str) -> Place:
        if name == self.leader:
            return _empty_place(name, True) | {"gap": 0.0}
        if name not in self._places:
            in_set = name in self.confidence_set
            self._places[name] = self._contests[name].place(name, self.alpha, in_set)
        return self._places[name]


def _empty_place(name: str, in_set: bool) -> Place:
    return Place(
        name=name,
        gap=None,
        lower=None,
        upper=None,
        outcome=None,
        test=None,
        pvalue=None,
        in_set=in_set,
        reason=None,
    )
