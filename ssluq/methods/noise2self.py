"""Noise2Self (Batson and Royer, arXiv 1901.11365)."""

import dataclasses

import jax

from ssluq.errors import InputError
from ssluq.methods.base import Method, Needs
from ssluq.methods.splitting import blind_average, hidden_loss, partition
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
      guard: In training, the pixels this far from each of J are hidden too, and not scored, as
        their noise is correlated with its (Broaddus et al., ISBI 2020). It has a distance for each
        of the last axes of space, such as down and across.
    """

    needs = Needs(independent_noise=True)

    parts: int = 5
    invariant: bool | None = None
    guard: tuple[int, ...] = (0, 0)

    def loss(self, net: Net, key: jax.Array, observation: Observation) -> jax.Array:
        index = (jax.random.uniform(key) * self.parts).astype(int)
        part = observation.operator.part(index, self.parts)
        if not any(self.guard):
            return hidden_loss(net, observation, part)
        grid = observation.operator.output_grid
        if len(self.guard) > grid.rank:
            raise InputError(f"the guard {self.guard} has more axes than the grid {grid.axes}")
        window = [1] * part.ndim
        window[grid.rank - len(self.guard) : grid.rank] = [2 * reach + 1 for reach in self.guard]
        guarded = jax.lax.reduce_window(
            part, False, jax.lax.bitwise_or, window, [1] * part.ndim, "SAME"
        )
        return hidden_loss(net, observation.without(guarded & ~part), part)

    def is_plain(self, operator: Operator) -> bool:
        return not (operator.complete if self.invariant is None else self.invariant)

    def reconstruct(self, net: Net, key: jax.Array, observation: Observation) -> jax.Array:
        if self.is_plain(observation.operator):
            return net(observation)
        return blind_average(net, observation, partition(observation.operator, self.parts))
