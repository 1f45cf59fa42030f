"""Scores of one estimate against the truth. Complex values are refused."""

import jax
import jax.numpy as jnp
from jax.scipy.signal import convolve
from jax.typing import ArrayLike

from ssluq import require
from ssluq.errors import InputError
from ssluq.linalg import divide, full_precision


def masked_mean(values: ArrayLike, mask: ArrayLike) -> jax.Array:
    """The mean of `values` where `mask` is true; zero when it is true nowhere."""
    values, mask = require.real("values", values), require.mask("mask", mask)
    # One may be repeated to fit the other. Repeating both would pair unrelated entries.
    smaller, larger = sorted((mask, values), key=lambda each: (jnp.size(each), jnp.ndim(each)))
    leading = (1,) * (jnp.ndim(smaller) - jnp.ndim(larger))
    require.broadcasts("one of the values and the mask", smaller, leading + jnp.shape(larger))
    values, mask = jnp.broadcast_arrays(values, mask)
    return divide(jnp.sum(jnp.where(mask, values, 0)), jnp.sum(mask))


def mse(estimate: ArrayLike, truth: ArrayLike, mask: ArrayLike = True) -> jax.Array:
    """Mean squared error, over the entries of `mask`."""
    error = jnp.subtract(*require.alike(estimate=estimate, truth=truth))
    mask = require.mask("mask", mask, error.shape)
    return masked_mean(jnp.square(jnp.where(mask, error, 0)), mask)


def psnr(mse: ArrayLike, peak: ArrayLike = 1.0) -> jax.Array:
    """Peak signal-to-noise ratio in dB, from a mean squared error."""
    return 20 * jnp.log10(require.real("peak", peak)) - 10 * jnp.log10(require.real("mse", mse))


def nrmse(estimate: ArrayLike, truth: ArrayLike) -> jax.Array:
    """‖estimate − truth‖ / ‖truth‖."""
    return jnp.sqrt(mse(estimate, truth) / mse(0.0, truth))


def coverage(
    lower: ArrayLike, upper: ArrayLike, truth: ArrayLike, mask: ArrayLike = True
) -> jax.Array:
    """The fraction of the entries of `mask` whose truth lies in [lower, upper]."""
    lower, upper, truth = require.alike(lower=lower, upper=upper, truth=truth)
    return masked_mean(jnp.less_equal(lower, truth) & jnp.less_equal(truth, upper), mask)


@full_precision()
def ssim(estimate: jax.Array, truth: jax.Array, peak: float = 1.0) -> jax.Array:
    """Structural similarity of grey images, in 11 × 11 Gaussian windows (Wang et al., 2004)."""
    estimate = require.real("estimate", estimate, (None, None))
    truth = require.real("truth", truth, estimate.shape)
    if min(truth.shape) < 11:
        raise InputError(f"SSIM needs images of at least 11 × 11, not {truth.shape}")
    line = jax.nn.softmax(-0.5 * (jnp.arange(-5, 6) / 1.5) ** 2)

    def local(x: jax.Array) -> jax.Array:
        return convolve(convolve(x, line[:, None], "valid"), line[None], "valid")

    # A large offset would leave no digits for the variances.
    offset = jnp.mean(truth)
    estimate, truth = estimate - offset, truth - offset
    a, b = local(estimate), local(truth)
    variances, covariance = (
        local(estimate**2 + truth**2) - a**2 - b**2,
        local(estimate * truth) - a * b,
    )
    a, b = a + offset, b + offset
    c1, c2 = (0.01 * peak) ** 2, (0.03 * peak) ** 2
    return jnp.mean(
        (2 * a * b + c1) / (a**2 + b**2 + c1) * (2 * covariance + c2) / (variances + c2)
    )
