"""statsmodels' regressions, binary models and GLMs, each as the GLM that it is."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import digamma, gammaln, log_expit, log_ndtr
from statsmodels.base.model import Results
from statsmodels.discrete import discrete_model
from statsmodels.genmod import families
from statsmodels.genmod.families import links
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import OLS, WLS

from nonnest._core import Family
from nonnest._typing import Floats
from nonnest.comparison.foreign import counts
from nonnest.comparison.foreign.index_model import Index, IndexModel, Rows
from nonnest.data.arrays import as_typed_weights
from nonnest.errors import InputError
from nonnest.families.structure import Structure, Term, sequential_choices
from nonnest.families.tracing import trace_density
from nonnest.models.binary import Logit, Probit
from nonnest.models.linear import Linear

GLM_MODELS = (OLS, WLS, GLM, discrete_model.Probit, discrete_model.Logit)

_IDENTITY = ("power", 1.0)
_COUNTING = (families.Binomial, families.Poisson, families.NegativeBinomial)
# The power of the mean in the variance, for which a Tweedie family is one of these.
_BY_POWER: dict[float, type] = dict(
    enumerate([families.Gaussian, families.Poisson, families.Gamma, families.InverseGaussian])
)
# The log-probabilities of success and of failure, which statsmodels clips.
_BINARY: dict[Hashable, Callable[[Floats], tuple[Floats, Floats]]] = {
    "logit": lambda x: (log_expit(x), log_expit(-x)),
    "probit": lambda x: (log_ndtr(x), log_ndtr(-x)),
    "cloglog": lambda x: (np.log(-np.expm1(-np.exp(x))), -np.exp(x)),
    "loglog": lambda x: (-np.exp(-x), np.log(-np.expm1(-np.exp(-x)))),
    _IDENTITY: lambda x: (np.log(x), np.log1p(-x)),
}
_LOG_SCALE_STEP = 1e-3
_SCALE_ROUNDS, _SCALE_TOLERANCE = 12, 1e-7


@dataclass
class Generalised:
    """A GLM whose `y` is the mean of `size` draws in each row. Its `scale` is None if estimated."""

    family: type
    link: links.Link
    y: Floats
    index: Index
    size: Floats
    scale: float | None = None
    weights: Floats | None = None
    weight_type: str | None = None
    shape: float = np.nan  # a negative binomial's alpha, or a Tweedie's power

    def own_model(self) -> Linear | Probit | Logit | None:
        """The same model as one of ours, if there is one. A line's `y` is less its offset."""
        link, x = _link_key(self.link), self.index.columns
        if not x.size:
            return None
        if self.family is families.Gaussian and link == _IDENTITY:
            sigma, is_known = np.sqrt((self.scale or 1.0) / self.size), self.scale is not None
            y = self.y - self.index.offset
            return Linear(
                y, x, sigma, self.weights, absolute_sigma=is_known, weight_type=self.weight_type
            )
        is_binary = self.family is families.Binomial and (self.size == 1).all()
        if is_binary and link in ("probit", "logit") and not self.index.offset.any():
            kind = Probit if link == "probit" else Logit
            return kind(counts.whole_numbers(self.y), x, self.weights, weight_type=self.weight_type)
        return None

    def index_model(self) -> IndexModel:
        if self.family is families.Binomial:
            return self._binomial()
        return self._count() if self.family in _COUNTING else self._continuous()

    def _binomial(self) -> IndexModel:
        link, trials = _link_key(self.link), counts.whole_numbers(self.size)
        successes = counts.whole_numbers(self.y * trials)
        traced = _binomial(link if link in _BINARY else _IDENTITY)
        rows = counts.traced_rows(traced, successes, trials - successes)

        def describe(indices: Sequence[Index]) -> Structure:
            binary = sequential_choices(str(link), Probit.outcomes, [indices[0].columns])
            more = Term(trials[:, None] - 1, {"further trials": 1.0}, free=False)
            return binary._replace(terms=[*indices[0].terms(binary.terms[0].signs), more])

        rows = rows if link in _BINARY and link != _IDENTITY else _of_mean(rows, self.link)
        return IndexModel(rows, [self.index], describe, successes, self.weights)

    def _count(self) -> IndexModel:
        """A total of several draws has a larger mean and a smaller dispersion."""
        link, total = _link_key(self.link), counts.whole_numbers(self.y * self.size)
        is_poisson, log_size = self.family is families.Poisson, np.log(self.size)
        law = counts.Counts(counts.POISSON if is_poisson else counts.NB2)
        others = [] if is_poisson else [counts.fixed_dispersion(self.shape / self.size)]
        model = law.model(total, [self.index.shifted(log_size), *others], self.weights)
        if link == "log":
            return model

        def log_mean(mean: Floats) -> tuple[Floats, Floats, Floats]:
            return np.log(mean) + log_size, 1 / mean, -1 / mean**2

        def describe(indices: Sequence[Index]) -> Structure:
            terms = [*law.structure(indices).terms, *Index.fixed("size", log_size).terms()]
            return Structure((law, link), terms)

        rows = _of_mean(_chained(model.rows, log_mean), self.link)
        return IndexModel(rows, [self.index, *others], describe, total, self.weights)

    def _continuous(self) -> IndexModel:
        """The scale is a parameter, at its maximum. statsmodels gives Pearson's estimate."""
        is_tweedie, y = self.family is families.Tweedie, self.y
        power = (
            self.shape if is_tweedie else next(p for p, f in _BY_POWER.items() if f is self.family)
        )
        family = families.Tweedie(var_power=power) if is_tweedie else self.family()
        rows = (
            partial(_tweedie_rows, family, y)
            if is_tweedie
            else counts.traced_rows(_density(power), y)
        )

        def describe(indices: Sequence[Index]) -> Structure:
            terms = [term for index in indices for term in index.terms()]
            # A curve may be a Gaussian model with any link.
            return Structure((power, _link_key(self.link)), terms, lists_all_reductions=power > 0)

        mean = self.link.inverse(self.index.values)
        scale = Index.fixed("scale", np.log((self.scale or 1.0) / self.size))
        with np.errstate(all="ignore"):
            is_possible = power == 0 or (mean.min() > 0 and (y.min() > 0 or is_tweedie))
            if is_possible and self.scale is None:
                best = self._best_log_scale(family, mean)
                scale = Index.constant("scale", best, len(y)).shifted(scale.offset)
        if not (is_possible and np.isfinite(scale.params).all()):
            raise InputError(
                f"This {self.family.__name__} likelihood cannot be evaluated in every row. "
                "Check that the outcome and the fitted means lie in the family's range."
                + " Before version 0.15 statsmodels overflows on large outcomes."
                * is_tweedie
            )
        errors = self.link.deriv(mean) ** 2 * mean**power * np.exp(scale.values)
        return IndexModel(
            _of_mean(rows, self.link),
            [self.index, scale],
            describe,
            y,
            self.weights,
            is_discrete=y == 0 if is_tweedie else False,
            unit=float(np.mean(1 / errors) ** -0.5),
        )

    def _best_log_scale(self, family: families.Family, mean: Floats) -> float:
        """For a Gaussian or inverse Gaussian it is the mean deviance, and for others near that."""
        deviances = family.resid_dev(self.y, mean, self.size) ** 2
        deviance = scale = np.average(deviances, weights=self.weights) or 1.0
        if self.family is families.Tweedie:

            def loss(log_scale: float) -> float:
                llobs = family.loglike_obs(self.y, mean, self.size * np.exp(-log_scale))
                return -float(np.average(llobs, weights=self.weights))

            guess = np.log(deviance)
            if not np.isfinite(loss(guess)):
                return np.nan
            return minimize_scalar(loss, bounds=(guess - 10, guess + 10)).x
        if self.family is families.Gamma:
            size, weights = (
                (self.size, self.weights) if np.ptp(self.size) else (self.size[:1], None)
            )
            # At the best scale, the deviance has its expected value. That is nearly proportional.
            for _ in range(_SCALE_ROUNDS):
                expected = 2 * size * (np.log(size / scale) - digamma(size / scale))
                ratio = deviance / np.average(expected, weights=weights)
                if not abs(ratio - 1) > _SCALE_TOLERANCE or not 0 < ratio < 2:
                    break
                scale *= ratio
        return np.log(scale)


