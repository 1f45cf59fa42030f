"""Scores of one estimate against the truth."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ssluq.linalg import divide


def masked_mean(values: ArrayLike, mask: ArrayLike) -> jax.Array:
    """The mean of `values` where `mask` is true; zero when it is true nowhere."""
    values, mask = jnp.broadcast_arrays(values, mask)
    return divide(jnp.sum(jnp.where(mask, values, 0)), jnp.sum(mask))


def mse(estimate: ArrayLike, truth: ArrayLike, mask: ArrayLike = True) -> jax.Array:
    """Mean squared error, over the entries of `mask`."""
    return masked_mean(
        jnp.square(jnp.where(mask, jnp.subtract(jnp.multiply(estimate, 1.0), truth), 0)), mask
    )


def psnr(mse: ArrayLike, peak: ArrayLike = 1.0) -> jax.Array:
    """Peak signal-to-noise ratio in dB, from a mean squared error."""
    return 20 * jnp.log10(peak) - 10 * jnp.log10(mse)


def nrmse(estimate: ArrayLike, truth: ArrayLike) -> jax.Array:
    """‖estimate − truth‖ / ‖truth‖."""
    return jnp.sqrt(mse(estimate, truth) / mse(0.0, truth))


def coverage(
    lower: ArrayLike, upper: ArrayLike, truth: ArrayLike, mask: ArrayLike = True
) -> jax.Array:
    """The fraction of the entries of `mask` whose truth lies in [lower, upper]."""
    return masked_mean(jnp.less_equal(lower, truth) & jnp.less_equal(truth, upper), mask)
