"""Noise2Self (Batson and Royer, arXiv 1901.11365)."""

import dataclasses

import jax
import jax.numpy as jnp

from ssluq.methods.base import Method, Needs
from ssluq.methods.splitting import blind_average, hidden_loss
from ssluq.networks import Net
from ssluq.observation import Observation
from ssluq.operators import Operator


@dataclasses.dataclass(frozen=True)
class Noise2Self(Method):
    """Partitions the measurements and predicts each part J with that part hidden.

    The loss is ‖(Af(y_−J) − y)_J‖², for one random J a step. It needs independent noise,
    or a guard.

    Attributes:
      parts: The size of the partition.
      invariant: Keep the masking at inference, so that no predicted measurement depends on its
        own value. By default only denoising does, as its visible outputs are never trained.
      guard: In training, the pixels this far down and across from each of J are hidden too, and
        not scored, as their noise is correlated with its (Broaddus et al., ISBI 2020).
    """

    needs = Needs(independent_noise=True)

    parts: int = 5
    invariant: bool | None = None
    guard: tuple[int, int] = (0, 0)

    def loss(self, net: Net, key: jax.Array, observation: Observation) -> jax.Array:
        index = (jax.random.uniform(key) * self.parts).astype(int)
        part = observation.operator.part(index, self.parts)
        if not any(self.guard):
            return hidden_loss(net, observation, part)
        window = (*(2 * reach + 1 for reach in self.guard), *[1] * (part.ndim - 2))
        guarded = jax.lax.reduce_window(
            part, False, jax.lax.bitwise_or, window, [1] * part.ndim, "SAME"
        )
        return hidden_loss(net, observation.without(guarded & ~part), part)

    def is_plain(self, operator: Operator) -> bool:
        return not (operator.complete if self.invariant is None else self.invariant)

    def reconstruct(self, net: Net, key: jax.Array, observation: Observation) -> jax.Array:
        if self.is_plain(observation.operator):
            return net(observation)
        parts = jax.vmap(lambda index: observation.operator.part(index, self.parts))
        return blind_average(net, observation, parts(jnp.arange(self.parts)))
