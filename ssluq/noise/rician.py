"""The noise of a magnitude image, such as MRI's."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from jax.typing import ArrayLike
from scipy import integrate, special

from ssluq.noise.models import Noise, Wrapper

# For signals x of 0 to 30σ: the mean m of |x + ε| (Rice, 1944), and m² − x², in units of σ.
_SQUARES = np.linspace(0, 30, 601) ** 2
MEANS = np.sqrt(np.pi / 2) * (
    (1 + _SQUARES / 2) * special.i0e(_SQUARES / 4) + _SQUARES / 2 * special.i1e(_SQUARES / 4)
)
EXCESSES = MEANS**2 - _SQUARES
_STEP, _OFFSETS = 0.05, 201


@functools.cache
def _stein_kernels() -> np.ndarray:
    """τ(y) = −∫ (t − m) p(t) dt / p(y), up to y, for each signal and for y within 5σ of its mean.

    Stein's identity holds exactly with it. A network would exploit a rougher weight near zero.
    """
    signals, offsets = np.sqrt(_SQUARES)[:, None], _STEP * (np.arange(_OFFSETS) - _OFFSETS // 2)
    y = np.maximum(MEANS[:, None] + offsets, 0)
    density = y * np.exp(-((y - signals) ** 2) / 2) * special.i0e(y * signals)
    below = density[:, :1] + integrate.cumulative_trapezoid(-offsets * density, dx=_STEP, initial=0)
    # Each tail is summed from its own end, where the density is too small to divide an error by.
    tails = np.where(offsets < 0, below, below - below[:, -1:] + density[:, -1:])
    return (tails / np.maximum(density, 1e-30) * (y > 0)).astype(np.float32)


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
        (m, sigma), (value, _) = self._in_sigmas(mean), self._in_sigmas(y)
        place = jnp.interp(m, MEANS, np.arange(len(MEANS))), (value - m) / _STEP + _OFFSETS // 2
        return sigma**2 * map_coordinates(_stein_kernels(), place, order=1, mode="nearest")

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
