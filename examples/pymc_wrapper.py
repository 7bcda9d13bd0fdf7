"""A model's log-likelihood as a term of a PyMC model, with the gradient that NUTS needs."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Op

import nonnest


class LogLikelihood(Op):
    """Maps the parameters to the log-likelihood and its gradient."""

    itypes, otypes = (pt.dvector,), (pt.dscalar, pt.dvector)

    def __init__(self, model):
        self.model = model

    def perform(self, node, inputs, outputs):
        # A sampler that diverges can propose values that are not finite.
        value, score = -np.inf, np.zeros(self.model.n_params)
        if np.isfinite(inputs[0]).all():
            value, score = self.model.loglike_and_score(inputs[0])
        outputs[0][0], outputs[1][0] = np.asarray(value), score

    def L_op(self, inputs, outputs, output_gradients):
        return [output_gradients[0] * outputs[1]]


rng = np.random.default_rng(0)
x, z, first, second = rng.normal(size=(4, 1000))
y = (x + first > 0) * (1 + (z + 0.6 * first + 0.8 * second > 0))
model = nonnest.Selection(y, x, z)

with pm.Model() as bayesian:
    slopes, rho = pm.Normal("slopes", 0, 5, shape=2), pm.Uniform("rho", -1, 1)
    params = pm.Deterministic("params", pt.concatenate([slopes, [rho]]))
    pm.Potential("likelihood", LogLikelihood(model)(params)[0])
    trace = pm.sample(500, tune=300, chains=1, random_seed=0, progressbar=False)

draws = trace.posterior["params"].to_numpy()[0]
print(draws.mean(axis=0), model.fit().params)
