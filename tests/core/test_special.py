import doctest
import pickle
from pathlib import Path

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special as scipy_special

from nonnest import special

H, K, RHO, LOG_CDF = np.loadtxt(
    Path(__file__).parents[1] / "reference" / "bvn.csv", delimiter=",", skiprows=1, unpack=True
)
INF = np.inf


def exact_log_ndtr(x):
    with mp.workdps(40):
        return float(mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)))


def exact_log_bvn(h, k, rho):
    """Integrates phi(x) Phi((k - rho x) / s) up to h: not the route that the kernels take."""
    with mp.workdps(30):
        h, k, rho = mp.mpf(min(h, k)), mp.mpf(max(h, k)), mp.mpf(rho)
        s = mp.sqrt(1 - rho**2)

        def log_integrand(x):
            return -(x**2) / 2 + mp.log(mp.ncdf((k - rho * x) / s))

        cuts = {h - 4.0**j for j in range(-10, 4)} | {k / rho + s * j for j in (-6, -2, 0, 2, 6)}
        cuts = [*sorted(cut for cut in cuts | {rho * k, 0} if h - 70 < cut < h), h]
        top = max(map(log_integrand, cuts))
        area = mp.quad(lambda x: mp.exp(log_integrand(x) - top), cuts, method="gauss-legendre")
        return float(top + mp.log(area / mp.sqrt(2 * mp.pi)))


def test_log_ndtr_keeps_its_relative_accuracy_in_both_tails():
    x = np.r_[np.linspace(-40, 37, 771), -np.logspace(2, 12, 30)]
    exact = np.array([exact_log_ndtr(value) for value in x])
    # Rounding x * x costs the upper tail a little more.
    assert np.all(np.abs(special.log_ndtr(x) / exact - 1) < 1e-15 + 1e-16 * np.maximum(x, 0) ** 2)


def test_ndtr_matches_scipy_down_to_underflow():
    x = np.linspace(-37, 9, 100_001)
    assert_allclose(special.ndtr(x), scipy_special.ndtr(x), rtol=5e-13)
    assert_allclose(special.ndtr(x), scipy_special.ndtr(x), rtol=0, atol=4e-16)
    assert special.ndtr(-38) == pytest.approx(2.8854283510e-316, rel=1e-6, abs=0)


def test_bivariate_cdf_matches_the_reference():
    assert np.abs(special.bvn_cdf(H, K, RHO) - np.exp(LOG_CDF)).max() < 1e-15
    errors = np.abs(special.log_bvn_cdf(H, K, RHO) - LOG_CDF) / np.maximum(1, np.abs(LOG_CDF))
    assert errors.max() < 1e-11


@pytest.mark.parametrize("seed", range(12))
def test_log_bvn_matches_quadrature_on_narrow_wedges(seed):
    rng = np.random.default_rng(seed)
    h = rng.normal(0, 4)
    k = rng.choice([-h, h]) + rng.normal() * 10 ** rng.uniform(-6, 1)
    rho = rng.choice([-1, 1]) * (1 - 10 ** rng.uniform(-8, 0))
    exact = exact_log_bvn(h, k, rho)
    assert special.log_bvn_cdf(h, k, rho) == pytest.approx(exact, rel=1e-11, abs=1e-11)


def test_independence_gives_the_product_everywhere():
    h, k = np.random.default_rng(0).standard_t(1.5, (2, 50_000)) * 3
    product = scipy_special.log_ndtr(h) + scipy_special.log_ndtr(k)
    assert_allclose(special.log_bvn_cdf(h, k, 0), product, rtol=3e-12, atol=3e-12)


def test_the_two_quadrants_add_up_to_the_margin():
    rng = np.random.default_rng(1)
    h, k = rng.normal(0, 6, (2, 50_000))
    rho = np.tanh(rng.normal(0, 3, 50_000))
    total = np.logaddexp(special.log_bvn_cdf(h, k, rho), special.log_bvn_cdf(h, -k, -rho))
    assert_allclose(total, scipy_special.log_ndtr(h), rtol=3e-12, atol=3e-12)


def test_a_tiny_probability_is_not_rounding_noise():
    exact = np.exp(exact_log_bvn(-2, -2, -0.9))
    assert special.bvn_cdf(-2, -2, -0.9) == pytest.approx(exact, rel=1e-10, abs=0)


