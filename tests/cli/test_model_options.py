"""Flags and study files give what the same options give in Python."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nonnest

CRISIS = Path(__file__).parents[2] / "examples" / "crisis.csv"
DATA = pd.read_csv(CRISIS).assign(w=lambda d: 1 + 4 * d.d, unit=lambda d: d.index // 9)
GAME = "a + r ~ x1 | 0 + x2 | x3 | z1"


def assert_is_the_fit(model, fit):
    parameters = pd.DataFrame(model["parameters"])
    assert (model["status"], parameters.name.tolist()) == ("converged", list(fit.param_names))
    assert_allclose(parameters[["estimate", "se"]], np.c_[fit.params, fit.bse], rtol=1e-7)


@pytest.mark.parametrize("kind", ["frequency", "sampling"])
def test_weights_of_each_type(run, kind):
    flags = "--probit", "war ~ x1", "--weights", "w", "--weight-type", kind, "--json"
    [model] = run("fit", DATA, *flags)["models"]
    assert model["weight_type"] == kind
    assert model["nobs"] == (DATA.w.sum() if kind == "frequency" else len(DATA))
    fit = nonnest.Probit.from_formula("war ~ x1", DATA, "w", weight_type=kind).fit()
    assert_is_the_fit(model, fit)


def test_labels_name_numbered_outcomes(run):
    text = run("fit", DATA, "--strategic", GAME, "--labels", "no attack,devaluation,defense")
    assert "devaluation" in text
    assert "capitulation" not in text


@pytest.mark.parametrize("units", [[], ["unit"]])
def test_unvarying_units_leave_every_model_and_are_counted(run, units):
    data = DATA.assign(x1=DATA.x1.mask(DATA.index < 3))
    complete = data.dropna(subset="x1")
    varying = complete[complete.groupby("unit").war.transform("nunique") > 1]
    flags = "--probit", "war ~ x1", "--logit", "war ~ z1 + C(unit)", "--drop-unvarying", *units
    result = run("fit", data, *flags, "--json")
    assert result["rows"]["unvarying"] == len(complete) - len(varying) > 0
    assert result["rows"]["missing"] == {"x1": 3}
    assert_is_the_fit(result["models"][0], nonnest.Probit.from_formula("war ~ x1", varying).fit())
    assert "3 as incomplete (missing x1: 3) and" in run("compare", data, *flags)


def test_unselected_rows_need_no_outcome_regressor(run):
    data = DATA.assign(z1=DATA.z1.where(DATA.a == 1))
    result = run("fit", data, "--selection", "a + r ~ x1 + x3 | z1", "--json")
    assert result["rows"]["dropped"] == 0
    fit = nonnest.Selection.from_formula("a + r ~ x1 + x3 | z1", DATA).fit()
    assert_is_the_fit(result["models"][0], fit)
