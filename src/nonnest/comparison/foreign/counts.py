"""statsmodels' count models, written out in logs so that they hold as a dispersion runs to zero."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial, reduce
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, log_expit, log_ndtr
from statsmodels.base.model import LikelihoodModel
from statsmodels.discrete import count_model, discrete_model, truncated_model

from nonnest._core import Family
from nonnest._typing import Floats
from nonnest.comparison.foreign.index_model import Index, IndexModel, Rows
from nonnest.errors import InputError
from nonnest.families.structure import Structure
from nonnest.families.tracing import trace_density

MEAN, DISPERSION, INFLATION = "mean", "dispersion", "inflation"
_HURDLE, _HURDLE_DISPERSION = "hurdle", "hurdle's dispersion"
_PLAIN = (
    discrete_model.Poisson,
    discrete_model.NegativeBinomial,
    discrete_model.NegativeBinomialP,
    discrete_model.GeneralizedPoisson,
)
_INFLATED = (
    count_model.ZeroInflatedPoisson,
    count_model.ZeroInflatedNegativeBinomialP,
    count_model.ZeroInflatedGeneralizedPoisson,
)
_TRUNCATED = (
    truncated_model.TruncatedLFPoisson,
    truncated_model.TruncatedLFNegativeBinomialP,
    truncated_model.TruncatedLFGeneralizedPoisson,
)
COUNT_MODELS = (*_PLAIN, *_INFLATED, *_TRUNCATED, truncated_model.HurdleCountModel)


class CountLaw(NamedTuple):
    """A count's distribution. `power` is that of the mean where it multiplies the dispersion."""

    name: str = "Poisson"
    power: float = 0.0

    def log_chance(self, y: Floats | float, log_mean: Floats, dispersion: Floats | None) -> Floats:
        """The negative binomial takes the log of its dispersion."""
        if dispersion is None:
            return y * log_mean - np.exp(log_mean) - gammaln(y + 1)
        if self.name == "generalised Poisson":
            excess = dispersion * np.exp(self.power * log_mean)
            reach = np.exp(log_mean) + excess * y
            logs = log_mean + (y - 1) * np.log(reach) - y * np.log1p(excess)
            return logs - reach / (1 + excess) - gammaln(y + 1)
        log_excess = dispersion + self.power * log_mean
        size = np.exp(log_mean - log_excess)
        ways = gammaln(y + size) - gammaln(size) - gammaln(y + 1)
        return ways + y * log_expit(log_excess) + size * log_expit(-log_excess)


POISSON, NB2 = CountLaw(), CountLaw("negative binomial", 1.0)


class Counts(NamedTuple):
    """A count model but for its indices: a law, and at most one way of changing its low values.

    `inflation` is a link, `truncation` the largest count left out, and `hurdle` the zeros' law.
    """

    law: CountLaw
    inflation: str | None = None
    truncation: int = -1
    hurdle: CountLaw | None = None

    def log_chance(self, y: Floats, indices: Mapping[str, Floats]) -> Floats:
        of = partial(
            self.law.log_chance, log_mean=indices[MEAN], dispersion=indices.get(DISPERSION)
        )
        value = of(y)
        if self.truncation >= 0:
            cut = reduce(np.logaddexp, [of(float(k)) for k in range(self.truncation + 1)])
            value = value - np.log(-np.expm1(cut))
        if self.inflation:
            log_cdf = log_expit if self.inflation == "logit" else log_ndtr
            value = value + log_cdf(-indices[INFLATION])
            return np.where(y == 0, np.logaddexp(log_cdf(indices[INFLATION]), value), value)
        if self.hurdle:
            log_mean = indices[MEAN] + indices[_HURDLE]
            zero = self.hurdle.log_chance(0.0, log_mean, indices.get(_HURDLE_DISPERSION))
            return np.where(y == 0, zero, np.log(-np.expm1(zero)) + value)
        return value

    def model(self, y: Floats, indices: Sequence[Index], weights: Floats | None) -> IndexModel:
        family = _traced(self, tuple(str(index.quantity) for index in indices))
        return IndexModel(traced_rows(family, y), indices, self.structure, y, weights)

    def structure(self, indices: Sequence[Index]) -> Structure:
        named = {index.quantity: index for index in indices}
        reductions = []

        def without(quantity: str, simpler: Counts) -> None:
            if quantity in named and named[quantity].columns.size:
                reductions.append(simpler.structure([i for i in indices if i.quantity != quantity]))

        without(DISPERSION, self._replace(law=POISSON))
        without(_HURDLE_DISPERSION, self._replace(hurdle=POISSON))
        if self.hurdle == self.law == POISSON:
            without(_HURDLE, Counts(POISSON))
        # Without inflation nothing determines its slopes, so no test of nested models holds.
        if self.inflation and np.ptp(named[INFLATION].columns, axis=0).max() < 1e-9:
            without(INFLATION, self._replace(inflation=None))
        return Structure(
            self,
            [term for index in indices for term in index.terms()],
            frozenset(index.quantity for index in indices if index.has_edge),
            reductions=reductions,
            lists_all_reductions=self.hurdle is None or self.law == POISSON,
        )


