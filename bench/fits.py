"""Fits and likelihood calls, beside baseline.py and statsmodels.

A fit's time includes building the model and its standard errors; baseline.fit computes none.
"""

import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd
import statsmodels.api as sm

import baseline
import nonnest
from timing import Case

KINDS = ("probit", "strategic", "selection")


def arguments(kind, y, cap, war, z):
    """What the baseline's likelihood takes after the parameters."""
    if kind == "strategic":
        return y, cap, war, z
    x = np.hstack([cap, war, z])
    return (y == 2, x) if kind == "probit" else (y, x, z)


def build(kind, y, *matrices):
    if kind == "strategic":
        return nonnest.Strategic(y, [None, *matrices])
    return {"probit": nonnest.Probit, "selection": nonnest.Selection}[kind](y, *matrices)


def paper_data(kind, n, seed=0):
    y, x = baseline.draw(np.random.default_rng(seed), n, 1.0)
    return arguments(kind, y, *np.hsplit(x, 3))


def other_data(kind, n, width, flavour, seed=0):
    """`width` correlated regressors, drawn from the model itself."""
    rng = np.random.default_rng(seed)
    x = rng.standard_t(3, (n, width)) if flavour == "heavy tails" else rng.normal(size=(n, width))
    x += 0.5 * rng.normal(size=(n, 1))
    if flavour == "rare":
        x[:, 0] = 1
    _, *matrices = arguments(kind, np.zeros(n), *map(np.ascontiguousarray, np.hsplit(x, 3)))
    blank = build(kind, np.zeros(n), *matrices)
    params = rng.choice([-1, 1], blank.n_params) / np.sqrt(width)
    if flavour == "rare":
        params[0] = -4 if kind == "strategic" else -3
    if kind == "selection":
        params[-1] = -0.9 if flavour == "high rho" else 0.4
    return blank.simulate(params, rng), *matrices


def our_fits(kind, samples, **options):
    return [build(kind, *data).fit(**options).bse for data in samples]


def baseline_fits(kind, samples):
    n_params = sum(matrix.shape[1] for matrix in samples[0][1:]) + (kind == "selection")
    return [baseline.fit(getattr(baseline, kind), n_params, *data) for data in samples]


def statsmodels_fits(name, samples):
    with warnings.catch_warnings(action="ignore"):
        return [getattr(sm, name)(*data).fit(disp=False).bse for data in samples]


def against_baseline(name, kind, samples, target, **options):
    ours, peer = partial(our_fits, kind, samples, **options), partial(baseline_fits, kind, samples)
    return Case(f"{name}, {kind}", ours, peer, "baseline.fit", target)


def fit_cases(quick):
    for kind in KINDS:
        small = [paper_data(kind, 200, seed) for seed in range(20)]
        yield against_baseline("20 newton fits, n=200", kind, small, 4, method="newton")
        yield against_baseline("20 default fits, n=200", kind, small, 2)
        large = [paper_data(kind, 10**6)]
        yield against_baseline("default fit, n=1000000", kind, large, 5)
        if kind == "probit":
            for name, samples, target in [
                ("20 default fits, n=200", small, 2),
                ("default fit, n=1000000", large, 10),
            ]:
                ours, peer = (
                    partial(our_fits, kind, samples),
                    partial(statsmodels_fits, "Probit", samples),
                )
                yield Case(f"{name}, probit", ours, peer, "statsmodels", target)
        fit = build(kind, *large[0]).fit
        yield Case(
            f"fit on two threads, n=1000000, {kind}", partial(fit, n_jobs=2), fit, "one thread", 1.6
        )
    if quick:
        return
    for n in [50, 1000, 10**5, 10**6]:
        count = 10 if n <= 1000 else 1
        for width in [3] if n == 50 else [3, 30]:
            for kind in KINDS:
                flavours = (
                    ["heavy tails"] + ["rare"] * (n > 1000) + ["high rho"] * (kind == "selection")
                )
                for flavour in flavours:
                    samples = [other_data(kind, n, width, flavour, seed) for seed in range(count)]
                    name = f"{count} default fits, n={n}, {width} regressors, {flavour}"
                    yield against_baseline(name, kind, samples, 2)
            samples = [other_data("probit", n, width, "normal", seed) for seed in range(count)]
            yield Case(
                f"{count} default fits, n={n}, {width} regressors, logit",
                lambda samples=samples: [nonnest.Logit(*data).fit().bse for data in samples],
                partial(statsmodels_fits, "Logit", samples),
                "statsmodels",
                2,
            )


