"""Intervals from posterior samples. They are as right as the prior that the samples came from."""

import jax
import jax.numpy as jnp
from flax import struct
from jax.scipy.special import ndtri
from jax.typing import ArrayLike


class Samples(struct.PyTreeNode):
    """Independent draws of x given y, along the first axis of `draws`."""

    draws: jax.Array

    @property
    def mean(self) -> jax.Array:
        return self.draws.mean(0)

    @property
    def spread(self) -> jax.Array:
        """Each entry's posterior standard deviation."""
        return self.draws.std(0, ddof=1)

    def interval(self, level: ArrayLike = 0.9) -> tuple[jax.Array, jax.Array]:
        """Student's interval for one more draw of each entry. A few samples are enough for it."""
        z, freedom = ndtri((1 + level) / 2), len(self.draws) - 1
        # JAX has no Student quantile. Its series (Abramowitz and Stegun, 26.7.5) is within 1%
        # from 6 samples, at levels up to 0.95.
        t = z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
        margin = t * self.spread * jnp.sqrt(1 + 1 / len(self.draws))
        return self.mean - margin, self.mean + margin
