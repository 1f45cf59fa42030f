"""Neighbor2Neighbor (Huang et al., arXiv 2101.02824)."""

import dataclasses

import jax
import jax.numpy as jnp

from ssluq.errors import InputError
from ssluq.grid import Grid
from ssluq.methods.base import Method, Needs
from ssluq.metrics import mse
from ssluq.networks import Net
from ssluq.observation import Observation
from ssluq.operators.pixels import Pixels


def neighbours(key: jax.Array, x: jax.Array, grid: Grid) -> tuple[jax.Array, jax.Array]:
    """Two half-size images, from two adjacent pixels of each cell of side 2."""
    cells = tuple(size // 2 for size in grid.sizes(x.shape))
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
        operator = observation.operator
        if not isinstance(operator, Pixels):
            raise InputError("neighbor2neighbor only denoises: it needs the identity operator")
        source, target = neighbours(key, observation.y, operator.grid)
        in_source, in_target = neighbours(key, operator.support, operator.grid)
        smaller = operator.replace(shape=source.shape, mask=operator.complete or in_source)
        half = Observation(source, smaller, observation.noise)
        return net(half) - target, in_target

    def loss(self, net: Net, key: jax.Array, observation: Observation) -> jax.Array:
        d, measured = self._difference(net, key, observation)
        whole = jax.lax.stop_gradient(net(observation))
        gap = jnp.subtract(*neighbours(key, whole, observation.operator.grid))
        return mse(d, 0.0, measured) + self.gamma * mse(d, gap, measured)

    def validation_loss(self, net: Net, key: jax.Array, observation: Observation) -> jax.Array:
        # The second term is zero for the identity, so it would favour an untrained network.
        d, measured = self._difference(net, key, observation)
        return mse(d, 0.0, measured)