def as_glm(result: Results, index: Index) -> Generalised:
    """Only the result says how it was fitted: its model keeps the settings of the latest fit."""
    model = result.model
    y, ones = np.asarray(model.endog, float), np.ones(len(model.endog))
    if type(model) is GLM:
        return _from_glm(result, y, index)
    if type(model) in (OLS, WLS):
        is_known = getattr(result, "cov_type", "") in ("fixed scale", "fixed_scale")
        scale = float(result.cov_kwds["scale"]) if is_known else None
        size = _positive(ones * model.weights)
        return Generalised(families.Gaussian, links.Identity(), y, index, size, scale)
    link = links.Probit() if type(model) is discrete_model.Probit else links.Logit()
    return Generalised(families.Binomial, link, y, index, ones)


def _from_glm(result: Results, y: Floats, index: Index) -> Generalised:
    model, given = result.model, result.model.family
    family, shape = type(given), getattr(given, "alpha", getattr(given, "var_power", np.nan))
    if family is families.Tweedie:
        family = _BY_POWER.get(shape) or family
    if family not in (*_COUNTING, *_BY_POWER.values(), families.Tweedie):
        raise InputError(f"The likelihood of a GLM of the family {family.__name__} is not known.")
    if family is families.Tweedie and (given.eql or not 1 < shape < 2):
        raise InputError(
            "This Tweedie fit is a quasi-likelihood, which cannot be compared. Give it a var_power "
            "between 1 and 2, and leave out eql=."
        )
    precision, frequencies = (np.asarray(w, float) for w in (model.var_weights, model.freq_weights))
    glm = Generalised(family, given.link, y, index, precision * model.n_trials, shape=shape)
    if (frequencies != 1).any():
        glm.weights, glm.weight_type = as_typed_weights(frequencies, None, len(y))
    if family not in _COUNTING:
        glm.size, glm.scale = _positive(precision), _fixed_scale(result)
    elif getattr(result, "scale", 1) != 1:
        raise InputError(
            f"This {family.__name__} fit has a scale of {float(result.scale):.3g}, so it is a "
            "quasi-likelihood, which cannot be compared. Fit it with a scale of 1: the tests allow "
            "for overdispersion."
        )
    elif counts.are_whole(y * model.n_trials) and (precision != 1).any():
        # Means of several draws would not all be whole, so these weigh the rows, as in a survey.
        glm.size = np.asarray(model.n_trials, float)
        if np.ptp(precision):
            if glm.weight_type == "frequency":
                raise InputError(
                    "On whole counts, var_weights can only be sampling weights, which cannot be "
                    "combined with freq_weights. Give their product as var_weights."
                )
            weights = precision * frequencies
            glm.weights, glm.weight_type = as_typed_weights(weights, "sampling", len(y))
    elif family is not families.Binomial:
        glm.size = _positive(precision)
    return glm


