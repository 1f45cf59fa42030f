"""An unrolled network that starts as a good wavelet reconstruction, for when data are few."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from ssluq import require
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
        require.image("Shrinkage", observation.operator.grid.rank)
        image = self._weighted(observation) if self.weighted else self._uniform(observation)
        return image * observation.operator.field_of_view

    @nn.nowrap
    def _uniform(self, observation: Observation) -> jax.Array:
        operator, y, count = observation.operator, observation.y, self.rounds * self.steps
        backproject = operator.backprojection(self.damping * jnp.square(operator.norm))
        # Thresholds fall from the size of the signal to that of the noise, and by half a level.
        last = jnp.maximum(3 * jnp.sqrt(observation.noise_variance) / operator.norm, 0.02)
        schedule = jnp.geomspace(jnp.maximum(last, 0.4), last, count)[:, None]
        factors = self._factors("thresholds", count, self.levels)
        thresholds = schedule * 0.5 ** np.arange(self.levels) * factors

        def advice(image: jax.Array) -> tuple[jax.Array, jax.Array]:
            factors, proposal = self._proposed(image)
            return jnp.exp(2 * jnp.tanh(factors)), proposal.reshape(operator.shape) / 40

        def consistent(z: jax.Array, _: None) -> jax.Array:
            return z + backproject(y - operator(z))

        rounds = [(each, None) for each in thresholds.reshape(self.rounds, self.steps, -1)]
        return self._iterate(backproject(y), rounds, advice, consistent)

    @nn.nowrap
    def _weighted(self, observation: Observation) -> jax.Array:
        operator, weighting = observation.operator, Weighting.of(observation)
        thresholds = self._factors("thresholds", self.rounds, self.steps, self.levels)
        thresholds *= 1.2 * 0.3 ** np.arange(self.levels) / operator.norm
        dampings = self.damping * self._factors("dampings", self.rounds, self.steps)
        variance = jnp.atleast_3d(weighting.variance(weighting.start))
        sigma = jnp.sqrt(variance.mean(-1))
        # Where there is no noise, there is nothing to correct.
        room = (variance - weighting.floor) / jnp.sqrt(variance) / 10

        def advice(image: jax.Array) -> tuple[jax.Array, jax.Array]:
            factors, proposal = self._proposed(jnp.arcsinh(image))
            # The loss cannot see what a blur removes, so whatever the CNN wrote there would drift.
            seen = operator.normal((room * proposal).reshape(operator.shape))
            return sigma * jnp.exp(2 * jnp.tanh(_pool(factors))), seen / jnp.square(operator.norm)

        start = weighting.consistent(weighting.start, self.damping)
        rounds = list(zip(thresholds, dampings, strict=True))
        return self._iterate(start, rounds, advice, weighting.consistent)

    @nn.nowrap
    def _factors(self, name: str, *shape: int) -> jax.Array:
        return jnp.exp(_SCALAR_SPEED * self.param(name, nn.initializers.zeros, shape))

    @nn.nowrap
    def _proposed(self, image: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The CNN's map for each level, and its correction."""
        output = self.body(image, self.levels + image.shape[-1])
        return jnp.moveaxis(output[..., : self.levels], -1, 0), output[..., self.levels :]

    @nn.nowrap
    def _iterate(
        self, start: jax.Array, rounds: list, advice: Callable, consistent: Callable
    ) -> jax.Array:
        """Each of `rounds` holds its steps' thresholds and dampings, and begins with `advice`."""
        momentum = 0.5 if self.weighted else 0.7

        def step(local: jax.Array, correction: jax.Array, state: tuple, scalars: tuple) -> tuple:
            (x, previous), (threshold, damping) = state, scalars
            ahead = jnp.moveaxis(jnp.atleast_3d(x + momentum * (x - previous)), -1, 0)
            z = jnp.moveaxis(shrink(ahead, threshold[:, None, None] * local, self.weighted), 0, -1)
            return (consistent(z.reshape(x.shape) + correction, damping), x), None

        state = start, start
        for scalars in rounds:
            advised = functools.partial(step, *advice(jnp.atleast_3d(state[0])))
            state, _ = jax.lax.scan(advised, state, scalars)
        return state[0]
