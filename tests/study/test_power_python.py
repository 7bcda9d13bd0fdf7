"""Studies with the user's own regressors, truth, models and tests."""

import os
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import nonnest
from nonnest import InputError, Outline
from study_designs import assert_identical, mirror


def test_own_regressors_have_a_stream_for_each_replication():
    buffer = np.empty(60)

    def regressors(rng, n):
        return {"x": rng.random(out=buffer), "w": rng.normal(size=n), "z": np.linspace(-2, 2, n)}

    study = mirror(regressors=regressors, n=60, replications=30)
    parts = [mirror(regressors=regressors, n=60, replications=30, shard=(i, 2)) for i in (1, 2)]
    assert_identical(study, nonnest.Study.merge(parts))
    assert not study.data(0).x.equals(study.data(1).x)


def test_own_model_and_test_match_the_built_in_ones_on_processes():
    def own_probit(data):
        return nonnest.Probit(data.y == 2, data[["x", "w", "z"]]).fit("newton")

    def own_vuong(a, b):
        return nonnest.vuong(a, b)

    def process(a, b):
        return os.getpid(), 1.0

    options = {"n": 200, "replications": 24}
    tests = ["verdict", "vuong", own_vuong, process]
    study = mirror(rivals={"probit": own_probit}, tests=tests, n_jobs=2, **options)
    own = study.statistics().pivot(index="replication", columns="test", values="statistic")
    built_in = mirror(**options).statistics().query("rival == 'probit'").set_index("replication")
    for label, test in {"adjusted": "adjusted", "vuong": "vuong", "own_vuong": "vuong"}.items():
        np.testing.assert_allclose(own[label], built_in.statistic[built_in.test == test], atol=1e-3)
    assert os.getpid() not in {*own.process}
    power = study.to_frame(alpha=0.3).set_index("test").power
    assert power["own_vuong"] == power["vuong"] > 0


def test_a_function_as_truth_with_another_librarys_models():
    sm = pytest.importorskip("statsmodels.api")

    def truth(rng, n, effect):
        x, z = rng.normal(size=(2, n))
        return pd.DataFrame({"x": x, "z": z, "y": rng.poisson(np.exp(effect * x + 0.3 * z))})

    rivals = {
        name: lambda data, name=name: sm.Poisson(data.y, sm.add_constant(data[name])).fit(disp=0)
        for name in "xz"
    }
    study = nonnest.power(truth, rivals, 300, 15, grid={"effect": [0, 0.8]}, seed=1, n_jobs=1)
    frame = study.to_frame().query("test == 'shi'")
    assert list(frame.power > 0.6) == [False, True]
    assert list(frame.wrong > 0.4) == [True, False]


def test_a_function_as_truth_with_built_in_rivals():
    def truth(rng, n):
        x, z = rng.normal(size=(2, n))
        return {"x": x, "z": z, "y": x + 0.2 * z > rng.standard_t(3, n)}

    rivals = [Outline("probit", "x"), Outline("probit", "z")]
    assert nonnest.power(truth, rivals, 300, 50, seed=1, n_jobs=1).to_frame().power.min() > 0.9


def test_an_exception_in_a_fit_is_a_cause_of_failure():
    def fragile(data):
        if len(data) == 60 and data.x[0] > 0:
            raise np.linalg.LinAlgError
        return SimpleNamespace(llobs=np.full(len(data), -np.log(3)), n_params=0)

    study = mirror(rivals=fragile, n=60, replications=30)
    expected = sum(study.data(number).x[0] > 0 for number in range(30))
    assert study.failures().set_index("model").error["fragile"] == expected > 0
    assert list(study.to_frame().test) == ["cautious_vuong", "vuong"]


def test_a_fault_in_own_code_shows_before_the_run():
    with pytest.raises(AttributeError, match="misspelt"):
        mirror(rivals=lambda data: data.misspelt)
    with pytest.raises(InputError, match="must return"):
        mirror(tests=lambda a, b: 0.3)
