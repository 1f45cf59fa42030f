"""Recorrupted-to-Recorrupted (Pang et al., CVPR 2021)."""

import dataclasses
import math

import jax

from ssluq.methods.base import Method, average
from ssluq.metrics import mse
from ssluq.networks import Net
from ssluq.observation import Observation


def recorrupt(
    key: jax.Array, observation: Observation, alpha: float
) -> tuple[Observation, jax.Array]:
    """An input y + √(α/(1−α)) ση and a target y − √((1−α)/α) ση, with uncorrelated noise."""
    y, ratio = observation.y, math.sqrt(alpha / (1 - alpha))
    noise = observation.noise.gaussian(key, y)
    return observation.with_y(y + ratio * noise), y - noise / ratio


@dataclasses.dataclass(frozen=True)
class R2R(Method):
    """Splits the noise into two uncorrelated copies, and predicts one from the other.

    Attributes:
      alpha: The share of the information in y that goes to the target.
      draws: How many inputs the estimate averages.
    """

    alpha: float = 0.2
    draws: int = 4

    def loss(self, net: Net, key: jax.Array, observation: Observation) -> jax.Array:
        source, target = recorrupt(key, observation, self.alpha)
        return mse(observation.operator(net(source)), target, observation.operator.mask)

    def reconstruct(self, net: Net, key: jax.Array, observation: Observation) -> jax.Array:
        return average(lambda key: net(recorrupt(key, observation, self.alpha)[0]), key, self.draws)
