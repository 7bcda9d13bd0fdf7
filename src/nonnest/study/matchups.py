"""The first model against one rival: the tests that `compare` would run, for a whole batch."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import TypeAlias

import numpy as np

from nonnest._typing import Floats
from nonnest.comparison.alignment import has_leaves
from nonnest.comparison.candidates import Candidate, frame_origin
from nonnest.comparison.circumstances import Circumstances
from nonnest.comparison.coarsening import Classes
from nonnest.comparison.differences import Numbers
from nonnest.comparison.pair import Pair
from nonnest.comparison.reading import candidate
from nonnest.comparison.record import Choices, Rule, Test
from nonnest.comparison.reduction import join, reduce_rows
from nonnest.comparison.registry import TESTS, usual_tests, verdict_test
from nonnest.errors import InputError, check_choice, option
from nonnest.study.fitters import Fits, Fitter, FunctionFitter

# In place of a test's name, for one that the user wrote.
OWN = "own"
OwnTest: TypeAlias = Callable[[object, object], object]
GivenTest: TypeAlias = str | OwnTest

_SIDES = {"a": 1, "b": -1, None: 0}


@dataclass(frozen=True, eq=False)
class Matchup:
    """`tests` are by label. `views` are the classes to which each side is collapsed, if it is.

    Where a function's fits bring their own clusters, weights or order of rows, each replication
    goes through `Pair`, and `blank` holds the numbers of one that fails.
    """

    circumstances: Circumstances
    tests: Mapping[str, GivenTest]
    views: tuple[Classes | None, Classes | None]
    rule: Rule
    outcome: int | str | None
    blank: Numbers | None = None

    @property
    def test_names(self) -> dict[str, str]:
        return {label: OWN if callable(test) else test for label, test in self.tests.items()}

    @property
    def own_tests(self) -> dict[str, OwnTest]:
        return {label: test for label, test in self.tests.items() if callable(test)}

    @property
    def built_in(self) -> list[Test]:
        return [TESTS[name] for name in dict.fromkeys(self.test_names.values()) if name != OWN]

    def reduce(self, a: Fits, b: Fits) -> Numbers:
        """The numbers to keep, from which `choices` follow under any rule."""
        count = len(a.results.status)
        if self.blank is None:
            sides = a.batches[self.views[0]], b.batches[self.views[1]]
            numbers = reduce_rows(*sides, self.built_in, self.circumstances)
        else:
            numbers = join(list(self._one_by_one(a, b, self.blank)))
        for test in self.built_in:
            if test.is_simulated:
                numbers[f"{test.name}_choice"] = test.choices(numbers, self.rule)
                numbers["decided_at"] = np.tile((self.rule.alpha, self.rule.direction), (count, 1))
        if tests := self.own_tests:
            numbers[OWN] = np.full((count, len(tests), 3), np.nan)
            for i in np.flatnonzero(np.isfinite(numbers["lr"])).tolist():
                fits = a.single(i), b.single(i)
                numbers[OWN][i] = [_read_result(label, f(*fits)) for label, f in tests.items()]
        return numbers

    def _one_by_one(self, a: Fits, b: Fits, blank: Numbers) -> Iterator[Numbers]:
        for i, has_failed in enumerate(a.results.status | b.results.status):
            numbers, reason = blank, "A fit failed."
            try:
                if not has_failed:
                    pair = _pair(candidate(a.single(i)), candidate(b.single(i)), self.outcome)
                    numbers = pair.reduce(self.built_in)
            except InputError as error:  # `compare` would give no verdict.
                reason = str(error)
            if not numbers:
                raise InputError(f"The models cannot be compared on a pilot sample. {reason}")
            if not blank:  # The pilot comes first, and shows the fields.
                blank |= {
                    name: np.full_like(x, np.nan if x.dtype.kind == "f" else 0)
                    for name, x in numbers.items()
                }
            yield numbers


def make_matchup(
    fitters: Sequence[Fitter],
    pilots: Sequence[Candidate],
    tests: Mapping[str, GivenTest] | None,
    outcome: int | str | None,
    rule: Rule,
) -> Matchup:
    """Learn from the pilot which tests apply, and tell both fitters what those need of them."""
    names = fitters[0].name, fitters[1].name
    try:
        pair = _pair(pilots[0], pilots[1], outcome, names)
        matchup = Matchup(
            pair.circumstances, _chosen(tests, pair.circumstances), pair.classes, rule, outcome
        )
    except InputError as error:
        raise InputError(f"For {names[0]} against {names[1]}: {error}") from None
    sides = list(zip(fitters, pair.classes, strict=True))
    is_own_sampling = pair.sampling.weights is not None or pair.sampling.clusters is not None
    is_collapsed_function = any(view and isinstance(f, FunctionFitter) for f, view in sides)
    is_restricted = pair.circumstances.restriction is not None
    if is_own_sampling or is_collapsed_function or is_restricted or pair.order is not None:
        return replace(matchup, blank={})
    derivatives = any(test.needs_scores for test in matchup.built_in)
    for fitter, view in sides:
        fitter.derivatives |= derivatives
        needed = [view, None] if derivatives else [view]
        fitter.views = list(dict.fromkeys([*fitter.views, *needed]))
    return matchup


def read_tests(tests: object) -> dict[str, GivenTest] | None:
    """Tests by label, from a name or a function, a list of them, or a dict."""
    if tests is None:
        return None
    if not isinstance(tests, Mapping):
        listed = tests if isinstance(tests, list | tuple) else [tests]
        tests = {getattr(test, "__name__", str(test)).strip("<>"): test for test in listed}
        if len(tests) < len(listed):
            raise InputError("Two tests have the same name. Give tests as a dict, by label.")
    if not tests:
        raise InputError("tests is empty. Name at least one.")
    for test in tests.values():
        if not callable(test):
            check_choice("Each test", test, ("verdict", *TESTS))
    return {str(label): test if callable(test) else str(test) for label, test in tests.items()}


def choices(numbers: Numbers, test_names: Mapping[str, str], label: str, rule: Rule) -> Choices:
    """A test's choice in each replication: 1 for the first model, -1 for the rival, or 0."""
    name = test_names[label]
    if name == OWN:
        _, pvalue, leader = _own_results(numbers, test_names, label)
        chosen = np.where(pvalue <= rule.alpha, leader, 0).astype(np.int8)
        return chosen * (chosen != -rule.direction)
    stored = numbers.get(f"{name}_choice")
    if stored is not None and (numbers["decided_at"] == (rule.alpha, rule.direction)).all():
        return stored
    return TESTS[name].choices(numbers, rule)


