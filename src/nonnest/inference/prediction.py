"""Probabilities of outcomes and moves, with their derivatives and intervals."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import expit, ndtri_exp

from nonnest._typing import Floats, LeafSets
from nonnest.errors import check_choice
from nonnest.inference.covariance import square_root
from nonnest.inference.wald import critical_value
from nonnest.special import ndtr

if TYPE_CHECKING:
    from nonnest.families.outcomes import Outcomes
    from nonnest.inference.fit import Fit

KINDS = ("outcome", "move", "leaf")
_CHUNK_VALUES = 2**16
_LOG_HALF = np.log(0.5)
_LOG_ROOT_TWO_PI = np.log(2 * np.pi) / 2


class Event(NamedTuple):
    """Ending among the leaves `yes`, given that play ends among `yes` or `no`."""

    name: str
    yes: int
    no: int


def list_events(outcomes: Outcomes, kind: str) -> list[Event]:
    check_choice("kind", kind, KINDS)
    if kind == "move":
        return [Event(move.name, move.second, move.first) for move in outcomes.moves]
    n_leaves = len(outcomes.leaf_names)
    names, sets = outcomes.names, list(map(int, outcomes.sets))
    if kind == "leaf":
        names, sets = outcomes.leaf_names, [1 << leaf for leaf in range(n_leaves)]
    everything = (1 << n_leaves) - 1
    return [Event(name, yes, everything ^ yes) for name, yes in zip(names, sets, strict=True)]


class Predictor:
    """The probabilities of one kind of event under a fit.

    Results end in an axis of events, which `shape` drops for a binary model's Pr(y = 1).
    Gradients are in the coefficients of the indices: the parameters, but atanh(rho) for rho.
    """

    def __init__(self, fit: Fit, kind: str) -> None:
        model = fit.model
        self.fit = fit
        self.kind = kind
        self.family = model.specification.family
        self.events = list_events(model.outcomes, kind)
        is_pair = len(self.events) == 2 and self.events[0].yes == self.events[1].no
        self.is_binary = kind == "outcome" and is_pair
        if self.is_binary:
            del self.events[0]

    def shape(self, values: Floats) -> Floats:
        return values[..., 0] if self.is_binary else values

    def indices(self, matrices: list[Floats]) -> Floats:
        return self.fit.model.specification.indices(matrices, self.fit.params)

    def probabilities(self, indices: Floats) -> Floats:
        if self.kind != "move":
            leaves = np.arange(self.family.n_leaves, dtype=np.uint64)
            members = np.array([[event.yes] for event in self.events], np.uint64) >> leaves & 1
            return members.astype(float).dot(self.family.probabilities(indices)).T
        # A move's probability is a ratio, which stays accurate in logs where the node is remote.
        results = np.empty((len(self.events), indices.shape[1]))
        for event, result in zip(self.events, results, strict=True):
            np.exp(self._logs(indices, event, 0)[0], out=result)
        return results.T

    def row_intervals(self, matrices: list[Floats], alpha: float) -> Floats:
        """Each row's probability, standard error and two bounds, as (4, rows, events)."""
        root = self.covariance_root()
        spans = [block.span for block in self.fit.model.equations]
        results = np.empty((4, len(self.events), len(matrices[0])))
        for rows in _chunks(len(matrices[0]), len(root)):
            chunk = [matrix[rows] for matrix in matrices]
            indices = self.indices(chunk)
            loadings = [root[span].T @ matrix.T for span, matrix in zip(spans, chunk, strict=True)]
            for number, event in enumerate(self.events):
                is_likely = self._logs(indices, event, 0)[0] > _LOG_HALF
                rarer = np.where(is_likely, np.uint64(event.no), np.uint64(event.yes))
                log_rarer, slopes, _ = self._logs(indices, event, 1, rarer)
                deviations = sum(map(np.multiply, loadings, slopes))
                se = np.sqrt(np.einsum("pn,pn->n", deviations, deviations))
                results[:, number, rows] = self._interval(log_rarer, se, is_likely, alpha)
        return results.transpose(0, 2, 1)

    def means(self, matrices: list[Floats], shares: Floats) -> tuple[Floats, Floats, np.ndarray]:
        """Mean probabilities, each as the log of the rarer of the event and its opposite.

        Returns those logs, their gradients, and whether each event is the likelier one.
        """
        indices = self.indices(matrices)
        results = []
        for event in self.events:
            log_mean, gradient = self._log_mean(matrices, indices, shares, event)
            if is_likely := log_mean > _LOG_HALF:
                opposite = Event(event.name, event.no, event.yes)
                log_mean, gradient = self._log_mean(matrices, indices, shares, opposite)
            results.append((log_mean, gradient, is_likely))
        log_rarer, gradients, are_likely = map(np.array, zip(*results, strict=True))
        return log_rarer, gradients, are_likely

    def mean_intervals(self, matrices: list[Floats], shares: Floats, alpha: float) -> Floats:
        """Each mean probability with its standard error and two bounds, as (4, events)."""
        log_rarer, gradients, is_likely = self.means(matrices, shares)
        return np.array(self._interval(log_rarer, self.se(gradients), is_likely, alpha))

    def mean_slopes(
        self, matrices: list[Floats], shares: Floats, equations: list[int], rates: list[Floats]
    ) -> tuple[Floats, Floats]:
        """Mean derivatives of the probabilities, (terms, events), and their gradients.

        The first terms move each index at a rate of 1. Each further term moves the index of one
        of `equations` at the matching one of `rates`, which vary by row.
        """
        n_indices, n_params = len(matrices), self.fit.n_params
        moved = [*range(n_indices), *equations]
        slopes = np.zeros((len(moved), len(self.events)))
        gradients = np.zeros((*slopes.shape, n_params))
        for rows in _chunks(len(shares), len(moved) * n_indices + n_params // 4):
            chunk = [matrix[rows] for matrix in matrices]
            indices = self.indices(chunk)
            pace = np.ones((len(moved), indices.shape[1]))
            for term, rate in enumerate(rates, n_indices):
                pace[term] = rate[rows]
            for number, event in enumerate(self.events):
                log_probability, first, second = self._logs(indices, event, 2)
                mass = pace * (np.exp(log_probability) * shares[rows])
                second += first[:, None] * first
                slopes[:, number] += np.vecdot(first[moved], mass)
                gradients[:, number] += _to_coefficients(second[:, moved] * mass, chunk)
        return slopes, gradients

    def se(self, gradients: Floats) -> Floats:
        """Delta-method standard errors of the quantities that have these gradients."""
        deviations = gradients @ self.covariance_root()
        return np.hypot.reduce(deviations, axis=-1, initial=0)

    def covariance_root(self) -> Floats:
        # A root loses half as many digits as the covariance to a regressor far from zero.
        fit = self.fit
        to_coefficients = fit.model.likelihood.jacobian(np.zeros(fit.n_params))
        return to_coefficients @ square_root(fit.cov_theta)

    def _logs(
        self, indices: Floats, event: Event, order: int, leaves: LeafSets | None = None
    ) -> tuple[Any, ...]:
        """The log probability of `event`, or of `leaves` in its place, and its derivatives."""
        n_rows = indices.shape[1]
        if leaves is None:
            leaves = np.full(n_rows, event.yes, np.uint64)
        joint = self.family.derivatives(indices, leaves, order)
        reached = event.yes | event.no
        if reached.bit_count() == self.family.n_leaves:
            return joint
        given = self.family.derivatives(indices, np.full(n_rows, reached, np.uint64), order)
        return tuple(None if a is None else a - b for a, b in zip(joint, given, strict=True))

    def _log_mean(
        self, matrices: list[Floats], indices: Floats, shares: Floats, event: Event
    ) -> tuple[float, Floats]:
        logs, slopes, _ = self._logs(indices, event, 1)
        logs[shares == 0] = -np.inf
        largest = logs.max()
        mass = shares * np.exp(logs - largest)
        total = mass.sum()
        return largest + np.log(total), _to_coefficients(slopes * mass, matrices) / total

    def _interval(
        self, log_rarer: Floats, log_se: Floats, is_likely: np.ndarray, alpha: float
    ) -> tuple[Floats, ...]:
        """Probabilities, standard errors, and bounds that are symmetric on the link's scale."""
        rarer = np.exp(log_rarer)
        if self.family.link == "logit":
            cdf, centre, rate = expit, log_rarer - np.log1p(-rarer), 1 / (1 - rarer)
        else:
            cdf, centre = ndtr, ndtri_exp(log_rarer)
            rate = np.exp(log_rarer + centre**2 / 2 + _LOG_ROOT_TWO_PI)
        centre = np.where(is_likely, -centre, centre)
        margin = critical_value(alpha) * log_se * rate
        probability = np.where(is_likely, 1 - rarer, rarer)
        return probability, rarer * log_se, cdf(centre - margin), cdf(centre + margin)


def _to_coefficients(by_index: Floats, matrices: list[Floats]) -> Floats:
    """Sum (indices, ..., rows) derivatives in the indices into derivatives in the coefficients."""
    return np.concatenate(list(map(np.matmul, by_index, matrices)), axis=-1)


def _chunks(n_rows: int, values_per_row: int) -> Iterator[slice]:
    size = max(64, _CHUNK_VALUES // values_per_row)
    return (slice(first, first + size) for first in range(0, n_rows, size))
