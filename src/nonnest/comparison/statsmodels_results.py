"""statsmodels results as candidates. Loaded only when one is passed.

Linear, probit and logit results become fits of ours, since statsmodels clips a probit's
log-likelihoods and misses partial separation. The rest are read through their models.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import qr
from scipy.optimize import minimize_scalar
from scipy.special import log_ndtr
from statsmodels.base.model import GenericLikelihoodModel
from statsmodels.discrete import count_model, discrete_model, truncated_model
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.regression.linear_model import OLS, WLS

from nonnest._typing import Floats
from nonnest.comparison.candidates import SHORT_OF_PEAK, Candidate, Origin, frame_origin
from nonnest.comparison.own_fits import fit_candidate
from nonnest.errors import InputError
from nonnest.estimation.squares import differences
from nonnest.families.structure import Structure, Term
from nonnest.inference.covariance import cluster_codes, square_root
from nonnest.models.binary import Logit, Probit
from nonnest.models.linear import Linear

_COUNTING = (families.Binomial, families.Poisson, families.NegativeBinomial)
_POISSON = ("Poisson", "Log")


def read_result(result: Any) -> Candidate:
    model = getattr(result, "model", None)
    if model is None or not hasattr(result, "params"):
        raise InputError(f"A {type(result).__name__} is not a fitted model. Call its fit() first.")
    is_likelihood = isinstance(model, discrete_model.DiscreteModel | GenericLikelihoodModel)
    if type(model) not in (OLS, WLS, GLM) and not is_likelihood:
        raise InputError(
            f"statsmodels' {type(model).__name__} has no log-likelihood for each row. Use OLS, "
            "WLS, GLM, or a discrete or count model."
        )
    params = np.asarray(result.params, float).ravel("F")
    if type(model) is GLM and not _has_likelihood(model):
        raise InputError(
            "A quasi-likelihood cannot be compared. Fit the GLM without scale= or eql=."
        )
    read = _refit(model, params) or (_glm if type(model) is GLM else _general)(result, params)
    read.title = f"statsmodels {type(model).__name__}"
    if type(model) is GLM:
        read.title += f" ({type(model.family).__name__})"
    read.origin = _origin(model, len(read.llobs))
    read.is_robust = getattr(result, "cov_type", "nonrobust") not in ("nonrobust", "fixed scale")
    if getattr(result, "cov_type", None) == "cluster":
        read.clusters = cluster_codes(result.cov_kwds["groups"], len(read.llobs), read.weights)
    return read


def _has_likelihood(model: Any) -> bool:
    is_rescaled = isinstance(model.family, _COUNTING) and model.scaletype not in (None, 1)
    return not is_rescaled and not getattr(model.family, "eql", False)


def _refit(model: Any, params: Floats) -> Candidate | None:
    """The same model as one of ours, if there is one."""
    kind, link = _kind(model)
    if _offset(model) is not None or isinstance(getattr(model, "scaletype", None), float):
        return None
    is_binary = kind == "Binomial" and link in ("Probit", "Logit") and _is_one_trial_a_row(model)
    if not is_binary and (kind, link) != ("Gaussian", "Identity"):
        return None
    x, params = _full_rank(model.exog, params)
    weights = _frequencies(model)
    ours: Any
    if kind == "Gaussian":
        precision = model.var_weights if type(model) is GLM else model.weights
        if not np.all(precision > 0):
            raise InputError("A row of zero weight has no likelihood. Drop it before fitting.")
        ours = Linear(model.endog, x, precision**-0.5, weights, absolute_sigma=False)
    else:
        ours = (Probit if link == "Probit" else Logit)(model.endog, x, weights)
    fit = ours.fit()
    read = fit_candidate(fit)
    if fit.converged and not ours.loglike(params) > fit.llf - SHORT_OF_PEAK:
        read.llobs, read.fit, read.model = ours.loglikeobs(params), None, None
        read.evaluate = None
        read.off_peak = "it is penalised, constrained or stopped early"
    return read


def _is_one_trial_a_row(model: Any) -> bool:
    is_single = all(np.all(getattr(model, name, 1) == 1) for name in ("n_trials", "var_weights"))
    return is_single and bool(np.isin(model.endog, (0, 1)).all())


def _glm(result: Any, params: Floats) -> Candidate:
    model, family = result.model, result.model.family
    mean, weights = model.predict(params), _frequencies(model)

    def rows(log_scale: float) -> Floats:
        return family.loglike_obs(model.endog, mean, model.var_weights, np.exp(log_scale))

    log_scale = np.log(result.scale)
    has_scale = not isinstance(family, _COUNTING) and not isinstance(model.scaletype, float)
    if has_scale:  # statsmodels' own estimate is Pearson's, which does not maximise the likelihood
        bracket = (log_scale - 0.1, log_scale + 0.1)
        log_scale = minimize_scalar(lambda s: -rows(s) @ model.freq_weights, bracket).x

    def differentiate() -> tuple[Floats, Floats]:
        scale, step = float(np.exp(log_scale)), 1e-3
        pull = (model.endog - mean) / (family.link.deriv(mean) * family.variance(mean) * scale)
        scores = model.exog.T * (pull * model.var_weights * model.n_trials)
        with np.errstate(invalid="ignore"):  # it divides by the weights, which may be zero
            curvature = np.nan_to_num(model.hessian_factor(params, scale, observed=True))
        hessian = -(model.exog.T * curvature) @ model.exog
        if not has_scale:
            return scores, hessian
        below, at, above = (rows(log_scale + shift) for shift in (-step, 0, step))
        hessian = np.pad(hessian, (0, 1))
        hessian[-1, -1] = (below - 2 * at + above) @ model.freq_weights / step**2
        return np.vstack([scores, (above - below) / (2 * step)]), hessian

    terms = [Term(np.ones((len(mean), 1)), {"log scale": 1.0})] if has_scale else []
    dispersion = np.log(model.var_weights) - (0 if has_scale else log_scale)
    terms.append(Term(-dispersion[:, None], {"log scale": 1.0}, free=False))
    read = Candidate("", rows(log_scale), len(params) + has_scale, differentiate, weights=weights)
    read.describe = lambda: Structure(_family(model), [*_index_terms(model), *terms])
    read.y, read.is_discrete = model.endog * model.n_trials, isinstance(family, _COUNTING)
    return _checked(read, getattr(result, "converged", True))


def _general(result: Any, params: Floats) -> Candidate:
    model = result.model
    rows = _row_function(model)

    def differentiate() -> tuple[Floats, Floats]:
        # Numerical, since the analytic Hessians of the zero-inflated models lack a block.
        cov = result.normalized_cov_params  # None if the fit could not invert its Hessian
        basis = square_root(np.full((len(params),) * 2, np.nan if cov is None else cov))
        hessian = differences(lambda point: model.score(point) @ basis, params, basis)
        return differences(rows, params, basis), (hessian + hessian.T) / 2

    read = Candidate("", rows(params), len(params), differentiate, y=model.endog)
    if isinstance(model, discrete_model.DiscreteModel | OrderedModel):
        read.is_discrete = True
        read.describe = lambda: _discrete_structure(model)
    return _checked(read, getattr(result, "mle_retvals", {}).get("converged", True))


def _row_function(model: Any) -> Callable[[Floats], Floats]:
    if isinstance(model, discrete_model.Probit):
        return lambda params: log_ndtr(
            (2 * model.endog - 1) * model.predict(params, which="linear")
        )
    if not isinstance(model, truncated_model.HurdleCountModel):
        return lambda params: model.loglikeobs(params).reshape(len(model.endog), -1).sum(axis=1)
    split, positive = model.exog.shape[1] + model.model1.k_extra, model.endog > 0

    def rows(params: Floats) -> Floats:
        values = np.empty(len(positive))
        # The zero model lists the zeros first, and the count model has only the other rows.
        values[np.argsort(positive, kind="stable")] = model.model1.loglikeobs(params[:split])
        values[positive] += model.model2.loglikeobs(params[split:])
        return values

    return rows


def _checked(read: Candidate, converged: Any) -> Candidate:
    if not (np.all(converged) and np.isfinite(read.llobs).all()):
        read.status = "not_converged"
        read.failure = (
            "statsmodels did not converge. Refit with a higher maxiter or another method."
        )
    with np.errstate(all="ignore"):
        read.check_peak()
    return read


def _discrete_structure(model: Any) -> Structure:
    """Count models as a Poisson model with more terms, where they are one."""
    terms, ones = _index_terms(model), np.ones((len(model.endog), 1))
    main, family, edges = model, _family(model), []
    if isinstance(model, count_model.GenericZeroInflated):
        main = model.model_main
        if model.exog_infl.shape[1] == 1 and np.ptp(model.exog_infl) == 0:
            family, edges = _family(main), ["inflation"]
        else:
            family = (model.inflation, _family(main))
            terms.append(Term(model.exog_infl, {"inflation": 1.0}))
    if isinstance(model, OrderedModel):
        family = (family, model.distr.name)
        terms.append(Term(ones, {"index": 1.0}))  # the thresholds
    elif isinstance(main, discrete_model.GeneralizedPoisson):
        terms.append(Term(ones, {f"generalised {main.parameterization}": 1.0}))
    elif power := _variance_power(main):
        edges.append(f"dispersion {power}")
    terms += [Term(ones, {edge: 1.0}) for edge in edges]
    return Structure(family, terms, frozenset(edges))


def _variance_power(model: Any) -> float | None:
    """The power of the mean in a negative binomial variance whose coefficient is estimated."""
    if isinstance(model, discrete_model.NegativeBinomialP):
        return float(model.parameterization)
    return {"nb1": 1.0, "nb2": 2.0}.get(getattr(model, "loglike_method", ""))


def _kind(model: Any) -> tuple[str, str]:
    if type(model) is GLM:
        link = model.family.link
        is_identity = getattr(link, "power", None) == 1
        return type(model.family).__name__, "Identity" if is_identity else type(link).__name__
    if type(model) in (OLS, WLS):
        return "Gaussian", "Identity"
    if type(model) in (discrete_model.Probit, discrete_model.Logit):
        return "Binomial", type(model).__name__
    if type(model) in (discrete_model.Poisson, discrete_model.GeneralizedPoisson):
        return _POISSON
    return _POISSON if _variance_power(model) else (type(model).__name__, "")


def _family(model: Any) -> tuple:
    """The kind of model, with the fixed settings that make it another likelihood."""
    if type(model) is GLM:
        holders = model.family, model.family.link
        settings = [
            getattr(h, name, None) for h in holders for name in ("alpha", "power", "var_power")
        ]
    elif _kind(model) == _POISSON:
        settings = []
    else:
        parts = [getattr(model, name, None) for name in ("model1", "model2")]
        parts = [part.model_main for part in parts if part] or [getattr(model, "model_main", model)]
        settings = [getattr(model, "trunc", None), *((type(p), _variance_power(p)) for p in parts)]
    return (*_kind(model), *(setting for setting in settings if setting is not None))


def _index_terms(model: Any) -> list[Term]:
    offset = _offset(model)
    fixed = [] if offset is None else [Term(offset[:, None], {"index": 1.0}, free=False)]
    return [Term(model.exog, {"index": 1.0}), *fixed]


def _offset(model: Any) -> Floats | None:
    """Models hold their exposure as its logarithm."""
    parts = [getattr(model, name, None) for name in ("offset", "exposure")]
    given = [np.broadcast_to(part, len(model.endog)) for part in parts if part is not None]
    return np.sum(given, axis=0) if given else None


def _frequencies(model: Any) -> Floats | None:
    weights = np.asarray(getattr(model, "freq_weights", 1), float)
    return None if (weights == 1).all() else weights


def _full_rank(x: Floats, params: Floats) -> tuple[Floats, Floats]:
    """The same index without the redundant columns that statsmodels lets through."""
    lengths = np.maximum(np.linalg.norm(x, axis=0), 1e-300)
    _, upper, order = qr(x / lengths, mode="raw", pivoting=True)
    kept = np.sort(order[: np.count_nonzero(np.abs(upper.diagonal()) > 1e-11)])
    if len(kept) == len(params):
        return x, params
    return x[:, kept], np.linalg.lstsq(x[:, kept] / lengths[kept], x @ params)[0] / lengths[kept]


def _origin(model: Any, n_rows: int) -> Origin | None:
    labels, frame = model.data.row_labels, getattr(model.data, "frame", None)
    if labels is None or len(labels) != n_rows:
        return None
    if not isinstance(frame, pd.DataFrame) or not frame.index.is_unique:
        exog = model.data.orig_exog
        frame = exog if isinstance(exog, pd.DataFrame) else pd.DataFrame(index=labels)
    return frame_origin(frame, labels, [name for name in model.exog_names if name in frame])