def likelihood_cases(quick):
    for kind in KINDS:
        for n in [100, 10**6] if quick else [100, 1000, 10**5, 10**6]:
            data = paper_data(kind, n)
            model = build(kind, *data)
            params = np.full(model.n_params, 0.5)
            ours = partial(model.loglike_and_score, params)
            peer = partial(getattr(baseline, kind), params, *data)
            yield Case(f"loglike_and_score, n={n}, {kind}", ours, peer, "baseline", 2)
        with ThreadPoolExecutor(2) as pool:
            points = [params] * 16
            yield Case(
                f"16 calls on two threads, n={n}, {kind}",
                lambda call=model.loglike_and_score, points=points: list(pool.map(call, points)),
                partial(model.loglike_and_score, points),
                "one thread",
                1.8,
            )
    for n in [1000, 10**6]:
        data = paper_data("probit", n)
        ours, peer, params = nonnest.Probit(*data), sm.Probit(*data), np.full(3, 0.5)
        for method in ["loglike", "loglikeobs", "score", "score_obs", "hessian"]:
            calls = (partial(getattr(model, method), params) for model in (ours, peer))
            yield Case(f"{method}, n={n}, probit", *calls, "statsmodels", 2)


def grouped_data(n, levels):
    rng = np.random.default_rng(0)
    group, (a, b) = rng.integers(0, levels, n), rng.normal(size=(2, n))
    y = a - b + 0.5 * rng.normal(size=levels)[group] > rng.logistic(size=n)
    return pd.DataFrame({"y": y.astype(int), "a": a, "b": b, "group": group})


def grouped_logit(data):
    return nonnest.Logit.from_formula("y ~ a + b + C(group)", data)


def scikit_learn_fit(y, x):
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(C=np.inf, solver="newton-cholesky", fit_intercept=False).fit(x, y)


def pyfixest_fit(data):
    import pyfixest

    return pyfixest.feglm("y ~ a + b | group", data, family="logit").se()


def wide_cases(quick):
    """Neither peer finds all that we do: scikit-learn no errors, and pyfixest no level effects."""
    y, x = other_data("probit", 100_000, 162, "normal")
    x = np.ascontiguousarray(x[:, :160])
    yield Case(
        "logit with errors, n=100000, 160 regressors",
        lambda: nonnest.Logit(y, x).fit().bse,
        partial(scikit_learn_fit, y, x) if find_spec("sklearn") else None,
        "scikit-learn",
        2,
    )
    data = grouped_data(40_000, 800)
    yield Case(
        "logit with errors, n=40000, a category of 800 levels",
        lambda: grouped_logit(data).fit().bse,
        partial(pyfixest_fit, data) if find_spec("pyfixest") else None,
        "pyfixest",
        1 / 8,
    )
    if quick:
        return
    yield Case("building, n=40000, 1990 levels", partial(grouped_logit, grouped_data(40_000, 1990)))
    yield Case("a separated fit, n=10000, 997 levels", grouped_logit(grouped_data(10_000, 997)).fit)
    model = nonnest.Logit(*other_data("probit", 2000, 300, "normal"))
    yield Case("Firth's logit, n=2000, 300 regressors", partial(model.fit, penalty="firth"))


def cases(quick):
    yield from fit_cases(quick)
    yield from likelihood_cases(quick)
    yield from wide_cases(quick)
