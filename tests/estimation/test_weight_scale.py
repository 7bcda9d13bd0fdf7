import numpy as np
import pytest

import designs


@pytest.mark.parametrize("kind", ["selection", "strategic", "binary strategic"])
@pytest.mark.parametrize("weight", [2.0**-20, 2.0**20])
def test_the_common_scale_of_weights_does_not_change_the_search(kind, weight):
    for seed in range(15):
        y, matrices, _ = designs.draw(kind, 90, seed)
        plain = designs.build(kind, y, matrices).fit()
        weights = {"weights": np.full(90, weight), "weight_type": "frequency"}
        scaled = designs.build(kind, y, matrices, **weights).fit()
        assert scaled.status == plain.status
        assert scaled.llf / weight == pytest.approx(plain.llf, abs=1e-6)
