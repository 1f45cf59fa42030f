"""Noisier2Noise (Moran et al., arXiv 1910.11908)."""

import dataclasses

import jax
import jax.numpy as jnp

from ssluq.methods.base import Method, average
from ssluq.metrics import mse
from ssluq.networks import Net
from ssluq.observation import Observation


@dataclasses.dataclass(frozen=True)
class Noisier2Noise(Method):
    """Learns to predict y from the noisier z = y + αση, then extrapolates to no noise.

    The loss is ‖Af(z) − y‖² and the estimate f + A†(Af − z)/α². Nothing in the loss
    constrains the null space.

    Attributes:
      alpha: The added noise, relative to the noise in y.
      pairs: How many pairs of draws ±η the estimate averages.
      damping: Of A†, for operators that nearly remove some directions.
    """

    alpha: float = 1.0
    pairs: int = 1
    damping: float = 0.0

    def _noisier(self, key: jax.Array, observation: Observation) -> Observation:
        y = observation.y
        return observation.with_y(y + self.alpha * observation.noise.gaussian(key, y))

    def loss(self, net: Net, key: jax.Array, observation: Observation) -> jax.Array:
        operator = observation.operator
        return mse(operator(net(self._noisier(key, observation))), observation.y, operator.mask)

    def reconstruct(self, net: Net, key: jax.Array, observation: Observation) -> jax.Array:
        # In a pair the mean of z is y, so most of the added noise cancels.
        def pair(key: jax.Array) -> jax.Array:
            z = self._noisier(key, observation).y
            both = jnp.stack([z, 2 * observation.y - z])
            return jax.vmap(lambda z: net(observation.with_y(z)))(both).mean(0)

        operator = observation.operator
        f = average(pair, key, self.pairs)
        return f + operator.pinv(operator(f) - observation.y, self.damping) / self.alpha**2
