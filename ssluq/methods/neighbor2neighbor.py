"""Neighbor2Neighbor (Huang et al., arXiv 2101.02824)."""

import dataclasses

import jax
import jax.numpy as jnp

from ssluq.errors import InputError
from ssluq.methods.base import Method, Needs
from ssluq.metrics import mse
from ssluq.networks import Net
from ssluq.observation import Observation
from ssluq.operators.pixels import Pixels


def neighbours(key: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Two half-size images, from two adjacent pixels of each 2 × 2 cell (each pair, in 1-D)."""
    cells = tuple(size // 2 for size in x.shape[:2])
    corner_key, axis_key = jax.random.split(key)
    first = jax.random.randint(corner_key, (len(cells), *cells), 0, 2)
    axis = jax.random.randint(axis_key, cells, 0, len(cells))
    second = first ^ jax.nn.one_hot(axis, len(cells), axis=0, dtype=int)
    origin = 2 * jnp.indices(cells)
    return x[tuple(origin + first)], x[tuple(origin + second)]


@dataclasses.dataclass(frozen=True)
class Neighbor2Neighbor(Method):
    """Denoising by predicting one subsampled image g₂(y) from its neighbour g₁(y).

    With d = f(g₁y) − g₂y the loss is ‖d‖² + γ‖d − sg(g₁f(y) − g₂f(y))‖², where the second term
    allows for the real difference between neighbours. It needs independent noise.
    """

    needs = Needs(independent_noise=True, every_pixel=True)

    gamma: float = 2.0

    def _difference(
        self, net: Net, key: jax.Array, observation: Observation
    ) -> tuple[jax.Array, jax.Array]:
        """d, and where its target was measured."""
        if not isinstance(observation.operator, Pixels):
            raise InputError("neighbor2neighbor only denoises: it needs the identity operator")
        source, target = neighbours(key, observation.y)
        in_source, in_target = neighbours(key, observation.operator.support)
        mask = True if observation.operator.complete else in_source
        half = Observation(source, Pixels(shape=source.shape, mask=mask), observation.noise)
        return net(half) - target, in_target

    def loss(self, net: Net, key: jax.Array, observation: Observation) -> jax.Array:
        d, measured = self._difference(net, key, observation)
        gap = jnp.subtract(*neighbours(key, jax.lax.stop_gradient(net(observation))))
        return mse(d, 0.0, measured) + self.gamma * mse(d, gap, measured)

    def validation_loss(self, net: Net, key: jax.Array, observation: Observation) -> jax.Array:
        # The second term is zero for the identity, so it would favour an untrained network.
        d, measured = self._difference(net, key, observation)
        return mse(d, 0.0, measured)
