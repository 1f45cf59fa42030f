"""Noise models. Every parameter is a pytree leaf, so changing one does not recompile."""

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike


class Noise(struct.PyTreeNode):
    """Zero-mean noise with covariance Σ = D^½ C D^½: variances D and a correlation C.

    Attributes:
      uncertainty: Relative standard error of the variance, when it was estimated from data.
        Risk estimates add it to their own standard error. A model that wraps another needs it too.
    """

    uncertainty: ArrayLike = struct.field(default=0.0, kw_only=True)

    def variance(self, y: jax.Array) -> jax.Array:
        """Per-entry variance at the noiseless value `y`; unbiased when `y` is noisy."""
        raise NotImplementedError

    def stein_weight(self, y: jax.Array, mean: jax.Array) -> jax.Array:
        """τ with Cov(y, g(y)) ≈ E[τ g′(y)] even for a curved g, given an estimate of the mean."""
        return self.variance(y)

    def colour(self, white: jax.Array) -> jax.Array:
        """Applies a square root L of the correlation, C = L Lᵀ."""
        return white

    def in_units(self, scale: ArrayLike, offset: ArrayLike) -> "Noise":
        """The noise of (y − offset) / scale."""
        raise NotImplementedError

    @property
    def radius(self) -> int:
        """The largest distance, in pixels, between two correlated entries."""
        return 0

    def std(self, y: jax.Array) -> jax.Array:
        variance = self.variance(y)
        return jnp.where(variance <= 0, 0.0, jnp.sqrt(jnp.where(variance <= 0, 1.0, variance)))

    def gaussian(self, key: jax.Array, y: jax.Array) -> jax.Array:
        """A zero-mean Gaussian draw with this noise's covariance at `y`."""
        return self.std(y) * self.colour(jax.random.normal(key, y.shape, y.dtype))

    def sample(self, key: jax.Array, clean: jax.Array) -> jax.Array:
        """A noisy measurement of the noiseless values `clean`."""
        return clean + self.gaussian(key, clean)

    def covariance(self, y: jax.Array, v: jax.Array) -> jax.Array:
        """The product Σv at `y`."""
        if not self.radius:
            return self.variance(y) * v
        std = self.std(y)
        (decoloured,) = jax.linear_transpose(self.colour, v)(std * v)
        return std * self.colour(decoloured)


class Gaussian(Noise):
    """Independent Gaussian noise. `sigma` is per real component and broadcasts against y."""

    sigma: ArrayLike

    def variance(self, y: jax.Array) -> jax.Array:
        return jnp.broadcast_to(jnp.square(self.sigma), y.shape).astype(jnp.result_type(y, 1.0))

    def in_units(self, scale: ArrayLike, offset: ArrayLike) -> Noise:
        return self.replace(sigma=self.sigma / scale)


class PoissonGaussian(Noise):
    """y = offset + gain · Poisson((x − offset) / gain) + N(0, sigma²).

    The variance is gain · (x − offset) + sigma². Parameters broadcast against y, so they may
    differ by channel. A gain of zero gives Gaussian noise.
    """

    gain: ArrayLike
    sigma: ArrayLike = 0.0
    offset: ArrayLike = 0.0

    def variance(self, y: jax.Array) -> jax.Array:
        return self.gain * (y - self.offset) + jnp.square(self.sigma)

    def stein_weight(self, y: jax.Array, mean: jax.Array) -> jax.Array:
        # Matching the skew of photon counts takes half the slope. With all of it, a network
        # learns to bend its response to each pixel so as to lower SURE and not the error.
        return self.variance((y + mean) / 2)

    def in_units(self, scale: ArrayLike, offset: ArrayLike) -> Noise:
        moved = jnp.subtract(self.offset, offset) / scale
        return self.replace(gain=self.gain / scale, sigma=self.sigma / scale, offset=moved)

    def sample(self, key: jax.Array, clean: jax.Array) -> jax.Array:
        shot_key, read_key = jax.random.split(key)
        rate = jnp.maximum(clean - self.offset, 0.0) / jnp.where(self.gain, self.gain, 1.0)
        # Float32 Poisson draws lose accuracy at high rates, where a normal draw is as good.
        counted = jax.random.poisson(shot_key, jnp.minimum(rate, 1e3)) - rate
        normal = jnp.sqrt(rate) * jax.random.normal(shot_key, clean.shape, clean.dtype)
        shot = self.gain * jnp.where(rate < 1e3, counted, normal)
        return clean + shot + self.sigma * jax.random.normal(read_key, clean.shape, clean.dtype)


def Poisson(gain: ArrayLike = 1.0) -> PoissonGaussian:
    """Photon noise alone: y = gain · Poisson(x / gain)."""
    return PoissonGaussian(gain)


class Correlated(Noise):
    """Noise with the variances of `base`, correlated over the first two axes.

    Attributes:
      base: The noise whose per-entry variance this one has.
      kernel: An odd-sized 2-D filter that turns white noise into this noise. Its scale is
        ignored. Channels are filtered alike and stay independent of each other.
    """

    base: Noise
    kernel: jax.Array

    def variance(self, y: jax.Array) -> jax.Array:
        return self.base.variance(y)

    def stein_weight(self, y: jax.Array, mean: jax.Array) -> jax.Array:
        return self.base.stein_weight(y, mean)

    def in_units(self, scale: ArrayLike, offset: ArrayLike) -> Noise:
        return self.replace(base=self.base.in_units(scale, offset))

    @property
    def radius(self) -> int:
        return max(self.kernel.shape[-2:]) - 1

    def colour(self, white: jax.Array) -> jax.Array:
        kernel = jnp.asarray(self.kernel) / jnp.linalg.norm(self.kernel)
        # Wrapping keeps the variance exact at the borders.
        halo = [(size // 2, size // 2) for size in kernel.shape] + [(0, 0)] * (white.ndim - 2)
        padded = jnp.pad(white, halo, mode="wrap")
        height, width = white.shape[:2]
        taps = [
            kernel[i, j] * padded[i : i + height, j : j + width]
            for i in range(kernel.shape[0])
            for j in range(kernel.shape[1])
        ]
        return sum(taps[1:], taps[0])