def statistics(numbers: Numbers, test_names: Mapping[str, str], label: str, rule: Rule) -> Floats:
    if test_names[label] == OWN:
        return _own_results(numbers, test_names, label)[0]
    return TESTS[test_names[label]].statistics(numbers, rule)


def check_matched(test_names: Mapping[str, str], rule: Rule) -> None:
    able = [name for name, test in TESTS.items() if test.can_match]
    if rule.matched and not {*test_names.values()} <= {*able}:
        raise InputError(f"{option('matched', True)} applies only to the tests {able}.")


def _pair(
    a: Candidate, b: Candidate, outcome: int | str | None, names: tuple[str, str] = ("a", "b")
) -> Pair:
    """A fit to arrays holds the rows of the study's frame, which are numbered in order."""
    if origin := a.origin or b.origin:
        import pandas as pd

        frame = pd.DataFrame(index=range(len(origin.labels)))
        for each in (a, b):
            each.origin = each.origin or frame_origin(frame, frame.index, [])
    return Pair(a, b, outcome if has_leaves(a) or has_leaves(b) else None, names=names)


def _chosen(
    tests: Mapping[str, GivenTest] | None, circumstances: Circumstances
) -> dict[str, GivenTest]:
    """The tests by label, with the verdict under its own name."""
    verdict = verdict_test(circumstances).name
    if tests is None:
        tests = {test.name: test.name for test in usual_tests(circumstances)} or {verdict: verdict}
    chosen = {
        verdict if label == "verdict" else label: verdict if test == "verdict" else test
        for label, test in tests.items()
    }
    for name in chosen.values():
        if isinstance(name, str) and (objection := TESTS[name].objection(circumstances)):
            raise InputError(f"the test {name!r} does not apply. {objection}")
    return chosen


def _own_results(numbers: Numbers, test_names: Mapping[str, str], label: str) -> Floats:
    position = [each for each, name in test_names.items() if name == OWN].index(label)
    return numbers[OWN][:, position].T


def _read_result(label: str, result: object) -> tuple[float, float, float]:
    """The statistic, the p-value and the side that leads, from what a user's test returned."""
    if result is None or (isinstance(result, str) and result in _SIDES):
        return np.nan, float(result is None), _SIDES[result]
    try:
        parts = attrgetter("statistic", "pvalue")(result) if hasattr(result, "pvalue") else result
        statistic, pvalue = np.array(parts, float)
        side = _SIDES[getattr(result, "preferred", None)] or np.nan_to_num(np.sign(statistic))
    except (TypeError, ValueError, KeyError, AttributeError) as error:
        raise InputError(
            f'The test {label!r} must return (statistic, pvalue), a result with those, or "a", '
            f'"b" or None; it returned {result!r}.'
        ) from error
    return statistic, pvalue, side