def count_model_of(
    model: LikelihoodModel, params: Floats, mean_index: Callable[[Floats], Index]
) -> IndexModel:
    """`mean_index` makes the index of the log mean from its coefficients."""
    y, width = whole_numbers(model.endog), model.exog.shape[1]
    main, others = getattr(model, "model_main", model), []
    counts = Counts(POISSON)
    if type(model) in _INFLATED:
        first, params = np.split(params, [model.exog_infl.shape[1]])
        others = [Index.of(INFLATION, model.exog_infl, first)._replace(has_edge=True)]
        counts = Counts(POISSON, inflation=model.inflation)
    elif type(model) in _TRUNCATED:
        counts = Counts(POISSON, truncation=int(model.trunc))
        if not np.array_equal(getattr(model, "exposure", 0), getattr(main, "exposure", 0)):
            raise InputError(
                "statsmodels takes the logarithm of a truncated model's exposure twice, so this "
                "fit is wrong. Give that logarithm as offset= in its place."
            )
    elif type(model) is truncated_model.HurdleCountModel:
        main, zeros = model.model2.model_main, model.model1.model_main
        first, params = np.split(params, [width + (type(zeros) is not discrete_model.Poisson)])
        law, others = _law(zeros, first, _HURDLE_DISPERSION, len(y))
        # As a difference from the mean's, so that zero gives the model without a hurdle.
        others.insert(0, Index.of(_HURDLE, model.exog, first[:width] - params[:width]))
        counts = Counts(POISSON, truncation=0, hurdle=law)
    law, dispersion = _law(main, params, DISPERSION, len(y))
    indices = [mean_index(params[:width]), *others, *dispersion]
    return counts._replace(law=law).model(y, indices, None)


def fixed_dispersion(values: Floats, quantity: str = DISPERSION) -> Index:
    return Index.fixed(quantity, np.log(values))._replace(has_edge=True)


def traced_rows(family: Family, *responses: Floats) -> Rows:
    stacked = np.array(responses, float)
    return lambda indices: family.derivatives(indices, None, 2, stacked)


def are_whole(values: Floats) -> bool:
    """To within what a ratio loses in single precision."""
    nearest = np.rint(values)
    return np.array_equal(values, nearest) or bool(np.allclose(values, nearest, 2e-7, 1e-9))


def whole_numbers(values: Floats) -> Floats:
    if not are_whole(values) or values.min() < 0:
        raise InputError(
            "The outcome is not a count in every row, so this fit is a quasi-likelihood, which "
            "cannot be compared. Give a rate its denominator as exposure= and a share its number "
            "of trials, or use a model of a continuous outcome."
        )
    return np.rint(np.asarray(values, float))


def _law(
    model: LikelihoodModel, params: Floats, quantity: str, n_rows: int
) -> tuple[CountLaw, list[Index]]:
    """A plain count model's law, and the index of its dispersion if it has one."""
    method = getattr(model, "loglike_method", "")
    if type(model) is discrete_model.Poisson:
        return POISSON, []
    if type(model) is discrete_model.GeneralizedPoisson:
        law = CountLaw("generalised Poisson", float(model.parameterization))
        return law, [Index.constant(quantity, params[-1], n_rows)]
    if method == "geometric":
        return NB2, [fixed_dispersion(np.ones(n_rows), quantity)]
    power = model.parameterization if hasattr(model, "parameterization") else int(method[-1])
    index = Index.constant(quantity, np.log(params[-1]) if params[-1] > 0 else np.nan, n_rows)
    return NB2._replace(power=power - 1.0), [index._replace(has_edge=True)]


@cache
def _traced(counts: Counts, quantities: tuple[str, ...]) -> Family:
    def log_chance(y: Floats, *indices: Floats) -> Floats:
        return counts.log_chance(y, dict(zip(quantities, indices, strict=True)))

    return trace_density(log_chance, ["identity"] * len(quantities))
