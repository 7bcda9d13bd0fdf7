"""Predictions at other parameters, and the log-likelihoods of rows that were not fitted."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import nonnest
from nonnest.errors import InputError

RNG = np.random.default_rng(0)
N = 300
DATA = pd.DataFrame(RNG.normal(size=(N, 4)), columns=["x", "z", "u", "v"])
DATA["level"] = 1 + (DATA.x + DATA.u > 0) * (1 + (DATA.z + DATA.v > 0))
DATA["word"] = np.take(["", "low", "mid", "high"], DATA.level)
DATA["rank"] = pd.Categorical(DATA.word, ["low", "mid", "high"], ordered=True)
DATA["a"], DATA["b"] = 1 * (DATA.level > 1), 1 * (DATA.z + DATA.v > 0)
DATA["r"], DATA["w"] = DATA.b.where(DATA.a == 1), DATA.z.where(DATA.a == 1)
DATA["amount"], DATA["hours"] = (DATA.z + DATA.v).where(DATA.a == 1), (DATA.x + DATA.u).clip(0)
KINDS = [
    (nonnest.Probit, "I(level > 1) ~ scale(x)"),
    (nonnest.Strategic, "level ~ x | 0 | 1 | z"),
    (nonnest.Selection, "a + r ~ x | w"),
    (nonnest.Ordered, "rank ~ x"),
    (nonnest.Ordered, "level ~ 1"),
    (nonnest.Multinomial, "word ~ x + z"),
    (nonnest.BivariateProbit, "a + b ~ x | z"),
    (nonnest.Heckman, "a + amount ~ x | w"),
    (nonnest.Tobit, "hours ~ x"),
    (nonnest.Linear, "hours ~ x"),
]


@pytest.mark.parametrize(("kind", "formula"), KINDS)
def test_any_rows_have_the_log_likelihoods_that_they_had_in_the_fit(kind, formula):
    fit = pickle.loads(pickle.dumps(kind.from_formula(formula, DATA).fit()))
    np.testing.assert_allclose(fit.loglikeobs(DATA[::-1])[::-1], fit.llobs)
    for level in (1, 2, 3):  # Alone, these rows would not show how the outcome is coded.
        rows = (DATA.level == level).to_numpy()
        np.testing.assert_allclose(fit.loglikeobs(DATA[rows]), fit.llobs[rows])


@pytest.mark.parametrize(("kind", "formula"), KINDS)
def test_draws_become_predictions(kind, formula):
    fit, new = kind.from_formula(formula, DATA).fit(), DATA.dropna()[:4]
    draws = np.array([fit.params, 0.9 * fit.params, np.nan * fit.params])
    predicted = fit.predict(new, params=draws)
    np.testing.assert_allclose(predicted[0], fit.predict(new))
    np.testing.assert_allclose(predicted[1], fit.predict(params=draws[1])[new.index])
    assert not np.allclose(predicted[0], predicted[1])
    assert np.isnan(predicted[2]).all()


def test_models_of_arrays_take_y_and_errors():
    x, y = DATA[["x", "z"]].to_numpy(), DATA.a.to_numpy()
    fit = nonnest.Probit(y[:200], x[:200]).fit()
    expected = stats.norm.logcdf((2 * y[200:] - 1) * (x[200:] @ fit.params))
    np.testing.assert_allclose(fit.loglikeobs(x[200:], y[200:]), expected)
    curve = nonnest.Curve(lambda t, a: a * t, [1, 2, 3], [1.1, 2.3, 2.9], [1], [1, 2, 3]).fit()
    expected = stats.norm.logpdf([5, 7], curve.params * [4, 6], 0.5)
    np.testing.assert_allclose(curve.loglikeobs([4, 6], [5, 7], sigma=0.5), expected)
    assert curve.predict([4, 6], params=[[1], [2]]).tolist() == [[4, 6], [8, 12]]
    for call, words in [
        (lambda: fit.loglikeobs(x), "their y"),
        (lambda: fit.loglikeobs(x, y[:5]), "300 new rows"),
        (lambda: curve.loglikeobs([4], [5]), "sigma for each row"),
        (lambda: fit.predict(x, params=[[1, 2, 3]]), "params"),
    ]:
        with pytest.raises(InputError, match=words):
            call()


def test_an_outcome_that_the_fit_does_not_know_is_refused():
    for kind, formula, column in [
        (nonnest.Multinomial, "word ~ x", {"word": "other"}),
        (nonnest.Ordered, "rank ~ x", {"rank": "other"}),
        (nonnest.Ordered, "level ~ x", {"level": 4}),
        (nonnest.Strategic, "level ~ x | 0 | 1 | z", {"level": 0}),
        (nonnest.Linear, "hours ~ x", {"hours": np.nan}),
    ]:
        with pytest.raises(InputError, match=next(iter(column))):
            kind.from_formula(formula, DATA).fit().loglikeobs(DATA[:3].assign(**column))


def test_labelled_params_are_read_by_name():
    fit = nonnest.Tobit.from_formula("hours ~ x", DATA).fit()
    named, expected = fit.to_frame().estimate[::-1], fit.predict(DATA[:3])
    for params in (named, named.to_dict(), pd.Series(fit.params, ["const", "x", "s"])):
        np.testing.assert_allclose(fit.predict(DATA[:3], params=params), expected)
    posterior = pd.DataFrame([named, named]).assign(chain=0)
    np.testing.assert_allclose(fit.predict(DATA[:3], params=posterior), [expected] * 2)
    by_chain = np.tile(fit.params, (2, 4, 1))
    np.testing.assert_allclose(fit.predict(DATA[:3], params=by_chain), [[expected] * 4] * 2)
    with pytest.raises(InputError, match="lacks 'Intercept'"):
        fit.predict(params=named.rename({"Intercept": "const"}))


def test_a_count_model_refuses_new_rows_that_are_not_counts():
    @nonnest.density_model(discrete=True)
    def Geometric(y, index):
        return y * index - (y + 1) * np.log1p(np.exp(index))

    fit = Geometric.from_formula("level ~ x", DATA).fit()
    with pytest.raises(InputError, match="whole numbers"):
        fit.loglikeobs(DATA.assign(level=1.5))
