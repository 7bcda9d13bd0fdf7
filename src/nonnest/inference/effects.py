"""Predictions with intervals, first differences, marginal effects and curves."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from nonnest._typing import Floats
from nonnest.errors import InputError
from nonnest.inference.estimates import Estimates
from nonnest.inference.prediction import Predictor
from nonnest.inference.regressors import read_regressors
from nonnest.inference.wald import critical_value

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from nonnest.inference.fit import Fit

MAX_CURVE_POINTS = 10_000
_CURVE_POINTS = 41


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ProbabilityCurve(Estimates):
    """Mean probabilities with `variable` held at each of `labels["value"]` in turn."""

    variable: str
    event_names: Sequence[str]
    is_category: bool

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each probability with its interval."""
        from nonnest.report.effects import plot_curve

        return plot_curve(self, ax)


class Effects:
    """What a fit says about one kind of event, over one set of rows."""

    def __init__(
        self, fit: Fit, data: Any, kind: str, alpha: float, varied: str | None = None
    ) -> None:
        self.fit = fit
        self.alpha = alpha
        self.critical = critical_value(alpha)
        self.predictor = Predictor(fit, kind)
        self.rows = read_regressors(fit.model, data, varied)
        self.event_names = [event.name for event in self.predictor.events]

    def by_row(self) -> Estimates:
        numbers = self.predictor.row_intervals(self.rows.matrices, self.alpha)
        return self._estimates("Probability", "row", self.rows.labels, numbers)

    def first_difference(self, name: str, low: Any, high: Any) -> Estimates:
        variable = self.rows.find(name)
        change, gradients = self._changes(variable, low, [high])[0]
        numbers = self._with_bounds(change[None], gradients[None])
        numbers[2:] = numbers[2:].clip(-1, 1)
        label = f"{variable}: {low} to {high}"
        return self._estimates("Mean change in probability", "variable", [label], numbers)

    def marginal(self, names: str | Iterable[str] | None) -> Estimates:
        rows = self.rows
        if names is None:
            names = rows.variables
        elif isinstance(names, str) or not np.iterable(names):
            names = [names]
        levels = {variable: rows.levels(variable) for variable in map(rows.find, names)}
        if not levels:
            raise InputError("There is no variable to take a marginal effect of.")
        slopes = self._slopes([variable for variable in levels if levels[variable] is None])
        effects = {}
        for variable, categories in levels.items():
            if categories is None:
                effects[variable] = slopes[variable]
                continue
            base, *others = categories
            labels = (f"{variable}: {base} to {other}" for other in others)
            effects.update(zip(labels, self._changes(variable, base, others), strict=True))
        estimates, gradients = map(np.array, zip(*effects.values(), strict=True))
        numbers = self._with_bounds(estimates, gradients)
        title = "Average marginal effect on probability"
        result = self._estimates(title, "variable", list(effects), numbers)
        notes = [
            f"{variable} has no slope in these rows. For a step, use first_difference."
            for variable, (slope, gradient) in slopes.items()
            if not (slope.any() or gradient.any())
        ]
        return replace(result, notes=(*result.notes, *notes))

    def curve(self, name: str, values: Any) -> ProbabilityCurve:
        rows = self.rows
        variable = rows.find(name)
        levels = rows.levels(variable)
        if values is None:
            values = levels or rows.grid(variable, _CURVE_POINTS)
        values = list(islice(values, MAX_CURVE_POINTS + 1)) if np.iterable(values) else []
        if not 0 < len(values) <= MAX_CURVE_POINTS:
            raise InputError(f"values must list from 1 to {MAX_CURVE_POINTS:,} values of {name}.")
        points = [
            self.predictor.mean_intervals(rows.at(variable, value), rows.shares, self.alpha)
            for value in values
        ]
        title = f"Mean probability along {variable}"
        return ProbabilityCurve(
            **vars(self._estimates(title, "value", values, np.stack(points, 1))),
            variable=variable,
            event_names=self.event_names,
            is_category=levels is not None,
        )

    def _slopes(self, variables: list[str]) -> dict[str, tuple[Floats, Floats]]:
        """Each variable's mean derivative of the probabilities, with its gradient."""
        rows, params = self.rows, self.fit.params
        # A link joins a variable to a parameter, and to the term that moves that one's index.
        links, equations, rates = [], [], []
        for number, variable in enumerate(variables):
            for position, rate in rows.rates(variable).items():
                term = rows.places[position][0]
                if rate is not None:
                    equations.append(term)
                    rates.append(rate)
                    term = len(rows.matrices) + len(rates) - 1
                links.append((number, position, term))
        if not links:
            return {}
        slopes, curvatures = self.predictor.mean_slopes(
            rows.matrices, rows.shares, equations, rates
        )
        owners, positions, terms = np.array(links).T
        coefficients = np.zeros((len(variables), len(slopes)))
        coefficients[owners, terms] = params[positions]
        gradients = np.einsum("vt,tep->vep", coefficients, curvatures)
        gradients[owners, :, positions] += slopes[terms]
        effects = zip(coefficients @ slopes, gradients, strict=True)
        return dict(zip(variables, effects, strict=True))

    def _changes(self, variable: str, base: Any, others: list[Any]) -> list[tuple[Floats, Floats]]:
        """The change in the mean probabilities from `base` to each other value, with gradients."""
        means = []
        for value in [base, *others]:
            matrices = self.rows.at(variable, value)
            log_rarer, gradients, is_likely = self.predictor.means(matrices, self.rows.shares)
            signed = np.where(is_likely, -1, 1) * np.exp(log_rarer)
            means.append((is_likely + signed, signed[:, None] * gradients))
        (base_mean, base_gradients), *rest = means
        return [(mean - base_mean, gradients - base_gradients) for mean, gradients in rest]

    def _with_bounds(self, estimate: Floats, gradients: Floats) -> Floats:
        se = self.predictor.se(gradients)
        margin = self.critical * se
        return np.array([estimate, se, estimate - margin, estimate + margin])

    def _estimates(self, title: str, axis: str, names: Sequence[Any], numbers: Floats) -> Estimates:
        """`numbers` holds the estimate, standard error and bounds of each name and event."""
        fit, predictor = self.fit, self.predictor
        labels: Mapping[str, Sequence[Any]] = {axis: names, predictor.kind: self.event_names}
        if predictor.is_binary:
            title, labels = f"{title} (outcome {self.event_names[0]})", {axis: names}
        notes = () if fit.converged else (f"No interior maximum, so no intervals. {fit.message}",)
        estimate, se, lower, upper = predictor.shape(numbers)
        return Estimates(title, labels, estimate, se, lower, upper, self.alpha, notes)
