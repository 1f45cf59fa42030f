"""Noise2Score (Kim and Ye, arXiv 2106.07009)."""

import dataclasses

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from ssluq import settings
from ssluq.methods.base import Method, Needs
from ssluq.metrics import masked_mean
from ssluq.networks import Net
from ssluq.observation import Observation


@dataclasses.dataclass(frozen=True)
class Noise2Score(Method):
    """Learns the score s of the noisy data by ‖z + δ s(y + δz)‖², and returns y + σ² s(y).

    The network gives that estimate directly, so s = (Af − y) / σ². It suits independent noise,
    and is blind to the null space.

    Attributes:
      first, last: δ / σ is annealed from one to the other.
    """

    needs = Needs(independent_noise=True)

    first: ArrayLike = 0.5
    last: float = 0.05

    def at(self, progress: ArrayLike) -> "Noise2Score":
        annealed = optax.exponential_decay(self.first, 1, self.last / self.first)
        return settings.changed(self, first=annealed(progress))

    def loss(self, net: Net, key: jax.Array, observation: Observation) -> jax.Array:
        y, operator = observation.y, observation.operator
        noise = observation.noise.gaussian(key, y)

        def term(noise: jax.Array) -> jax.Array:
            """The loss times σ⁴/δ², less its constant, which keeps it level as δ shrinks."""
            moved = observation.with_y(y + self.first * noise)
            step = operator(net(moved)) - moved.y
            return masked_mean(step**2 + 2 * step * noise / self.first, operator.mask)

        # With ±z, the part of the gradient that grows as 1/δ cancels.
        return jax.vmap(term)(jnp.stack([noise, -noise])).mean()

    def validation_loss(self, net: Net, key: jax.Array, observation: Observation) -> jax.Array:
        return settings.changed(self, first=self.last).loss(net, key, observation)
