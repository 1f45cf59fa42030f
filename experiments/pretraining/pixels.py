"""Random denoising problems: every noise that the library models, and pixels that are missing."""

import jax
import jax.numpy as jnp

from ssluq import Observation, noise, operators
from ssluq.data.scenes import fields

Example = tuple[Observation, jax.Array, jax.Array]
"""An observation, its clean image, and how much each pixel's error counts."""


def _gamma(key: jax.Array, shape: jax.Array) -> jax.Array:
    """Wilson and Hilferty's approximate gamma draws, which need no loop."""
    spread = 1 / (9 * jnp.maximum(shape, 1))
    return shape * (1 - spread + jnp.sqrt(spread) * jax.random.normal(key, shape.shape)) ** 3


def camera(key: jax.Array, clean: jax.Array, sigma: jax.Array) -> tuple[jax.Array, noise.Quadratic]:
    """Independent noise of about this size, and its model: Gaussian, of photons, or speckle."""
    draw, level = fields.Draws(key), clean.clip(0)
    kind, share = draw.uniform(), 1 - draw.log_uniform(0.003, 0.8)
    share = jnp.where(clean.min((0, 1)) < -0.05, 0, share)
    photons, speckle = share * (kind > 0.55), share * (kind < 0.04)
    read = sigma * jnp.sqrt(1 - photons - speckle)
    gain = photons * sigma**2 / (level.mean((0, 1)) + 0.01)
    curvature = jnp.minimum(speckle * sigma**2 / (jnp.mean(level**2, (0, 1)) + 1e-4), 1)
    # Electron multiplication doubles the variance of each photon.
    excess = jnp.where(draw.chance(0.3), 2, 1)
    size = jnp.where(gain, gain / excess, 1)
    counts = noise.Poisson(1.0).sample(draw.key(), level / size)
    counts = jnp.where(excess > 1, _gamma(draw.key(), counts), counts)
    looks = jnp.broadcast_to(1 / jnp.maximum(curvature, 1e-4), clean.shape)
    error = read * draw.normal(*clean.shape) + (gain > 0) * (size * counts - level)
    error += (curvature > 0) * level * (_gamma(draw.key(), looks) / looks - 1)
    # An estimated level is a few percent off.
    return error * draw.log_uniform(0.98, 1.02), noise.Quadratic(read, gain, curvature)


def _kernel(draw: fields.Draws) -> jax.Array:
    """Mostly an impulse. Else noise that was blurred, sharpened, or filtered along the rows."""
    taps = jnp.arange(-3, 4)
    width, ringing = draw.log_uniform(0.33, 1.3), draw.chance(0.3) * draw.uniform(0, 0.5)

    def line(width: jax.Array) -> jax.Array:
        near, far = (jax.nn.softmax(-((taps / each) ** 2) / 2) for each in (width, width + 0.6))
        return near - ringing * far

    down = jnp.where(draw.chance(0.3), taps == 0, line(width * draw.log_uniform(0.85, 1.15)))
    kernel = jnp.outer(down, line(width))
    kernel = jnp.where(draw.chance(0.5), kernel, kernel.T)
    return jnp.where(draw.chance(0.28), kernel, jnp.outer(taps == 0, taps == 0))


def _mask(draw: fields.Draws, size: int) -> jax.Array:
    """Mostly full. Else it lacks scattered pixels, a lattice of small boxes, or whole areas."""
    down, across = jnp.indices((size, size))
    scattered = jax.random.uniform(draw.key(), (size, size)) > draw.log_uniform(0.01, 0.85)
    period, tall, wide = 3 + draw.index(6), 1 + 2 * draw.chance(0.3), 1 + 2 * draw.chance(0.3)
    lattice = (down % (period + tall - 1) >= tall) | (across % (period + wide - 1) >= wide)
    holes = fields.smooth(draw.normal(size, size), draw.log_uniform(10, 300)) < draw.uniform(0.5, 2)
    masks = jnp.stack([scattered, scattered, lattice, holes])
    return (masks[draw.index(4)] | draw.chance(0.78))[..., None]


def denoising(key: jax.Array, clean: jax.Array) -> Example:
    draw, (size, _, channels) = fields.Draws(key), clean.shape
    # From a fiftieth of the scene's contrast to five times it.
    ratio = jnp.exp(draw.normal() - 0.65).clip(0.02, 5)
    unequal = jnp.exp(draw.chance(0.4) * 0.4 * draw.normal(channels))
    sigma = ratio * unequal * jnp.maximum(clean.std((0, 1)).mean(), 0.03)
    error, model = camera(draw.key(), clean, sigma)
    places = jnp.exp(draw.chance(0.15) * 0.6 * draw.normal(3, 3, 1))
    unevenness = noise.Varying(noise.Gaussian(1.0), places).std(clean)
    shared = draw.chance(0.25) * draw.uniform(-0.15, 0.8)
    mixing = jnp.eye(channels) + shared * (1 - jnp.eye(channels)) * min(3 / channels, 1)
    mixing /= jnp.linalg.norm(mixing, axis=1, keepdims=True)
    coloured = noise.Mixed(noise.Correlated(noise.Varying(model, places), _kernel(draw)), mixing)
    stripes = [sigma * draw.chance(0.04) * draw.log_uniform(0.08, 1) for _ in range(2)]
    y = clean + coloured.colour(unevenness * error)
    y += stripes[0] * draw.normal(size, 1, channels) + stripes[1] * draw.normal(size, channels)

    mask, mean = _mask(draw, size), clean.mean()
    operator = operators.inpainting(mask[..., 0], channels)
    observation = Observation(y, operator, noise.Striped(coloured, *stripes).in_units(1.0, mean))
    # Deep in a hole nothing can be known, and its error would outweigh the rest.
    reach = fields.blurred(1.0 * mask[..., 0], 1.0)[..., None]
    return observation.with_y(y - mean), clean - mean, (10 * reach).clip(0.01, 1)
