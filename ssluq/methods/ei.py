"""Equivariant Imaging, in its form for noisy data (Chen et al., arXiv 2111.12855)."""

import dataclasses

import jax

from ssluq.groups import SHIFTS_AND_FLIPS, Group
from ssluq.methods.base import Method, Needs
from ssluq.methods.sure import stein_terms
from ssluq.metrics import mse
from ssluq.networks import Net
from ssluq.observation import Observation


@dataclasses.dataclass(frozen=True)
class EI(Method):
    """SURE + w‖Tx̂ − f(ATx̂ + noise)‖², for a random element T of the group and x̂ = sg f(y).

    The group must not commute with A: shifts restore nothing that a circular blur removes.
    """

    needs = Needs(passes=2)

    group: Group = SHIFTS_AND_FLIPS
    weight: float = 1.0

    def loss(self, net: Net, key: jax.Array, observation: Observation) -> jax.Array:
        probe_key, group_key, noise_key = jax.random.split(key, 3)
        x, misfit, divergence = stein_terms(net, probe_key, observation)
        # A target that could move would let x̂ drift to an easy but wrong point of the null space.
        moved = jax.lax.stop_gradient(self.group.apply(group_key, x, observation.operator.grid))
        clean = observation.operator(moved)
        noise = observation.noise.gaussian(noise_key, clean)
        equivariance = mse(net(observation.with_y(clean + noise)), moved)
        return misfit - observation.noise_variance + 2 * divergence + self.weight * equivariance