def _fixed_scale(result: Results) -> float | None:
    """A result shows that its scale was given only by holding it as an array, not as a number."""
    scale = getattr(result, "scale", None)
    return float(scale) if isinstance(scale, np.ndarray) else None


def _positive(precision: Floats) -> Floats:
    if not np.all(precision > 0):
        raise InputError("A row of zero weight has no likelihood. Drop it before fitting.")
    return precision


def _link_key(link: links.Link) -> Hashable:
    """Equal for two links only if they are one function."""
    if not type(link).__module__.startswith("statsmodels."):
        return link
    if isinstance(link, links.Power):
        return "power", float(link.power)
    if isinstance(link, links.CDFLink):
        name = getattr(link.dbn, "name", link.dbn)
        return {"norm": "probit", "logistic": "logit"}.get(name, name)
    name = type(link).__name__.lower()
    return (name, link.alpha) if isinstance(link, links.NegativeBinomial) else name


def _of_mean(rows: Rows, link: links.Link) -> Rows:
    """The likelihood whose first index is the link of what `rows` takes as its first."""

    def inverse(index: Floats) -> tuple[Floats, Floats, Floats]:
        mean = link.inverse(index)
        slope = 1 / link.deriv(mean)
        return mean, slope, -link.deriv2(mean) * slope**3

    return _chained(rows, inverse)


def _chained(rows: Rows, inner: Callable[[Floats], tuple[Floats, Floats, Floats]]) -> Rows:
    """`rows` of a function of the first index. `inner` gives its value and two derivatives."""

    def composed(indices: Floats) -> tuple[Floats, Floats, Floats]:
        value, slope, bend = inner(indices[0])
        llobs, first, second = rows(np.vstack([value, indices[1:]]))
        second[0] *= slope
        second[:, 0] *= slope
        second[0, 0] += first[0] * bend
        first[0] *= slope
        return llobs, first, second

    return composed


def _tweedie_rows(
    family: families.Tweedie, y: Floats, indices: Floats
) -> tuple[Floats, Floats, Floats]:
    """The density is a series, so its derivatives in the scale come from differences."""
    (mean, log_scale), step, power = indices, _LOG_SCALE_STEP, family.var_power
    precision = np.exp(-log_scale)
    below, at, above = (
        family.loglike_obs(y, mean, precision * np.exp(-shift)) for shift in (-step, 0, step)
    )
    slope = precision * (y - mean) / mean**power
    bend = -precision / mean**power - power * slope / mean
    first = [slope, (above - below) / (2 * step)]
    second = [[bend, -slope], [-slope, (below - 2 * at + above) / step**2]]
    return at, np.array(first), np.array(second)


@cache
def _density(power: float) -> Family:
    """The Gaussian, gamma or inverse Gaussian law, by the power of the mean in its variance."""

    def log_density(y: Floats, mean: Floats, log_scale: Floats) -> Floats:
        precision = np.exp(-log_scale)
        if power == 2:
            logs = np.log(y / mean) - y / mean - log_scale
            return precision * logs - np.log(y) - gammaln(precision)
        gap, log_spread = (
            (((y - mean) / mean) ** 2 / y, 3 * np.log(y)) if power else ((y - mean) ** 2, 0)
        )
        return -(precision * gap + log_scale + log_spread + np.log(2 * np.pi)) / 2

    return trace_density(log_density, ["identity", "identity"])


@cache
def _binomial(link: Hashable) -> Family:
    def log_chance(successes: Floats, failures: Floats, index: Floats) -> Floats:
        ways = gammaln(successes + failures + 1) - gammaln(successes + 1) - gammaln(failures + 1)
        pairs = zip((successes, failures), _BINARY[link](index), strict=True)
        return ways + sum(np.where(count > 0, count * log, 0.0) for count, log in pairs)

    return trace_density(log_chance, ["identity"], n_responses=2)
