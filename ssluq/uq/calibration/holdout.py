"""Step 1: held-out residuals, which measure the error in directions that were not measured."""

import math

import jax

from ssluq.batching import chunked_map
from ssluq.linalg import divide
from ssluq.observation import Batch, Estimator, Observation
from ssluq.operators import Operator

# Holding out little keeps the test close to the real problem; more splits make up the numbers.
_SHARE = 0.03
_WANTED_RESIDUALS, _MOST_SPLITS = 4000, 7


def split_count(observations: Batch) -> int:
    """How many sets of entries to hold out in turn. Denoising has no direction for them to test."""
    operator = observations[0].operator
    per_split = len(observations) * max(_SHARE * math.prod(operator.split_shape), 1)
    return 0 if operator.complete else min(math.ceil(_WANTED_RESIDUALS / per_split), _MOST_SPLITS)


def draw(key: jax.Array, operator: Operator, usable: jax.Array, splits: int) -> jax.Array:
    """The `usable` entries that each split holds out. An extra first split holds out none."""
    share = _SHARE * divide(operator.support.sum(), usable.sum())
    split = jax.vmap(lambda key: operator.restrict(usable).split(key, share))
    return split(jax.random.split(key, splits + 1)).at[0].set(False)


def estimates(
    key: jax.Array, estimator: Estimator, observation: Observation, held_out: jax.Array
) -> jax.Array:
    """x̂ for each split, without its held-out entries."""
    if len(held_out) == 1:  # An operator with nothing hidden keeps its fast forms.
        return estimator(key, observation)[None]
    size = math.prod(observation.operator.shape)
    return chunked_map(lambda entries: estimator(key, observation.without(entries)), held_out, size)
