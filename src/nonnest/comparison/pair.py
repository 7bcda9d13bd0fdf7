"""Two aligned fits, and which tests may be run on them."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np

from nonnest._typing import Floats, Integers
from nonnest.comparison.alignment import align, in_order
from nonnest.comparison.candidates import candidate
from nonnest.comparison.decisions import NESTED
from nonnest.comparison.nesting import relate
from nonnest.comparison.reduction import (
    CORRECTIONS,
    NEED_DERIVATIVES,
    NEED_EIGENVALUES,
    Numbers,
    reduce_rows,
)
from nonnest.comparison.sample import Sampling, Side, View
from nonnest.errors import InputError, check_choice
from nonnest.inference.covariance import cluster_codes

# Two fits of one model differ by less than this, in root mean square, at the same maximum.
_SAME_MAXIMUM = 1e-3


class Pair:
    """Two fits of the same rows, with the rows in the first one's order."""

    def __init__(
        self,
        a: Any,
        b: Any,
        outcome: int | str | None = None,
        cluster: Any = None,
        names: tuple[str, str] = ("a", "b"),
    ) -> None:
        self.a, self.b = self.fits = candidate(a), candidate(b)
        self.names = names
        self.order, self._groups, self.outcome = align(self.a, self.b, outcome)
        self.is_collapsed = self.outcome is not None
        self.counts_parameters = None not in (self.a.n_params, self.b.n_params)
        weights = self.aligned(self.b.weights) if self.a.weights is None else self.a.weights
        self.sampling = Sampling(weights, self._clusters(cluster, weights))
        self.is_robust = self.sampling.clusters is not None or self.a.is_robust or self.b.is_robust

    @cached_property
    def relation(self) -> str:
        """As `nesting.relate`, or "unknown" where a fit does not show its structure."""
        if self.is_collapsed:
            return "non-nested"
        if self.a.structure is None or self.b.structure is None:
            return "unknown"
        return relate(self.a.structure, self.b.structure, self.sampling.weights, self.order)

    @property
    def is_on_edge(self) -> bool:
        """Whether the smaller of a nested pair has a parameter at the edge of its range."""
        if self.relation not in NESTED:
            return False
        return len({fit.structure.edges for fit in self.fits if fit.structure}) > 1

    @cached_property
    def differences(self) -> Floats:
        """a's log-likelihood less b's, row by row."""
        a, b = self._sides(derivatives=False)
        return a.compared.llobs[0] - b.compared.llobs[0]

    @cached_property
    def is_identical(self) -> bool:
        """Whether these are one model at one maximum, however it was written and found."""
        if self.relation != "identical":
            return False
        return bool(np.mean(self.differences**2) < _SAME_MAXIMUM**2)

    @property
    def labels(self) -> Any:
        """The rows' index labels, if either fit came from a data frame."""
        origin = self.a.origin or self.b.origin
        return origin.labels if origin else None

    def aligned(self, rows: Any) -> Any:
        """Values for b's rows, along the last axis, in the order of a's."""
        return in_order(rows, self.order)

    def cautions(self) -> tuple[str, ...]:
        """What to bear in mind of a test for non-nested models that is allowed to run."""
        notes = [
            f"Model {name} is not at the maximum of its likelihood: {fit.off_peak}."
            for name, fit in zip(self.names, self.fits, strict=True)
            if fit.off_peak
        ]
        if self.is_on_edge:
            notes.append("One model is a limit of the other, so they are nested: see lr_test.")
        return tuple(notes)

    def correction(self, asked: str) -> str:
        """The correction to apply. "auto" is Schwarz's, where parameters can be counted."""
        if asked == "auto":
            return "bic" if self.counts_parameters else "none"
        check_choice("correction", asked, CORRECTIONS)
        if asked != "none" and not self.counts_parameters:
            raise InputError(
                f"correction={asked!r} needs the number of parameters, which a bare vector lacks. "
                "Pass SimpleNamespace(llobs=..., n_params=...) in its place."
            )
        return asked

    def obstacle(self, test: str) -> str | None:
        """Why `test` cannot be run on this pair, if it cannot."""
        for name, fit in zip(self.names, self.fits, strict=True):
            if fit.failure:
                return (
                    f'Model {name} has no interior maximum (status "{fit.status}"). {fit.failure}'
                )
        if self.is_collapsed and test in (*NEED_EIGENVALUES, "lr"):
            return (
                "A collapsed fit does not maximise the likelihood that is compared, as this test "
                "assumes. Use adjusted_vuong, or compare."
            )
        if self.relation == "identical" and not self.is_identical:
            return "The fits are of one model, at different estimates, so there is nothing to test."
        if test in ("vuong", "clarke", "clarke_binomial", "adjusted") and self._is_plainly_nested:
            small, large = self.names if self.relation == "a in b" else self.names[::-1]
            return (
                f"Model {small} is nested in model {large}, and this test is for models that are "
                "not. Use the likelihood-ratio test, lr_test, or f_test for least squares."
            )
        for name, fit in zip(self.names, self.fits, strict=True):
            if fit.off_peak and test in (*NEED_DERIVATIVES, "lr"):
                return (
                    f"Model {name} does not maximise its likelihood, as this test assumes: "
                    f'{fit.off_peak}. Only vuong and clarke(method="binomial") do without that.'
                )
            if not fit.differentiate and test in NEED_DERIVATIVES:
                return (
                    f"This test needs scores and a Hessian, which model {name} does not supply. "
                    'Give it `scores` and `hessian`, or use vuong or clarke(method="binomial").'
                )
        return None

    def reduce(
        self, tests: Collection[str], corrections: Collection[str] = (), constant: float = 0.0
    ) -> Numbers:
        """The numbers that `tests` need, as a batch of one. Refuses a test that does not apply."""
        for test in tests:
            if obstacle := self.obstacle(test):
                raise InputError(obstacle)
        a, b = self._sides(derivatives=not NEED_DERIVATIVES.isdisjoint(tests))
        if self.is_collapsed:  # which spares evaluating the collapsed likelihood again
            self.differences = a.compared.llobs[0] - b.compared.llobs[0]
        if self.is_identical:
            b = a
        return reduce_rows(
            a, b, tests, corrections=corrections, sampling=self.sampling, constant=constant
        )

    @property
    def _is_plainly_nested(self) -> bool:
        return self.relation in NESTED and not self.is_on_edge

    def _sides(self, derivatives: bool) -> tuple[Side, Side]:
        a, b = (fit.side(derivatives, g) for fit, g in zip(self.fits, self._groups, strict=True))
        maximised = b.maximised and self._reordered(b.maximised)
        return a, Side(b.n_params, self._reordered(b.compared), maximised)

    def _reordered(self, view: View) -> View:
        return View(self.aligned(view.llobs), self.aligned(view.scores), view.hessian)

    def _clusters(self, cluster: Any, weights: Floats | None) -> Integers | None:
        """The clusters asked for, or else those with which the fits were made."""
        if cluster is not None:
            return cluster_codes(self._column(cluster), len(self.a.llobs), weights)
        first, second = self.a.clusters, self.aligned(self.b.clusters)
        if first is None or second is None:
            return second if first is None else first
        partner = np.zeros(first.max() + 1, np.intp)
        partner[first] = second
        if first.max() != second.max() or not np.array_equal(partner[first], second):
            raise InputError("The fits have different clusters. Say which to use, with cluster=.")
        return first

    def _column(self, cluster: Any) -> Any:
        """A name is looked up in either fit's data, and a vector may cover their dropped rows."""
        refusal = InputError("cluster names a column, but the fits have no data frame.")
        for origin, order in ((self.a.origin, None), (self.b.origin, self.order)):
            try:
                if origin:
                    return in_order(origin.column(cluster, "cluster"), order)
            except InputError as error:
                refusal = error
        if isinstance(cluster, str) or self.a.origin or self.b.origin:
            raise refusal
        return cluster
