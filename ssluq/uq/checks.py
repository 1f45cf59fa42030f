"""Compares the errors on real measurements with the errors on their bootstrap copies."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ssluq.linalg import divide
from ssluq.metrics import masked_mean


class Check(NamedTuple):
    """Errors along the rows of A, with observations on the first axis.

    Attributes:
      squares: Unbiased estimates of the squared errors.
      predicted: Their size according to the spread, up to a factor.
      mask: The entries that count.
      bias: The standard error that an estimated noise level adds to every square alike.
    """

    squares: jax.Array
    predicted: jax.Array
    mask: jax.Array
    bias: jax.Array

    def mean(self, values: jax.Array, where: ArrayLike = True) -> jax.Array:
        return masked_mean(values, self.mask & where)


class Summary(NamedTuple):
    """What a check shows.

    Attributes:
      ratio: The mean squared error over the mean prediction.
      stderr: The standard error of that ratio.
      flatness: 0 if the errors follow the prediction into its quiet places, 1 if they ignore it.
      scatter: The relative variance of the ratio from one observation to the next.
    """

    ratio: jax.Array
    stderr: jax.Array
    flatness: jax.Array
    scatter: jax.Array


def _summarise(check: Check) -> Summary:
    squares, predicted, mask, bias = check
    error, prediction = check.mean(squares), check.mean(predicted)
    stderr = jnp.sqrt(divide(check.mean((squares - error) ** 2), mask.sum()) + bias**2)
    # Noise can push the mean to zero or below, yet it cannot show less than its standard error.
    error = jnp.maximum(error, stderr)
    quiet = predicted < jnp.exp(check.mean(jnp.log(predicted + 1e-30)))
    quiet_error = divide(check.mean(squares, quiet), error)
    quiet_prediction = divide(check.mean(predicted, quiet), prediction)
    ratio = divide(error, prediction)

    # Two halves of one observation share its misfit but not their noise, so their covariance
    # measures the misfit alone.
    squares, predicted, mask = (array.reshape(len(mask), -1) for array in check[:3])
    halves = jnp.stack([mask & (jnp.cumsum(mask, 1) % 2 == half) for half in (0, 1)])
    excess = jnp.sum(halves * (squares - ratio * predicted), -1)
    expected = jnp.sum(halves * ratio * predicted, -1)
    return Summary(
        ratio,
        divide(stderr, prediction),
        divide(quiet_error - quiet_prediction, 1 - quiet_prediction),
        divide(excess.prod(0).sum(), expected.prod(0).sum()),
    )


class Inflation(NamedTuple):
    """Turns a copy's error variance v into a real one: local · v + flat · mean(v).

    `doubt` is the relative variance of that scaling for one observation. `tempering` is the
    share of the copies' scatter from one observation to the next that real data have, up to 1.
    """

    local: jax.Array
    flat: jax.Array
    doubt: jax.Array
    tempering: jax.Array


def compare(pair: Check) -> Inflation:
    """The inflation from a check on the real data stacked with the same check on the copies."""
    real, copies = map(Summary, *jax.vmap(_summarise)(pair))
    scale = divide(real.ratio, copies.ratio)
    # Dense rows mix all pixels and so say little about flatness. A prior then takes over: half
    # of the variance that the copies miss is flat.
    contrast, prior = 1 - copies.flatness, jnp.maximum(1 - divide(1.0, scale), 0) / 2
    flat = ((real.flatness - copies.flatness) * contrast + 0.1 * prior) / (contrast**2 + 0.1)
    flat = jnp.clip(flat, 0, 1)
    doubt = divide(real.stderr, real.ratio) ** 2 + jnp.clip(real.scatter - copies.scatter, 0, 1)
    # Moving a signal can take it where the estimator was never trained. The constant keeps two
    # small and noisy scatters from deciding anything.
    tempering = (jnp.maximum(real.scatter, 0) + 0.2) / (jnp.maximum(copies.scatter, 0) + 0.2)
    return Inflation(scale * (1 - flat), scale * flat, doubt, jnp.clip(tempering, 0.5, 1))
