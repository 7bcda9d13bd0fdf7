"""Every test that applies to a pair, and the one that its verdict rests on."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, TypedDict, cast

from nonnest._typing import Floats
from nonnest.comparison.pair import Pair
from nonnest.comparison.record import CORRECTIONS, Rule
from nonnest.comparison.registry import FOR_REFERENCE, TESTS, verdict_test
from nonnest.comparison.results import DifferenceResult, NestedResult, Result
from nonnest.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


class PairRow(TypedDict):
    """The columns of every pair. Each test adds its own `columns` to them."""

    a: str
    b: str
    relation: str
    outcome: str | None
    test: str | None
    statistic: float | None
    pvalue: float | None
    pvalue_adjusted: float | None
    preferred: str | None
    verdict: str
    difference: float | None
    lower: float | None
    upper: float | None
    n_clusters: int | None
    correction: str


class RowDifferences(NamedTuple):
    """A pair's differences, with the rows' labels and weights if they have any."""

    values: Floats
    labels: pd.Index | None
    weights: Floats | None


@dataclass
class Finding:
    """The tests of one pair. Either `decisive` gives a verdict, or `reason` says why none does.

    `results` holds them all, by the test's name and by its correction if it takes one.
    """

    names: tuple[str, str]
    relation: str
    outcome: str | None = None
    decisive: Result | None = None
    leader: str | None = None
    reason: str | None = None
    correction: str = "none"
    results: dict[tuple[str, str | None], Result] = field(default_factory=dict)
    rows: RowDifferences | None = None

    @property
    def pvalue(self) -> float | None:
        """None for a pair that can give no false verdict, and so costs the others nothing."""
        result = self.decisive
        return None if result is None or result.indistinguishable else result.pvalue

    def row(self, adjusted: float | None, alpha: float) -> PairRow:
        """The pair's figures and verdict, given its p-value among all the pairs."""
        result = self.decisive
        preferred = self.leader if adjusted is not None and adjusted <= alpha else None
        difference = lower = upper = None
        if isinstance(result, DifferenceResult):
            difference, (lower, upper) = result.difference, result.conf_int()
        row: dict[str, object] = {
            "a": self.names[0],
            "b": self.names[1],
            "relation": self.relation,
            "outcome": self.outcome,
            "test": result.test if result else None,
            "statistic": result.statistic if result else None,
            "pvalue": result.pvalue if result else None,
            "pvalue_adjusted": (result.pvalue if adjusted is None else adjusted)
            if result
            else None,
            "preferred": preferred,
            "verdict": self.sentence(preferred, adjusted),
            "difference": difference,
            "lower": lower,
            "upper": upper,
            "n_clusters": result.n_clusters if result else None,
            **self._columns(None),
            "correction": self.correction,
            **self._columns(self.correction),
        }
        for correction in CORRECTIONS:
            row |= {f"{key}_{correction}": x for key, x in self._columns(correction).items()}
        return cast(PairRow, row)

    def sentence(self, preferred: str | None, adjusted: float | None) -> str:
        a, b = self.names
        if self.decisive is None:
            return f"No verdict on {a} and {b}. {self.reason}"
        if adjusted is None:
            return f"Models {a} and {b} are indistinguishable: they fit every row alike."
        p = "p < 1e-300" if adjusted < 1e-300 else f"p = {adjusted:.3g}"
        label = "" if adjusted == self.decisive.pvalue else "Holm's "
        basis = f"({self.decisive.title}, {label}{p})"
        other = b if self.leader == a else a
        if preferred:
            return f"Model {preferred} fits better than model {other} {basis}."
        if isinstance(self.decisive, NestedResult):
            return f"Model {self.leader} adds nothing significant to the simpler {other} {basis}."
        return f"The data do not decide between models {a} and {b} {basis}."

    def _columns(self, correction: str | None) -> dict[str, float | None]:
        return {
            heading: getattr(self.results.get((test.name, correction)), figure, None)
            for test in TESTS.values()
            if test.takes_correction == (correction is not None)
            for heading, figure in test.columns.items()
        }


def examine(pair: Pair, alpha: float, correction: str) -> Finding:
    """Run every test that applies to the pair, in one pass over its rows."""
    circumstances = pair.circumstances
    relation = "collapsed" if circumstances.is_collapsed else circumstances.relation
    finding = Finding(pair.names, relation, pair.outcome, correction=correction)
    decisive = verdict_test(circumstances)
    finding.reason = decisive.objection(circumstances)
    if circumstances.undetermined is not None and finding.reason:
        return finding
    # Unknown nesting is taken on trust only when a nested test is asked for by name.
    others = [t for t in FOR_REFERENCE if circumstances.is_nested or not t.needs_nesting]
    tests = [t for t in dict.fromkeys([decisive, *others]) if not t.objection(circumstances)]
    if not tests:
        return finding
    corrections = CORRECTIONS if circumstances.counts_params else ("none",)
    numbers = pair.reduce(tests, corrections)
    finding.rows = RowDifferences(pair.differences, pair.labels, pair.sampling.weights)
    for test in tests:
        for name in corrections if test.takes_correction else [None]:
            rule = Rule(alpha, correction=name or "none")
            try:
                finding.results[test.name, name] = test.result(numbers, rule, circumstances)
            except InputError as error:  # The figures themselves can rule out a nested test.
                finding.reason = str(error) if test is decisive else finding.reason
    finding.decisive = finding.results.get((decisive.name, None))
    if finding.decisive:
        finding.leader = pair.names[int(decisive.leaders(numbers, Rule(alpha))[0] < 0)]
    return finding