@pytest.mark.parametrize("rho", [-1, -0.6, 0, 0.3, 1])
@pytest.mark.parametrize("huge", [INF, 1e300, 1e60])
def test_infinite_limits(rho, huge):
    x = np.array([-45, -3, 0, 2, huge])
    assert_allclose(special.log_bvn_cdf(huge, x, rho), special.log_ndtr(x), rtol=1e-14, atol=1e-15)
    assert_allclose(special.bvn_cdf(x, huge, rho), special.ndtr(x), rtol=1e-14)
    assert_array_equal(special.bvn_cdf(-huge, [*x, -huge], rho), 0)
    assert_array_equal(special.log_bvn_cdf([*x, -INF], -INF, rho), -INF)


def test_perfect_correlation():
    h, k = np.meshgrid([-41, -2, -0.5, 0, 0.5, 3, 45], [-41, -1, 0, 0.5, 2, 45])
    assert_allclose(special.log_bvn_cdf(h, k, 1), special.log_ndtr(np.minimum(h, k)), atol=1e-15)
    overlap = np.maximum(special.ndtr(h) - special.ndtr(-k), 0)
    assert_allclose(special.bvn_cdf(h, k, -1), overlap, atol=3e-16)
    assert special.log_bvn_cdf(1, -1, -1) == -INF
    assert special.log_bvn_cdf(-41, 45, -1) == pytest.approx(special.log_ndtr(-41))


def test_univariate_limits_and_nan():
    assert_array_equal(special.ndtr([-INF, -1e300, 1e300, INF, np.nan]), [0, 0, 1, 1, np.nan])
    assert_array_equal(special.log_ndtr([-INF, 1e300, INF, np.nan]), [-INF, 0, 0, np.nan])


@pytest.mark.parametrize("function", [special.bvn_cdf, special.log_bvn_cdf])
def test_nan_and_impossible_correlations_give_nan(function):
    nan = np.nan
    rows = [(nan, 0, 0), (0, nan, 1), (-INF, nan, 0), (nan, INF, 0), (0, 0, nan), (0, 0, 1.01)]
    assert np.isnan(function(*np.transpose(rows))).all()


def test_gradient_matches_differences():
    rng = np.random.default_rng(2)
    point = np.vstack([rng.normal(0, 5, (2, 2000)), rng.uniform(-0.98, 0.98, 2000)])
    for step, slope in zip(1e-5 * np.eye(3), special.log_bvn_cdf_gradient(*point), strict=True):
        ahead, behind = (special.log_bvn_cdf(*point + s * step[:, None]) for s in (1, -1))
        assert_allclose(slope, (ahead - behind) / 2e-5, rtol=1e-5, atol=1e-6)


def test_gradient_at_an_infinite_limit_is_univariate():
    slope = np.exp(-0.5 - special.log_ndtr(-1)) / np.sqrt(2 * np.pi)
    assert_allclose(special.log_bvn_cdf_gradient(INF, -1, 0.4), [0, slope, 0])
    assert_allclose(special.log_bvn_cdf_gradient(-1, 2, 1), [slope, 0, 0])


@pytest.mark.parametrize("n", [0, 1, 7, 128, 129, 1000])
def test_layout_and_dtype_do_not_change_a_bit(n):
    h, k, rho = H[:n], K[:n], RHO[:n]
    expected = [special.log_bvn_cdf(*row) for row in zip(h, k, rho, strict=True)]
    assert_array_equal(special.log_bvn_cdf(h, k, rho), expected)
    assert_array_equal(special.log_bvn_cdf(h[::-1], k[::-1].copy(), rho[::-1])[::-1], expected)
    in_place, strided = h.copy(), np.empty(2 * n)[::2]
    assert_array_equal(special.log_bvn_cdf(in_place, k, rho, out=in_place), expected)
    assert_array_equal(special.log_bvn_cdf(h, k, rho, out=strided), expected)
    for dtype in (np.int8, np.uint64, np.float16, np.float32, np.longdouble, bool):
        values = np.arange(n).astype(dtype)
        assert_array_equal(special.ndtr(values), special.ndtr(values.astype(float)))


def test_they_pickle_by_their_public_names():
    for name in special.__all__:
        stored = pickle.dumps(getattr(special, name))
        assert b"nonnest.special" in stored
        assert pickle.loads(stored) is getattr(special, name)


def test_they_broadcast_as_ufuncs():
    assert all(isinstance(getattr(special, name), np.ufunc) for name in special.__all__)
    grid = special.bvn_cdf(np.zeros((3, 1)), 0, [-0.5, 0.5])
    assert_allclose(grid, [[1 / 6, 1 / 3]] * 3)


@pytest.mark.parametrize("name", special.__all__)
def test_the_example_in_each_help_text_runs(name):
    example = doctest.DocTestParser().get_doctest(getattr(special, name).__doc__, {}, name, "", 0)
    assert tuple(doctest.DocTestRunner().run(example)) == (0, 2)
