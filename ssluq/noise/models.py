"""Noise models. Every parameter is a pytree leaf, so changing one does not recompile."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike

from ssluq import settings
from ssluq.errors import InputError
from ssluq.grid import Grid
from ssluq.linalg import divide


class Noise(struct.PyTreeNode):
    """Zero-mean noise with covariance Σ = D^½ C D^½: variances D and a correlation C.

    Attributes:
      uncertainty: Relative standard error of the variance, when it was estimated from data.
        Risk estimates add it to their own standard error. A model that wraps another needs it too.
    """

    uncertainty: ArrayLike = struct.field(default=0.0, kw_only=True)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        settings.require_fields(cls)

    def variance(self, y: jax.Array) -> jax.Array:
        """Per-entry variance at the noiseless value `y`; unbiased when `y` is noisy."""
        raise NotImplementedError

    def stein_weight(self, y: jax.Array, mean: jax.Array) -> jax.Array:
        """τ with Cov(y, g(y)) ≈ E[τ g′(y)] even for a curved g, given an estimate of the mean."""
        return self.variance(self._stein_point(y, mean))

    def _stein_point(self, y: jax.Array, mean: jax.Array) -> jax.Array:
        # Matching the skew of photon counts takes half the slope. With any other share, a network
        # learns to bend its response to each pixel so as to lower SURE and not the error.
        return (y + mean) / 2

    def signal(self, mean: jax.Array) -> jax.Array:
        """The x whose measurements have this mean. They differ for clipped and Rician noise."""
        return mean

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

    @property
    def is_independent(self) -> bool:
        """Whether no two entries are correlated, not even two channels of one pixel."""
        return not self.radius

    def require_grid(self, grid: Grid) -> None:
        """Refuses measurements whose axes it would mistake."""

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
        if self.is_independent:
            return self.variance(y) * v
        std = self.std(y)
        (decoloured,) = jax.linear_transpose(self.colour, v)(std * v)
        return std * self.colour(decoloured)

    def stein_covariance(self, y: jax.Array, mean: jax.Array, v: jax.Array) -> jax.Array:
        """Σv with `stein_weight` for the variances: what Stein's identity multiplies a slope by."""
        if self.is_independent:
            return self.stein_weight(y, mean) * v
        return self.covariance(self._stein_point(y, mean), v)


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

    Attributes:
      skew: The third moment over that of pure counts, which SURE needs. Electron multiplication
        raises it to as much as 1.5. `sample` ignores it.
      pedestal: How far above `offset` the photons really begin. The variance cannot tell read
        noise from a lower offset, but the third moment can. `sample` ignores it too.
    """

    gain: ArrayLike
    sigma: ArrayLike = 0.0
    offset: ArrayLike = 0.0
    skew: ArrayLike = struct.field(default=1.0, kw_only=True)
    pedestal: ArrayLike = struct.field(default=0.0, kw_only=True)

    def _stein_point(self, y: jax.Array, mean: jax.Array) -> jax.Array:
        # The weight's slope in y must be μ₃ / 2μ₂, and only the photons have a third moment.
        read = jnp.square(self.sigma) + self.gain * self.pedestal
        photons = 1 - divide(read, jnp.maximum(self.variance(mean), read))
        return mean + self.skew * photons * (y - mean) / 2

    def variance(self, y: jax.Array) -> jax.Array:
        return self.gain * (y - self.offset) + jnp.square(self.sigma)

    def in_units(self, scale: ArrayLike, offset: ArrayLike) -> Noise:
        moved = jnp.subtract(self.offset, offset) / scale
        scaled = self.replace(gain=self.gain / scale, sigma=self.sigma / scale, offset=moved)
        return scaled.replace(pedestal=self.pedestal / scale)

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


class Quadratic(Noise):
    """The variance is sigma² + slope · d + curvature · d², at d = x − centre.

    Speckle of L looks has a curvature of 1/L alone. A detector that saturates has a negative one.
    """

    sigma: ArrayLike
    slope: ArrayLike
    curvature: ArrayLike
    centre: ArrayLike = 0.0

    def variance(self, y: jax.Array) -> jax.Array:
        d = y - self.centre
        curve = jnp.square(self.sigma) + d * (self.slope + d * self.curvature)
        # The square of a noisy value is too large by its own variance.
        return curve / (1 + self.curvature)

    def stein_weight(self, y: jax.Array, mean: jax.Array) -> jax.Array:
        # It is linear in y, and exact for speckle's gamma law.
        d, e = y - self.centre, mean - self.centre
        return jnp.square(self.sigma) + self.slope * (d + e) / 2 + self.curvature * d * e

    def in_units(self, scale: ArrayLike, offset: ArrayLike) -> Noise:
        return self.replace(
            sigma=self.sigma / scale,
            slope=self.slope / scale,
            centre=jnp.subtract(self.centre, offset) / scale,
        )


class Wrapper(Noise):
    """Changes one thing about the noise `base`, and leaves the rest to it."""

    base: Noise

    @property
    def rank(self) -> int | None:
        """How many leading axes it takes for space and time, if it matters."""
        return None

    def require_grid(self, grid: Grid) -> None:
        if self.rank not in (None, grid.rank):
            raise InputError(
                f"this {type(self).__name__} noise spans {self.rank} axes of space and time, "
                f"but the measurements' grid is {grid.axes}"
            )
        self.base.require_grid(grid)

    def variance(self, y: jax.Array) -> jax.Array:
        return self.base.variance(y)

    def colour(self, white: jax.Array) -> jax.Array:
        return self.base.colour(white)

    def _stein_point(self, y: jax.Array, mean: jax.Array) -> jax.Array:
        return self.base._stein_point(y, mean)

    def signal(self, mean: jax.Array) -> jax.Array:
        return self.base.signal(mean)

    def in_units(self, scale: ArrayLike, offset: ArrayLike) -> Noise:
        return self.replace(base=self.base.in_units(scale, offset))

    @property
    def radius(self) -> int:
        return self.base.radius

    @property
    def is_independent(self) -> bool:
        return self.base.is_independent


def layer[N: Noise](noise: Noise, kind: type[N]) -> N | None:
    """The layer of this `kind` among a noise and those that it wraps, if there is one."""
    if isinstance(noise, kind):
        return noise
    return layer(noise.base, kind) if isinstance(noise, Wrapper) else None


def innermost(noise: Noise) -> Noise:
    """The noise inside all wrappers, whose variance depends on the intensity alone."""
    return innermost(noise.base) if isinstance(noise, Wrapper) else noise


def with_layer[N: Noise](noise: Noise, kind: type[N], change: Callable[[N], Noise]) -> Noise:
    """The noise with `change` applied to its layer of this `kind`, if there is one."""
    if isinstance(noise, kind):
        return change(noise)
    if isinstance(noise, Wrapper):
        return noise.replace(base=with_layer(noise.base, kind, change))
    return noise
