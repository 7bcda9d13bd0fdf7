"""A model's log-likelihood as a JAX function, for use under jit, vmap and grad."""

import jax
import jax.numpy as jnp
import numpy as np

import nonnest

jax.config.update("jax_enable_x64", True)


def as_jax(model):
    def value_and_score(params):
        shapes = jax.ShapeDtypeStruct((), float), jax.ShapeDtypeStruct(params.shape, float)

        def call(points):  # However many axes vmap adds, the model gets one batch.
            values, scores = model.loglike_and_score(np.reshape(points, (-1, model.n_params)))
            return values.reshape(points.shape[:-1]), scores.reshape(points.shape)

        return jax.pure_callback(call, shapes, params, vmap_method="expand_dims")

    @jax.custom_jvp
    def loglike(params):
        return value_and_score(params)[0]

    @loglike.defjvp
    def _(primals, tangents):
        value, score = value_and_score(*primals)
        return value, score @ tangents[0]

    return loglike


rng = np.random.default_rng(0)
x, z, first, second = rng.normal(size=(4, 1000))
y = (x + first > 0) * (1 + (z + 0.6 * first + 0.8 * second > 0))
model = nonnest.Selection(y, x, z)
loglike = as_jax(model)


def log_posterior(free):
    """Standard normal priors on the slopes and on atanh(rho)."""
    return loglike(free.at[-1].set(jnp.tanh(free[-1]))) - free @ free / 2


points = 0.5 * rng.normal(size=(8, 3))
values, gradients = jax.jit(jax.vmap(jax.value_and_grad(log_posterior)))(points)
print(values[0], gradients[0])
