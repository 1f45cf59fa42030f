"""An unrolled network that starts as a good wavelet reconstruction, for when data are few."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from ssluq import require
from ssluq.networks.layers import UNet
from ssluq.observation import Observation

# Adam moves a parameter by about the learning rate, so the few scalars are stored scaled down.
_SCALAR_SPEED = 10.0


def shrink(x: jax.Array, thresholds: jax.Array) -> jax.Array:
    """Shrinks the undecimated Haar details of (channels, H, W), with a threshold map per level."""

    def split(values: jax.Array, step: int, axis: int) -> jax.Array:
        moved = jnp.roll(values, step, axis)
        return jnp.concatenate([values + moved, values - moved]) / 2

    def merge(bands: jax.Array, step: int, axis: int) -> jax.Array:
        low, high = jnp.split(bands, 2)
        return (low + high + jnp.roll(low - high, -step, axis)) / 2

    approximation, levels = x[None], []
    for level, threshold in enumerate(thresholds):
        bands = split(split(approximation, 2**level, -1), 2**level, -2)
        approximation, details = bands[:1], bands[1:]
        energy = jnp.sum(details**2, axis=1, keepdims=True)
        levels.append(details * energy / (energy + threshold**2))
    for level, details in reversed(list(enumerate(levels))):
        approximation = merge(
            merge(jnp.concatenate([approximation, details]), 2**level, -2), 2**level, -1
        )
    return approximation[0]


class Shrinkage(nn.Module):
    """Alternates wavelet shrinkage with data consistency, with momentum. For images.

    Before each round of steps, a CNN adjusts the thresholds pixel by pixel and adds a correction.
    A free CNN trained on one scan drifts in the directions that were never measured; here the
    wavelets hold them.

    Attributes:
      damping: Of the data-consistency step, relative to ‖A‖².
    """

    body: nn.Module = UNet((16, 24))
    rounds: int = 2
    steps: int = 5
    levels: int = 4
    damping: float = 0.04

    @nn.compact
    def __call__(self, observation: Observation) -> jax.Array:
        operator, y, count = observation.operator, observation.y, self.rounds * self.steps
        require.image("Shrinkage", operator.grid.rank)
        backproject = operator.backprojection(self.damping * jnp.square(operator.norm))
        # Thresholds fall from the size of the signal to that of the noise, and by half a level.
        last = jnp.maximum(3 * jnp.sqrt(observation.noise_variance) / operator.norm, 0.02)
        schedule = jnp.geomspace(jnp.maximum(last, 0.4), last, count)[:, None]
        learned = self.param("thresholds", nn.initializers.zeros, (count, self.levels))
        thresholds = schedule * 0.5 ** np.arange(self.levels) * jnp.exp(_SCALAR_SPEED * learned)

        def step(advice: jax.Array, state: tuple, threshold: jax.Array) -> tuple:
            (x, previous), (factors, correction) = state, jnp.split(advice, [self.levels], -1)
            local = jnp.moveaxis(threshold * jnp.exp(2 * jnp.tanh(factors)), -1, 0)
            ahead = jnp.moveaxis(jnp.atleast_3d(x + 0.7 * (x - previous)), -1, 0)
            z = (jnp.moveaxis(shrink(ahead, local), 0, -1) + correction / 40).reshape(x.shape)
            return (z + backproject(y - operator(z)), x), None

        state = (backproject(y),) * 2
        for each in thresholds.reshape(self.rounds, self.steps, -1):
            image = jnp.atleast_3d(state[0])
            advice = self.body(image, self.levels + image.shape[-1])
            state, _ = jax.lax.scan(functools.partial(step, advice), state, each)
        return state[0] * operator.field_of_view
