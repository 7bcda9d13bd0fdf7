"""The first model against one rival: the tests that `compare` would run, for a whole batch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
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
from nonnest.comparison.sample import Sampling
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

    Replications are reduced together if the matchup `is_batched`. Otherwise each goes through
    `Pair`, and so do those with a failed fit if it `judges_failures`. `blank` holds the numbers of
    one without a verdict.
    """

    circumstances: Circumstances
    tests: Mapping[str, GivenTest]
    views: tuple[Classes | None, Classes | None]
    rule: Rule
    outcome: int | str | None
    is_batched: bool
    judges_failures: bool
    blank: Numbers = field(default_factory=dict)

    @property
    def test_names(self) -> dict[str, str]:
        return {label: OWN if callable(test) else test for label, test in self.tests.items()}

    @property
    def own_tests(self) -> dict[str, OwnTest]:
        return {label: test for label, test in self.tests.items() if callable(test)}

    @cached_property
    def built_in(self) -> list[Test]:
        return [TESTS[name] for name in dict.fromkeys(self.test_names.values()) if name != OWN]

    def reduce(self, a: Fits, b: Fits, sampling: Sampling) -> Numbers:
        """The numbers to keep, from which `choices` follow under any rule."""
        count, has_failed = len(a.results.status), (a.results.status | b.results.status) != 0
        if self.is_batched:
            sides = a.batches[self.views[0]], b.batches[self.views[1]]
            numbers = reduce_rows(*sides, self.built_in, self.circumstances, sampling=sampling)
            singly = np.flatnonzero(has_failed & self.judges_failures)
        else:
            if not self.blank:  # The pilot comes first, and shows the fields.
                self.blank.update(_blanked(self._reduce_one(a, b, 0)))
            numbers, singly = join([self.blank] * count), np.arange(count)
        for i in singly.tolist():
            with suppress(InputError):  # `compare` would give no verdict.
                _enter(numbers, i, self._reduce_one(a, b, i))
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

    def _reduce_one(self, a: Fits, b: Fits, sample: int) -> Numbers:
        names = self.circumstances.models[0].name, self.circumstances.models[1].name
        pair = _pair(candidate(a.single(sample)), candidate(b.single(sample)), self.outcome, names)
        return pair.reduce(self.built_in)


def make_matchup(
    fitters: Sequence[Fitter],
    pilots: Sequence[Candidate],
    tests: Mapping[str, GivenTest] | None,
    outcome: int | str | None,
    rule: Rule,
    search: bool,
) -> Matchup:
    """Learn from the pilot which tests apply, and tell both fitters what those need of them."""
    names = fitters[0].name, fitters[1].name
    try:
        pair = _pair(pilots[0], pilots[1], outcome, names)
        found = pair.circumstances
        chosen = _chosen(tests, found)
    except InputError as error:
        raise InputError(f"For {names[0]} against {names[1]}: {error}") from None
    is_batched = pair.order is None and not found.needs_pair
    for fitter, seen, view in zip(fitters, pilots, pair.classes, strict=True):
        # A batch holds only the rows of a function's fits, and none of these.
        if isinstance(fitter, FunctionFitter):
            is_sampled = seen.weights is not None or seen.clusters is not None
            is_batched &= not (view or is_sampled or found.restriction)
    judges_failures = search and verdict_test(found).name in chosen.values()
    matchup = Matchup(found, chosen, pair.classes, rule, outcome, is_batched, judges_failures)
    derivatives = any(test.needs_scores for test in matchup.built_in)
    for fitter, view in zip(fitters if is_batched else (), pair.classes, strict=False):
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


def _blanked(numbers: Numbers) -> Numbers:
    return {k: np.full_like(x, np.nan if x.dtype.kind == "f" else 0) for k, x in numbers.items()}


def _enter(numbers: Numbers, sample: int, found: Numbers) -> None:
    """A fit without a maximum has lost some directions, whose eigenvalues count as zero."""
    for name in numbers.keys() & found.keys():
        lost = [
            (0, whole - own)
            for whole, own in zip(numbers[name].shape, found[name].shape, strict=True)
        ]
        numbers[name][sample] = np.pad(found[name], [(0, 0), *lost[1:]])[0]


def _pair(a: Candidate, b: Candidate, outcome: int | str | None, names: tuple[str, str]) -> Pair:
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
