"""The noise of a magnitude image, such as MRI's."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from scipy import special

from ssluq.noise.models import Noise, Wrapper

# For signals x of 0 to 30σ: the mean m of |x + ε| (Rice, 1944), and m² − x², in units of σ.
_SQUARES = np.linspace(0, 30, 601) ** 2
MEANS = np.sqrt(np.pi / 2) * (
    (1 + _SQUARES / 2) * special.i0e(_SQUARES / 4) + _SQUARES / 2 * special.i1e(_SQUARES / 4)
)
EXCESSES = MEANS**2 - _SQUARES


class Rician(Wrapper):
    """The noise of |x + ε| about its own mean, for complex ε whose parts are each like `base`.

    Attributes:
      zero: The value that stands for no magnitude.
    """

    zero: ArrayLike = 0.0

    def _in_sigmas(self, y: jax.Array) -> tuple[jax.Array, jax.Array]:
        sigma = self.base.std(y) + 1e-12
        return jnp.clip((y - self.zero) / sigma, 0, 1e4), sigma

    def variance(self, y: jax.Array) -> jax.Array:
        # Fitted so that its mean is the variance: to 0.2% with no signal, and to 3% with any.
        return self.base.variance(y) * (1 - 2 / (1 + (self._in_sigmas(y)[0] / 0.689) ** 2.92))

    def std(self, y: jax.Array) -> jax.Array:
        mean, sigma = self._in_sigmas(y)
        return sigma * jnp.sqrt(2 - jnp.interp(mean, MEANS, EXCESSES))

    def stein_weight(self, y: jax.Array, mean: jax.Array) -> jax.Array:
        return self.std((y + mean) / 2) ** 2

    def signal(self, mean: jax.Array) -> jax.Array:
        m, sigma = self._in_sigmas(mean)
        x = jnp.sqrt(jnp.maximum(m**2 - jnp.interp(m, MEANS, EXCESSES), 0))
        return jnp.where(m < MEANS[-1], self.zero + sigma * x, mean)

    def headroom(self, mean: jax.Array) -> jax.Array:
        """How far a mean lies above that of no signal."""
        return mean - self.zero - self.base.std(mean) * MEANS[0]

    def in_units(self, scale: ArrayLike, offset: ArrayLike) -> Noise:
        zero = jnp.subtract(self.zero, offset) / scale
        return self.replace(base=self.base.in_units(scale, offset), zero=zero)
