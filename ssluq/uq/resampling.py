"""The equivariant bootstrap (Tachella and Pereyra, arXiv 2310.11838)."""

import jax
import jax.numpy as jnp

from ssluq import require
from ssluq.batching import chunked_map
from ssluq.groups import SHIFTS_AND_FLIPS, Group
from ssluq.linalg import full_precision
from ssluq.observation import Estimator, Observation
from ssluq.uq.estimator import checked
from ssluq.uq.samples import ErrorSamples


class Bootstrap(ErrorSamples):
    """`ErrorSamples` that treat x̂ as the truth, and so often run too small.

    Attributes:
      estimate: x̂.
      errors: The samples T⁻¹f(ATx̂ + noise) − x̂, along the first axis.
      range_mse: The mean squared error in the row space of A.
      null_mse: The mean squared error in its null space.
    """

    range_mse: jax.Array
    null_mse: jax.Array

    @property
    def mse(self) -> jax.Array:
        return self.range_mse + self.null_mse


@full_precision()
def bootstrap(
    key: jax.Array,
    estimator: Estimator,
    observation: Observation,
    group: Group = SHIFTS_AND_FLIPS,
    *,
    samples: int = 99,
    estimate: jax.Array | None = None,
) -> Bootstrap:
    """Measures transformed copies of x̂ anew, and records how far the estimator misses them.

    Pass the `estimate` x̂ if it is already at hand.
    """
    estimate_key, sample_key = jax.random.split(key)
    operator, estimator = observation.operator, checked(estimator)
    if estimate is None:
        estimate = estimator(estimate_key, observation)
    estimate = require.real("estimate", estimate, operator.shape)

    def draw(key: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        group_key, noise_key, estimator_key = jax.random.split(key, 3)
        moved = group.apply(group_key, estimate, operator.grid)
        simulated = Observation.simulate(noise_key, moved, operator, observation.noise)
        error = estimator(estimator_key, simulated) - moved
        measured = operator.pinv(operator(error))
        return (
            group.invert(group_key, error, operator.grid),
            jnp.mean(measured**2),
            jnp.mean((error - measured) ** 2),
        )

    keys = jax.random.split(sample_key, samples)
    errors, in_range, in_null = chunked_map(draw, keys, estimate.size)
    return Bootstrap(estimate, errors, in_range.mean(), in_null.mean())
