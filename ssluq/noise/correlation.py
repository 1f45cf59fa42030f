"""Noise that is shared between neighbouring pixels, between channels, or along rows and columns."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike

from ssluq.grid import Grid
from ssluq.noise.models import Noise, Wrapper


class Correlated(Wrapper):
    """Noise with the variances of `base`, correlated between neighbours.

    Attributes:
      base: The noise whose per-entry variance this one has.
      kernel: An odd-sized filter that turns white noise into this noise, or one for each channel
        on a further axis. Its scale is ignored.
      grid: That of the measurements, unless they are an image or a 1-D signal.
    """

    kernel: jax.Array
    grid: Grid | None = struct.field(pytree_node=False, default=None)

    @property
    def rank(self) -> int:
        return (self.grid or Grid.of(self.kernel.shape)).rank

    @property
    def radius(self) -> int:
        return max(self.kernel.shape[: self.rank]) - 1

    @property
    def is_independent(self) -> bool:
        return not self.radius and self.base.is_independent

    def colour(self, white: jax.Array) -> jax.Array:
        sides, axes = self.kernel.shape[: self.rank], tuple(range(self.rank))
        kernel = jnp.asarray(self.kernel) / jnp.linalg.vector_norm(self.kernel, axis=axes)
        # Wrapping keeps the variance exact at the borders.
        halo = [(side // 2, side // 2) for side in sides] + [(0, 0)] * (white.ndim - self.rank)
        padded = jnp.pad(self.base.colour(white), halo, mode="wrap")
        taps = [
            kernel[tap] * padded[tuple(slice(tap[a], tap[a] + white.shape[a]) for a in axes)]
            for tap in np.ndindex(sides)
        ]
        return sum(taps[1:], taps[0])


class Mixed(Wrapper):
    """Noise that is correlated between a pixel's channels, as after a colour matrix.

    Attributes:
      mixing: A square root of the channels' correlation matrix, so its rows have unit length.
    """

    mixing: jax.Array

    is_independent = False

    def colour(self, white: jax.Array) -> jax.Array:
        return jnp.sum(self.base.colour(white)[..., None, :] * self.mixing, -1)


class Striped(Wrapper):
    """The noise `base` plus one Gaussian offset for each row and one for each column of an image.

    Attributes:
      rows, columns: The standard deviations of those offsets.
    """

    rows: ArrayLike
    columns: ArrayLike = 0.0

    rank = 2
    is_independent = False

    def variance(self, y: jax.Array) -> jax.Array:
        return self.base.variance(y) + jnp.square(self.rows) + jnp.square(self.columns)

    def in_units(self, scale: ArrayLike, offset: ArrayLike) -> Noise:
        scaled = self.replace(rows=self.rows / scale, columns=self.columns / scale)
        return scaled.replace(base=self.base.in_units(scale, offset))

    def colour(self, white: jax.Array) -> jax.Array:
        # Offsets add to the variance of each line's mean. The split is taken at an intensity of 0.
        rest = jnp.maximum(self.base.variance(jnp.zeros(white.shape)).mean((0, 1)), 1e-12)
        coloured, shares = self.base.colour(white), jnp.ones(())
        for axis, std in ((1, self.rows), (0, self.columns)):
            share = jnp.square(std) / rest
            gain = jnp.sqrt(1 + white.shape[axis] * share) - 1
            coloured, shares = coloured + gain * white.mean(axis, keepdims=True), shares + share
        return coloured / jnp.sqrt(shares)

    def _offsets(self, key: jax.Array, y: jax.Array) -> jax.Array:
        white = jax.random.normal(jax.random.fold_in(key, 1), (2, *y.shape), y.dtype)
        return self.rows * white[0, :, :1] + self.columns * white[1, :1]

    def gaussian(self, key: jax.Array, y: jax.Array) -> jax.Array:
        return self.base.gaussian(key, y) + self._offsets(key, y)

    def sample(self, key: jax.Array, clean: jax.Array) -> jax.Array:
        return self.base.sample(key, clean) + self._offsets(key, clean)

    def covariance(self, y: jax.Array, v: jax.Array) -> jax.Array:
        along_rows = jnp.square(self.rows) * v.sum(1, keepdims=True)
        along_columns = jnp.square(self.columns) * v.sum(0, keepdims=True)
        return self.base.covariance(y, v) + along_rows + along_columns
