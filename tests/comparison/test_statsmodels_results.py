"""statsmodels results go straight into the tests."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.discrete.truncated_model import HurdleCountModel, TruncatedLFPoisson
from statsmodels.miscmodels.ordinal_model import OrderedModel

import nonnest
from nonnest import InputError
from nonnest.comparison.reading import candidate

pytestmark = pytest.mark.filterwarnings("ignore")

RNG = np.random.default_rng(0)
N = 400
X = sm.add_constant(RNG.normal(size=(N, 3)))
MEAN = np.exp(X @ [0.8, 0.4, 0.3, 0])
COUNT = RNG.poisson(MEAN * RNG.gamma(4, 0.25, N)) * (RNG.random(N) < 0.8)
BINARY, AMOUNT, W = 1 * (COUNT > 1), RNG.gamma(3, MEAN / 3), RNG.integers(1, 4, N) * 1.0
FAMILIES = sm.families
LOG = FAMILIES.links.Log()
MODELS = {
    "OLS": lambda x: sm.OLS(AMOUNT, x),
    "WLS": lambda x: sm.WLS(AMOUNT, x, W),
    "Probit": lambda x: sm.Probit(BINARY, x),
    "Logit": lambda x: sm.Logit(BINARY, x),
    "Probit, offset": lambda x: sm.Probit(BINARY, x, offset=W / 5),
    "MNLogit": lambda x: sm.MNLogit(np.minimum(COUNT, 2), x),
    "Ordered": lambda x: OrderedModel(np.minimum(COUNT, 2), x[:, 1:]),
    "Poisson": lambda x: sm.Poisson(COUNT, x, exposure=W),
    "NB2": lambda x: sm.NegativeBinomial(COUNT, x),
    "NB1": lambda x: sm.NegativeBinomialP(COUNT, x, p=1),
    "Generalised": lambda x: sm.GeneralizedPoisson(COUNT, x),
    "ZIP": lambda x: sm.ZeroInflatedPoisson(COUNT, x),
    "ZINB": lambda x: sm.ZeroInflatedNegativeBinomialP(COUNT, x),
    "Hurdle": lambda x: HurdleCountModel(COUNT, x),
    "Truncated": lambda x: TruncatedLFPoisson(COUNT, x),
    "GLM Gaussian": lambda x: sm.GLM(AMOUNT, x, var_weights=W),
    "GLM Poisson": lambda x: sm.GLM(COUNT, x, FAMILIES.Poisson(), freq_weights=W),
    "GLM NB": lambda x: sm.GLM(COUNT, x, FAMILIES.NegativeBinomial(alpha=0.5)),
    "GLM binary": lambda x: sm.GLM(BINARY, x, FAMILIES.Binomial(FAMILIES.links.CLogLog())),
    "GLM trials": lambda x: sm.GLM(np.c_[COUNT, COUNT.max() - COUNT], x, FAMILIES.Binomial()),
}


def fit(name, columns):
    model = MODELS[name](X[:, columns])
    if name in ("OLS", "WLS") or name.startswith("GLM"):
        return model.fit()
    return model.fit(method="bfgs", maxiter=500, disp=0)


@pytest.mark.parametrize("name", MODELS)
def test_every_test_runs_on_the_same_likelihood(name):
    small, large, other = fit(name, [0, 1]), fit(name, [0, 1, 3]), fit(name, [0, 2])
    result = nonnest.compare(small, large, other)
    assert [m["llf"] for m in result.models] == pytest.approx([small.llf, large.llf, other.llf])
    frame = result.to_frame()
    assert frame[["vuong_p", "clarke_p", "shi_p", "variance_p"]][1:].notna().all(axis=None)
    assert frame.relation[0] == "a in b"
    lr = nonnest.lr_test(large, small)
    expected = stats.chi2.sf(2 * (large.llf - small.llf), large.params.size - small.params.size)
    assert lr.pvalue == pytest.approx(expected, rel=1e-4)
    with pytest.raises(InputError, match="not nested"):
        nonnest.lr_test(large, other)


def test_two_routes_to_one_model_agree():
    rival = fit("NB2", [0, 2])
    direct, glm = sm.Poisson(COUNT, X).fit(disp=0), sm.GLM(COUNT, X, FAMILIES.Poisson()).fit()
    for test in (nonnest.shi, nonnest.adjusted_vuong, nonnest.variance_test):
        assert test(direct, rival).pvalue == pytest.approx(test(glm, rival).pvalue, rel=1e-3)
    assert nonnest.vuong(direct, glm).indistinguishable
    assert nonnest.vuong(fit("Probit", [0, 1]), nonnest.Probit(BINARY, X[:, :2]).fit()).pvalue == 1


def test_a_dispersion_is_a_parameter_at_its_maximum():
    result = sm.GLM(AMOUNT, X, FAMILIES.Gamma(LOG)).fit()
    shape = stats.gamma.fit(AMOUNT / result.mu, floc=0)[0]
    read = candidate(result)
    expected = stats.gamma.logpdf(AMOUNT, shape, scale=result.mu / shape)
    np.testing.assert_allclose(read.llobs, expected, atol=1e-5)
    assert (read.n_params, read.off_peak) == (5, None)
    rival = sm.GLM(AMOUNT, X, FAMILIES.Gaussian(LOG)).fit()
    assert nonnest.shi(result, rival).preferred == "a"


def test_a_probit_tail_is_not_clipped():
    x = np.r_[np.random.default_rng(0).normal(size=20_000), 4.0]
    y = np.r_[3 * x[:-1] + np.random.default_rng(1).normal(size=20_000) > 0, 0]
    result = sm.Probit(y, x).fit(start_params=nonnest.Probit(y, x).fit().params, maxiter=0, disp=0)
    assert candidate(result).llobs[-1] == pytest.approx(stats.norm.logcdf(-4 * result.params[0]))
    assert candidate(result).llobs[-1] < -50


def test_poisson_lies_on_the_edge_of_the_negative_binomial():
    poisson, binomial = sm.Poisson(COUNT, X[:, :2]).fit(disp=0), fit("NB2", [0, 1])
    assert "edge" in str(nonnest.lr_test(poisson, binomial))
    assert "lr_test" in str(nonnest.vuong(poisson, fit("ZIP", [0, 1])))
    assert nonnest.compare(binomial, fit("ZIP", [0, 1])).pairs[0]["test"] == "shi"


def test_formula_results_carry_their_rows_and_clusters():
    data = pd.DataFrame({"y": BINARY, "x": X[:, 1], "z": X[:, 2], "g": np.arange(N) % 40})
    data.loc[5, "y"] = np.nan
    ours = [nonnest.Logit.from_formula(f"y ~ {name}", data).fit() for name in "xz"]
    theirs = [smf.logit("y ~ x", data).fit(disp=0), smf.logit("y ~ z", data[::-1]).fit(disp=0)]
    expected = nonnest.shi(*ours, cluster="g").statistic
    assert nonnest.shi(*theirs, cluster="g").statistic == pytest.approx(expected, rel=1e-5)
    clustered = fit("OLS", [0, 1]).get_robustcov_results("cluster", groups=data.g)
    assert nonnest.vuong(clustered, fit("OLS", [0, 2])).n_clusters == 40


def test_redundant_columns_are_not_counted():
    assert nonnest.f_test(fit("OLS", [0, 1, 1, 2]), fit("OLS", [0, 1])).df == (1, N - 3)


def test_what_is_not_a_maximised_likelihood_is_refused():
    rival, poisson = fit("NB2", [0, 2]), sm.GLM(COUNT, X, FAMILIES.Poisson())
    separated = sm.Logit(BINARY, np.c_[X, BINARY * (X[:, 3] > 1)]).fit(method="bfgs", disp=0)
    refused = [
        (sm.RLM(AMOUNT, X).fit(), rival, "no log-likelihood"),
        (poisson.fit(scale="X2"), rival, "quasi-likelihood"),
        (sm.Poisson(COUNT, X).fit_regularized(alpha=50, disp=0), rival, "does not maximise"),
        (sm.OLS(AMOUNT, X).fit_regularized(alpha=0.5), fit("WLS", [0]), "does not maximise"),
        (sm.NegativeBinomial(COUNT, X).fit(maxiter=1, disp=0), rival, "did not converge"),
        (separated, fit("Probit", [0, 1]), "separation"),
        (poisson, rival, "fit\\(\\) first"),
    ]
    for a, b, words in refused:
        with pytest.raises(InputError, match=words):
            nonnest.shi(a, b)
