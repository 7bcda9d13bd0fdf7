"""Vuong's, Clarke's and the variance test against R."""

import pytest

import cases
import nonnest


@pytest.mark.parametrize("name", cases.TESTS)
def test_matches_reference(name):
    case = cases.TESTS[name]
    a, b = cases.fit(case["a"]), cases.fit(case["b"])
    options = {"correction": case["correction"], "outcome": case["outcome"]}
    vuong, clarke = nonnest.vuong(a, b, **options), nonnest.clarke(a, b, **options)
    assert vuong.nobs == case["nobs"]
    assert vuong.statistic == pytest.approx(case["vuong_z"], abs=1e-5)
    assert vuong.omega2 == pytest.approx(case["omega2"], rel=1e-5)
    assert abs(clarke.statistic - case["clarke_b"]) <= case["clarke_near_ties"]
    if not case["clarke_near_ties"]:
        assert clarke.pvalue_binomial == pytest.approx(case["clarke_p"], rel=1e-8, abs=1e-300)
    if case.get("variance_test_p") is not None:
        expected = pytest.approx(case["variance_test_p"], rel=0.01, abs=1e-9)
        assert nonnest.variance_test(a, b).pvalue == expected
    if case["outcome"] is not None:
        found = nonnest.vuong(a, b, correction=case["correction"])
        assert found.statistic == vuong.statistic
