"""An unrolled network that starts as a good wavelet reconstruction, for when data are few."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from ssluq.networks.layers import UNet
from ssluq.networks.weighting import Weighting
from ssluq.observation import Observation

# Adam moves a parameter by about the learning rate, so the few scalars are stored scaled down.
_SCALAR_SPEED = 10.0


def _pool(values: jax.Array) -> jax.Array:
    """The mean over the last two axes in a binomial window of 5 × 5."""
    for axis in (-1, -2):
        near, far = (jnp.roll(values, n, axis) + jnp.roll(values, -n, axis) for n in (1, 2))
        values = (6 * values + 4 * near + far) / 16
    return values


def shrink(x: jax.Array, thresholds: jax.Array, pooled: bool = False) -> jax.Array:
    """Shrinks the undecimated Haar details of (channels, H, W), with a threshold map per level.

    If `pooled`, neighbouring details shrink together, which cuts no steps into smooth slopes.
    """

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
        energy = _pool(energy) if pooled else energy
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
      weighted: For blurs. Steps and thresholds follow each pixel's noise variance, the damping
        is learned, and the CNN cannot write to the frequencies that the blur removes.
    """

    body: nn.Module = UNet((16, 24))
    rounds: int = 2
    steps: int = 5
    levels: int = 4
    damping: float = 0.04
    weighted: bool = False

    @nn.compact
    def __call__(self, observation: Observation) -> jax.Array:
        image = self._weighted(observation) if self.weighted else self._uniform(observation)
        return image.reshape(observation.operator.shape) * observation.operator.field_of_view

    @nn.nowrap
    def _uniform(self, observation: Observation) -> jax.Array:
        operator, count = observation.operator, self.rounds * self.steps
        backproject = operator.backprojection(self.damping * jnp.square(operator.norm))
        # Thresholds fall from the size of the signal to that of the noise, and by half a level.
        last = jnp.maximum(3 * jnp.sqrt(observation.noise_variance) / operator.norm, 0.02)
        learned = _SCALAR_SPEED * self.param(
            "thresholds", nn.initializers.zeros, (count, self.levels)
        )
        schedule = jnp.geomspace(jnp.maximum(last, 0.4), last, count)[:, None] * 0.5 ** np.arange(
            self.levels
        )
        thresholds = (schedule * jnp.exp(learned)).reshape(self.rounds, self.steps, self.levels)

        x = jnp.atleast_3d(backproject(observation.y))
        state = x, x
        for round_thresholds in thresholds:
            output = self.body(state[0], self.levels + x.shape[-1])
            local, correction = (
                jnp.moveaxis(jnp.exp(2 * jnp.tanh(output[..., : self.levels])), -1, 0),
                output[..., self.levels :] / 40,
            )

            def step(
                state: tuple,
                threshold: jax.Array,
                local: jax.Array = local,
                correction: jax.Array = correction,
            ) -> tuple:
                x, previous = state
                ahead = jnp.moveaxis(x + 0.7 * (x - previous), -1, 0)
                z = (
                    jnp.moveaxis(shrink(ahead, threshold[:, None, None] * local), 0, -1)
                    + correction
                )
                return (
                    z
                    + jnp.atleast_3d(
                        backproject(observation.y - operator(z.reshape(operator.shape)))
                    ),
                    x,
                ), None

            state, _ = jax.lax.scan(step, state, round_thresholds)
        return state[0]

    @nn.nowrap
    def _weighted(self, observation: Observation) -> jax.Array:
        operator, weighting = observation.operator, Weighting.of(observation)
        shape = self.rounds, self.steps, self.levels
        thresholds, dampings = (
            jnp.exp(_SCALAR_SPEED * self.param(name, nn.initializers.zeros, size))
            for name, size in (("thresholds", shape), ("dampings", shape[:2]))
        )
        variance = jnp.atleast_3d(weighting.variance(weighting.start))
        sigma = jnp.sqrt(variance.mean(-1))
        # Where there is no noise, there is nothing to correct.
        room = (variance - weighting.floor) / jnp.sqrt(variance) / 10
        thresholds *= 1.2 * 0.3 ** np.arange(self.levels) / operator.norm

        def step(local: jax.Array, correction: jax.Array, state: tuple, scalars: tuple) -> tuple:
            (x, previous), (threshold, damping) = state, scalars
            ahead = jnp.moveaxis(jnp.atleast_3d(x + 0.5 * (x - previous)), -1, 0)
            z = jnp.moveaxis(shrink(ahead, threshold[:, None, None] * local, pooled=True), 0, -1)
            return (weighting.consistent(z.reshape(x.shape) + correction, damping), x), None

        x = weighting.consistent(weighting.start, self.damping)
        state = x, x
        for scalars in zip(thresholds, self.damping * dampings, strict=True):
            image = jnp.atleast_3d(state[0])
            output = self.body(jnp.arcsinh(image), self.levels + image.shape[-1])
            # The loss cannot see what a blur removes, so whatever the CNN wrote there would drift.
            factors = _pool(jnp.moveaxis(output[..., : self.levels], -1, 0))
            proposal = (room * output[..., self.levels :]).reshape(x.shape)
            local = sigma * jnp.exp(2 * jnp.tanh(factors))
            correction = operator.normal(proposal) / jnp.square(operator.norm)
            state, _ = jax.lax.scan(functools.partial(step, local, correction), state, scalars)
        return state[0]
