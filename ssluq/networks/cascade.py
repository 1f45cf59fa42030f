"""An unrolled network for few, noiseless measurements of a whole image."""

import jax
import jax.numpy as jnp
from flax import linen as nn

from ssluq import require
from ssluq.networks.layers import fold, residual_blocks, unfold
from ssluq.observation import Observation

# Adam moves a parameter by about the learning rate, so the few scalars are stored scaled down.
_SCALAR_SPEED = 5.0


class Cascade(nn.Module):
    """Many light stages that share one map of features. For operators with orthonormal rows.

    Each stage sees what the last left unexplained in y, carried back both as it is and as a
    smooth image. The result agrees with y exactly.

    Attributes:
      width: The features of each square of `patch` pixels a side.
    """

    width: int = 32
    stages: int = 8
    patch: int = 3

    @nn.compact
    def __call__(self, observation: Observation) -> jax.Array:
        A, y = observation.operator, observation.y
        require.image("Cascade", A.grid.rank)
        height, width = A.shape
        margins = (0, -height % self.patch), (0, -width % self.patch), (0, 0)
        steps = 0.5 + _SCALAR_SPEED * self.param("steps", nn.initializers.zeros, (self.stages, 2))
        x = A.interpolate(y)
        changes, features = jnp.zeros((*A.shape, 2)), jnp.zeros(())
        for step in steps:
            inputs = jnp.concatenate([x[..., None], 8 * changes], -1)
            features += nn.Dense(self.width)(fold(jnp.pad(inputs, margins, "edge"), self.patch))
            features = residual_blocks(features, 1)
            correction = nn.Dense(self.patch**2, kernel_init=nn.initializers.zeros)(features)
            x += unfold(correction, self.patch)[:height, :width, 0] / 8
            residual = y - A(x)
            changes = jnp.stack([A.adjoint(residual), A.interpolate(residual)], -1)
            x += jnp.sum(step * changes, -1)
        return x + A.adjoint(y - A(x))
