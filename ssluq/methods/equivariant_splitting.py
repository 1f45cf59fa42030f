"""Equivariant splitting (Sechaud et al., arXiv 2510.00929)."""

import dataclasses

import jax
import jax.numpy as jnp

from ssluq.groups import SHIFTS_AND_FLIPS, Group
from ssluq.methods.base import Method, average, through
from ssluq.methods.r2r import recorrupt
from ssluq.metrics import mse
from ssluq.networks import Net
from ssluq.observation import Observation
from ssluq.operators import Operator


@dataclasses.dataclass(frozen=True)
class EquivariantSplitting(Method):
    """Measurement splitting applied to AT, for a random element T of the group.

    The hidden measurements are predicted from the others. The visible ones are recorrupted as in
    R2R and scored too, so that the network also learns to denoise them.

    Attributes:
      share: The fraction of the measurements that is hidden.
      alpha: R2R's split of the noise on the visible measurements.
      draws: How many elements T the estimate averages. With none, it is f(y).
    """

    group: Group = SHIFTS_AND_FLIPS
    share: float = 0.2
    alpha: float = 0.2
    draws: int = 2

    def loss(self, net: Net, key: jax.Array, observation: Observation) -> jax.Array:
        group_key, split_key, noise_key = jax.random.split(key, 3)
        operator = observation.operator
        hidden = operator.split(split_key, self.share)
        source, target = recorrupt(noise_key, observation, self.alpha)
        if not observation.noise.radius:
            # Hidden entries with independent noise are valid targets as they are, and quieter.
            target = jnp.where(hidden, observation.y, target)
        predicted = operator(through(self.group, net, group_key, source.without(hidden)))
        visible = jnp.logical_and(operator.mask, ~hidden)
        return mse(predicted, target, hidden) + mse(predicted, target, visible)

    def is_plain(self, operator: Operator) -> bool:
        return not self.draws

    def reconstruct(self, net: Net, key: jax.Array, observation: Observation) -> jax.Array:
        if not self.draws:
            return net(observation)
        return average(lambda key: through(self.group, net, key, observation), key, self.draws)
