"""Conformal prediction: with clean signals as the reference, and with SURE in their place."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ssluq import require
from ssluq.linalg import divide
from ssluq.observation import Batch, Estimator, Observation
from ssluq.uq.stein import sure


def conformal_quantile(scores: jax.Array, level: ArrayLike) -> jax.Array:
    """The order statistic ⌈(M + 1)·level⌉ along the first axis; infinite when M is too small."""
    require.level(level)
    scores = require.real("scores", scores, (None, ...))
    # The margin stops rounding from pushing a whole number, such as 10 × 0.9, up one rank.
    rank = jnp.ceil((len(scores) + 1) * jnp.asarray(level) * (1 - 2e-7)).astype(int)
    ordered = jnp.sort(scores, 0, stable=False)
    return jnp.take(ordered, jnp.maximum(rank, 1) - 1, axis=0, fill_value=jnp.inf)


def split_conformal(errors: jax.Array, spreads: jax.Array, level: ArrayLike = 0.9) -> jax.Array:
    """The factor q for which x̂ ± q·spread covers `level` of the entries of new signals.

    It needs the true `errors` x̂ − x of a calibration set, and so clean signals.
    """
    errors = require.real("errors", errors)
    spreads = require.real("spreads", spreads)
    require.broadcasts("spreads", spreads, errors.shape)
    scores = jnp.where((spreads == 0) & (errors != 0), jnp.inf, divide(jnp.abs(errors), spreads))
    return conformal_quantile(scores.ravel(), level)


def sure_conformal(
    key: jax.Array, estimator: Estimator, observations: Batch, level: ArrayLike = 0.9
) -> jax.Array:
    """A bound on a new image's MSE from SURE values alone (Everink et al., arXiv 2502.05127).

    It needs an operator of full column rank. Where there is a null space the bound is infinite.
    """
    require.level(level)
    probe = jax.random.normal(key, observations.stacked.operator.shape)

    def score(key: jax.Array, observation: Observation) -> jax.Array:
        operator = observation.operator
        lost = jnp.linalg.norm(operator.pinv(operator(probe)) - probe) / jnp.linalg.norm(probe)
        return jnp.where(
            lost < 1e-2, sure(key, estimator, observation, projected=True).value, jnp.inf
        )

    return conformal_quantile(observations.map(score, key), level)
