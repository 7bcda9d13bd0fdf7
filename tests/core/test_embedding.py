import ctypes
import os
import runpy
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from numba.extending import get_cython_function_address
from numpy.testing import assert_allclose, assert_array_equal

import designs
import nonnest
from nonnest import special
from nonnest._core import variant

ROOT = Path(__file__).parents[2]


def run_python(*arguments, cwd=ROOT, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )


def example(name):
    return runpy.run_path(str(ROOT / "examples" / name))


def test_emcee_finds_the_posterior_around_the_estimates():
    names = example("bayesian_emcee.py")
    fit, draws = names["fit"], names["draws"]
    assert np.abs((draws.mean(0) - fit.params) / fit.bse).max() < 0.4
    assert_allclose(draws.std(0), fit.bse, rtol=0.2)


def test_em_recovers_the_classes():
    names = example("latent_class_em.py")
    assert np.diff(names["history"]).min() > -1e-9
    assert names["shares"][0] == pytest.approx(names["TRUE_SHARE"], abs=0.04)
    assert_allclose(names["params"], names["TRUE_PARAMS"], atol=0.12)


def test_jax_differentiates_a_batch_through_the_model():
    if find_spec("jax") is None:
        pytest.skip("JAX is not installed")
    # In a process of its own, since JAX's threads would make later forks unsafe.
    check = """
import runpy, numpy as np
names = runpy.run_path("examples/jax_wrapper.py")
free = names["points"]
params = np.column_stack([free[:, :2], np.tanh(free[:, 2])])
values, scores = names["model"].loglike_and_score(params)
scores[:, 2] *= 1 - params[:, 2] ** 2
np.testing.assert_allclose(names["values"], values - (free**2).sum(1) / 2, rtol=1e-12)
np.testing.assert_allclose(names["gradients"], scores - free, rtol=1e-9)
assert names["loglike"](np.array([0.0, 0.0, 2.0])) == -np.inf
"""
    ran = run_python("-c", check)
    assert ran.returncode == 0, ran.stderr


def test_pymc_finds_the_posterior_around_the_estimates():
    if find_spec("pymc") is None:
        pytest.skip("PyMC is not installed")
    check = """
import runpy, numpy as np
names = runpy.run_path("examples/pymc_wrapper.py")
fit, draws = names["model"].fit(), names["draws"]
assert np.abs((draws.mean(0) - fit.params) / fit.bse).max() < 0.5
np.testing.assert_allclose(draws.std(0), fit.bse, rtol=0.2)
"""
    ran = run_python("-c", check)
    assert ran.returncode == 0, ran.stderr


def test_a_point_outside_the_parameter_space_does_not_fail_a_batch():
    model, params = designs.model("selection", 200, 0)
    points = np.tile(params, (3, 1))
    points[1:, -1] = 1, -7
    assert_array_equal(model.loglike(points), [model.loglike(params), -np.inf, -np.inf])
    assert np.isnan(model.score(points)[1:]).all()
    signature = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_void_p] * 7)
    loglike = signature(get_cython_function_address("nonnest._core.api", "loglike"))
    assert loglike(model.handle, points[2].ctypes.data, *[None] * 5) == -np.inf
    with pytest.raises(nonnest.InputError, match="strictly between -1 and 1"):
        model.fit(start=points[1])


def test_numba_reaches_the_same_likelihood():
    names = example("numba_loop.py")
    points = np.column_stack([names["grid"], np.full(2001, names["fit"].params[1])])
    assert_array_equal(names["values"], names["model"].loglike(points))


@pytest.mark.parametrize("n", [0, 1, 131])
@pytest.mark.parametrize("name", special.__all__)
def test_the_c_functions_equal_the_ufuncs(name, n):
    ufunc = getattr(special, name)
    inputs = [np.random.default_rng(seed).uniform(-1, 1, n) for seed in range(ufunc.nin)]
    outputs = [np.empty(n) for _ in range(ufunc.nout)]
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_size_t] * (1 + ufunc.nargs))
    function = signature(get_cython_function_address("nonnest._core.api", name))
    function(n, *(array.ctypes.data for array in inputs + outputs))
    assert_allclose(outputs, np.reshape(ufunc(*inputs), (ufunc.nout, n)), rtol=1e-13)


def test_an_outside_cython_module_builds_against_the_installed_package(tmp_path):
    if not (Path(nonnest.__file__).parent / "_core" / "api.pxd").exists():
        pytest.skip("an editable install does not put the .pxd files where Cython looks")
    shutil.copytree(ROOT / "examples" / "cython_module", tmp_path, dirs_exist_ok=True)
    built = run_python("setup.py", "build_ext", "--inplace", cwd=tmp_path)
    assert built.returncode == 0, built.stderr
    check = """
import metropolis, nonnest, numpy as np
x = np.random.default_rng(0).normal(size=(2000, 3))
fit = nonnest.Probit(x.sum(1) > 0, x[:, :2]).fit()
chain = metropolis.sample(fit, 10_000)
assert np.abs((chain.mean(0) - fit.params) / fit.bse).max() < 0.2
assert np.allclose(chain.std(0), fit.bse, rtol=0.1)
assert np.allclose(metropolis.log_ndtr(np.array([-40.0])), -804.608442)
"""
    ran = run_python("-c", check, cwd=tmp_path)
    assert ran.returncode == 0, ran.stderr


@pytest.mark.parametrize("name", [name for name in variant.AVAILABLE if name != variant.VARIANT])
def test_the_other_instruction_sets_pass(name):
    shown = run_python(
        "-c", "from nonnest import _core; print(_core.VARIANT)", NONNEST_VARIANT=name
    )
    assert shown.stdout.strip() == name
    files = ["core/test_special", "models/test_likelihoods", "models/test_reference_fits"]
    files = [f"tests/{name}.py" for name in files]
    ran = run_python("-m", "pytest", "-q", "-p", "no:cacheprovider", *files, NONNEST_VARIANT=name)
    assert ran.returncode == 0, ran.stdout


def test_an_unknown_instruction_set_is_refused():
    ran = run_python("-c", "import nonnest._core", NONNEST_VARIANT="avx1024")
    assert "NONNEST_VARIANT is 'avx1024'" in ran.stderr


def test_fitting_arrays_loads_no_heavy_library():
    script = """
import sys, nonnest
from nonnest import *
nonnest.Probit([0, 1, 0, 1], [1, 2, 3, 2.5]).fit().bse
print(*{"pandas", "matplotlib", "scipy.stats", "formulaic"} & set(sys.modules))
"""
    ran = run_python("-c", script)
    assert (ran.returncode, ran.stdout.strip()) == (0, ""), ran.stderr
