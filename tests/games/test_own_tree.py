"""Everything that a fit offers works on a tree that the user wrote."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nonnest
from nonnest import Leaf, Node, Strategic

LAST_WORD = Node(
    "challenger",
    {"back down": Leaf("retreat", target=0.5), "fight": Leaf("war", challenger=..., target=...)},
)
TREE = Node(
    "challenger",
    stay=Leaf("status quo", challenger=...),
    threaten=Node("target", concede=Leaf("concession", challenger=1.0), resist=LAST_WORD),
)
OPTIONS = {"tree": TREE, "errors": "private", "scale": {"target": "0 + w"}}
FORMULA = "y ~ x1 | x2 | z"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(1000, 5)), columns=["x1", "x2", "z", "w", "noise"])
    blank = Strategic.from_formula(FORMULA, frame.assign(y=0), **OPTIONS)
    y = blank.simulate([0.2, 0.8, 0.1, 0.9, -0.3, 1.0, 0.3], seed=rng)
    return frame.assign(y=y, war=y == 3)


@pytest.fixture(scope="module")
def fit(data):
    return Strategic.from_formula(FORMULA, data, **OPTIONS).fit()


@pytest.fixture(scope="module")
def separated(data):
    data = data.assign(d=(data.y == 0) & (data.noise > 1))
    return Strategic.from_formula("y ~ x1 + d | x2 | z", data, **OPTIONS)


def test_separation_is_named(separated):
    fit = separated.fit()
    assert fit.status == "separation"
    assert "challenger(status quo):d" in fit.message


@pytest.mark.parametrize("penalty", ["firth", "cauchy", "logf"])
def test_penalties_remedy_separation(separated, penalty):
    fit = separated.fit(penalty=penalty)
    assert fit.converged
    assert 1 < fit.params[2] < 10


def test_bootstrap_and_profile_agree_with_the_hessian(fit):
    assert_allclose(fit.bootstrap(300, seed=0).bse, fit.bse, rtol=0.25)
    profile = fit.profile("target(war):z")
    assert_allclose([*profile.lower, *profile.upper], fit.conf_int()[5], atol=fit.bse[5])


def test_a_wald_test_reads_the_trees_names(fit):
    test = fit.wald_test("challenger(status quo):x1 = 0")
    assert test.pvalue == pytest.approx(fit.pvalues[1], rel=1e-6, abs=0)


@pytest.mark.parametrize("kind", ["outcome", "move"])
@pytest.mark.parametrize("variable", ["x2", "w"])
def test_marginal_effects_are_slopes_of_predictions(fit, data, variable, kind):
    low, high = (data.assign(**{variable: data[variable] + step}) for step in (-1e-5, 1e-5))
    slopes = (fit.predict(high, kind) - fit.predict(low, kind)).mean(axis=0) / 2e-5
    assert_allclose(fit.marginal_effects(variable, kind=kind).estimate.ravel(), slopes, atol=1e-8)


def test_compare_prefers_the_true_game(fit, data):
    rivals = {
        "wrong regressor": Strategic.from_formula("y ~ noise | x2 | z", data, **OPTIONS),
        "nested": Strategic.from_formula("y ~ 1 | x2 | z", data, **OPTIONS),
        "binary": nonnest.Probit.from_formula("war ~ x1 + noise", data),
    }
    for name, rival in rivals.items():
        frame = nonnest.compare(fit, rival.fit(), names=["truth", name]).to_frame()
        assert list(frame.preferred) == ["truth"]


def test_power_against_a_probit_grows_with_the_sample(fit, data):
    probit = nonnest.Probit.from_formula("war ~ x1 + x2", data).fit()
    frame = nonnest.power(
        fit, [probit], n=[150, 1500], replications=40, seed=0, n_jobs=1
    ).to_frame()
    power = frame[frame.test == "vuong"].set_index("n").power
    assert power[150] < power[1500]
    assert frame[frame.n == 1500].failed.max() == 0
