"""Noise whose values a camera or a file format clips to a range."""

import jax
import jax.numpy as jnp
from jax.scipy.stats import norm
from jax.typing import ArrayLike

from ssluq.noise.models import Noise, Wrapper

FAR = 1e15  # Stands for an end that is not clipped.
# A ramp over this many σ matches the variance of clipped Gaussian noise to 3% of σ² at any mean.
_RAMP = 0.7


class Clipped(Wrapper):
    """The noise of clip(x + ε, low, high) about its own mean, for ε from `base`.

    Near an end that mean lies inside x. A denoiser recovers the mean, and `unclip` maps it to x
    (Foi, Signal Processing 89, 2009).
    """

    low: ArrayLike
    high: ArrayLike

    def _ends(self, y: jax.Array) -> list[tuple[jax.Array, jax.Array]]:
        """For each end, the distance of y inside it in units of σ, and that σ."""
        ends = []
        for end, sign in ((self.low, 1), (self.high, -1)):
            sigma = self.base.std(jnp.where(jnp.abs(end) < FAR / 1e6, end, y)) + 1e-6
            ends.append((jnp.clip(sign * (y - end) / sigma, -50, 50), sigma))
        return ends

    def _unclipped_share(self, y: jax.Array) -> jax.Array:
        low, high = (jnp.clip(inside / _RAMP, 0, 1) for inside, _ in self._ends(y))
        return low * high

    def variance(self, y: jax.Array) -> jax.Array:
        return self.base.variance(y) * self._unclipped_share(y)

    def stein_weight(self, y: jax.Array, mean: jax.Array) -> jax.Array:
        return self.base.stein_weight(y, mean) * self._unclipped_share(y)

    def signal(self, mean: jax.Array) -> jax.Array:
        return self.base.signal(jnp.clip(self.unclip(mean)[0], self.low, self.high))

    def in_units(self, scale: ArrayLike, offset: ArrayLike) -> Noise:
        low, high = (jnp.subtract(end, offset) / scale for end in (self.low, self.high))
        return self.replace(base=self.base.in_units(scale, offset), low=low, high=high)

    def clipped_mean(self, x: jax.Array) -> jax.Array:
        """E[clip(x + ε, low, high)] for Gaussian ε."""
        low, high = (sigma * (norm.pdf(z) - z * norm.sf(z)) for z, sigma in self._ends(x))
        return x + low - high

    def unclip(self, mean: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The x with this clipped mean, at most 3σ out of range, and the slope d mean / dx."""
        (_, below), (_, above) = self._ends(mean)

        def newton(_: int, state: tuple) -> tuple[jax.Array, jax.Array]:
            value, slope = jax.jvp(self.clipped_mean, (state[0],), (jnp.ones_like(mean),))
            x = state[0] - (value - mean) / jnp.maximum(slope, 1e-3)
            return jnp.clip(x, self.low - 3 * below, self.high + 3 * above), slope

        return jax.lax.fori_loop(0, 8, newton, (mean, mean))
