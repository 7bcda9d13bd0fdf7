"""Two aligned fits, ready for any test."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from nonnest._typing import Floats, Integers
from nonnest.comparison.alignment import align, in_order
from nonnest.comparison.candidates import Candidate, Cluster, candidate
from nonnest.comparison.circumstances import Circumstances, Traits
from nonnest.comparison.differences import Numbers
from nonnest.comparison.nesting import relate
from nonnest.comparison.record import CORRECTIONS, AnyResult, Rule, Test, check_constant
from nonnest.comparison.reduction import reduce_rows
from nonnest.comparison.sample import FitBatch, LogLikelihoods, Sampling
from nonnest.errors import InputError, check_choice, option
from nonnest.inference.covariance import cluster_codes

if TYPE_CHECKING:
    import pandas as pd

# Two fits of one model differ by less than this, in root mean square, at the same maximum.
_SAME_MAXIMUM = 1e-3


class Pair:
    """Two fits of the same rows, with the rows in the first one's order."""

    def __init__(
        self,
        a: object,
        b: object,
        outcome: int | str | None = None,
        cluster: Cluster = None,
        names: tuple[str, str] = ("a", "b"),
    ) -> None:
        self.a, self.b = self.fits = candidate(a), candidate(b)
        self.names = names
        self.order, self.classes, self.outcome = align(self.a, self.b, outcome)
        weights = in_order(self.b.weights, self.order) if self.a.weights is None else self.a.weights
        self.sampling = Sampling(weights, self._clusters(cluster, weights))

    @cached_property
    def circumstances(self) -> Circumstances:
        a, b, is_collapsed = self.a, self.b, self.outcome is not None
        relation, has_edge = "non-nested" if is_collapsed else "unknown", False
        if not is_collapsed and a.structure and b.structure:
            relation = relate(a.structure, b.structure, self.sampling.weights, self.order)
            has_edge = a.structure.edges != b.structure.edges
        return Circumstances(
            (_traits(a, self.names[0]), _traits(b, self.names[1])),
            relation,
            is_collapsed,
            is_clustered=self.sampling.clusters is not None,
            is_on_edge=has_edge and relation in ("a in b", "b in a"),
            is_least_squares=self._is_on_one_scale(),
            estimates_differ=relation == "identical" and self._estimates_differ(),
        )

    @cached_property
    def differences(self) -> Floats:
        """a's log-likelihood less b's, row by row."""
        a, b = self._batches(derivatives=False)
        return a.compared.llobs[0] - b.compared.llobs[0]

    @property
    def labels(self) -> pd.Index | None:
        """The rows' index labels, if either fit came from a data frame."""
        origin = self.a.origin or self.b.origin
        return origin.labels if origin else None

    def assume_nested(self) -> None:
        """Take the user's word for a nesting that the models' structure does not show."""
        if self.circumstances.relation == "non-nested":
            self.circumstances = replace(self.circumstances, relation="unknown")

    def correction(self, asked: str) -> str:
        """The correction to apply. "auto" is Schwarz's, where parameters can be counted."""
        if asked == "auto":
            return "bic" if self.circumstances.counts_params else "none"
        check_choice("correction", asked, CORRECTIONS)
        if asked != "none" and not self.circumstances.counts_params:
            raise InputError(
                f"correction={asked!r} needs the number of parameters, which a bare vector lacks. "
                "Pass SimpleNamespace(llobs=..., n_params=...) in its place."
            )
        return asked

    def reduce(
        self,
        tests: Collection[Test],
        corrections: Collection[str] = CORRECTIONS,
        constant: float = 0.0,
    ) -> Numbers:
        """The numbers that `tests` need, as a batch of one. Refuses a test that does not apply."""
        for test in tests:
            if objection := test.objection(self.circumstances):
                raise InputError(objection)
        a, b = self._batches(derivatives=any(test.needs_scores for test in tests))
        if self.outcome:  # which spares evaluating the collapsed likelihood again
            self.differences = a.compared.llobs[0] - b.compared.llobs[0]
        return reduce_rows(
            a,
            a if self.circumstances.relation == "identical" else b,
            tests,
            self.circumstances,
            sampling=self.sampling,
            corrections=corrections,
            constant=constant,
        )

    def run(self, test: Test[AnyResult], rule: Rule, constant: float = 0.0) -> AnyResult:
        """One test, from start to finish."""
        rule = rule._replace(correction=self.correction(rule.correction)).checked()
        numbers = self.reduce([test], [rule.correction], check_constant(constant))
        result = test.result(numbers, rule, self.circumstances)
        return replace(result, outcome=self.outcome, constant=constant)

    def _estimates_differ(self) -> bool:
        is_apart = np.mean(self.differences**2) > _SAME_MAXIMUM**2
        return bool(is_apart) or self.a.off_peak != self.b.off_peak

    def _is_on_one_scale(self) -> bool:
        a, b = self.a.regression, self.b.regression
        if not (a and b) or a.errors_known != b.errors_known:
            return False
        return np.allclose(a.sigma, in_order(b.sigma, self.order), rtol=1e-10, atol=0)

    def _batches(self, derivatives: bool) -> tuple[FitBatch, FitBatch]:
        a, b = (fit.batch(derivatives, c) for fit, c in zip(self.fits, self.classes, strict=True))
        maximised = b.maximised and self._reordered(b.maximised)
        return a, b._replace(compared=self._reordered(b.compared), maximised=maximised)

    def _reordered(self, rows: LogLikelihoods) -> LogLikelihoods:
        llobs, scores, hessian = rows
        return LogLikelihoods(in_order(llobs, self.order), in_order(scores, self.order), hessian)

    def _clusters(self, cluster: Cluster, weights: Floats | None) -> Integers | None:
        """The clusters asked for, or else those with which the fits were made."""
        if cluster is not None:
            return cluster_codes(self._column(cluster), len(self.a.llobs), weights)
        first, second = self.a.clusters, in_order(self.b.clusters, self.order)
        if first is None or second is None:
            return second if first is None else first
        partner = np.zeros(first.max() + 1, np.intp)
        partner[first] = second
        if first.max() != second.max() or not np.array_equal(partner[first], second):
            raise InputError(
                f"The fits have different clusters. Say which to use, with {option('cluster')}."
            )
        return first

    def _column(self, cluster: ArrayLike) -> np.ndarray:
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
        return np.asarray(cluster)


def _traits(fit: Candidate, name: str) -> Traits:
    failure = f'Model {name} has no interior maximum (status "{fit.status}"). {fit.failure}'
    return Traits(
        name,
        has_scores=fit.differentiate is not None,
        counts_params=fit.n_params is not None,
        failure=fit.failure and failure,
        off_peak=fit.off_peak,
        is_robust=fit.is_robust,
        errors_known=bool(fit.regression and fit.regression.errors_known),
    )
