import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd

import nonnest


def test_threads_that_predict_leave_the_warning_filters_alone(monkeypatch):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": rng.integers(0, 2, 200), "w": rng.uniform(1, 2, 200)})
    data = data.assign(k=rng.integers(1, 4, 200), g=rng.choice(["a", "b"], 200))
    fit = nonnest.Probit.from_formula("y ~ log(w)*g + C(k, contr.sum)", data).fit()
    inside, most_inside = set(), []

    class Slow(warnings.catch_warnings):
        """Gives way to other threads at the moment when that does harm."""

        def __enter__(self):
            inside.add(threading.get_ident())
            most_inside.append(len(inside))
            time.sleep(1e-4)
            return super().__enter__()

        def __exit__(self, *error):
            super().__exit__(*error)
            inside.discard(threading.get_ident())

    before, frames = list(warnings.filters), [data.to_dict("list") for _ in range(16)]
    with monkeypatch.context() as patch, ThreadPoolExecutor(4) as pool:
        patch.setattr(warnings, "catch_warnings", Slow)
        results = list(pool.map(fit.predict, frames))
    assert max(most_inside, default=1) == 1
    assert warnings.filters == before
    np.testing.assert_allclose(results, [fit.predict()] * 16)
