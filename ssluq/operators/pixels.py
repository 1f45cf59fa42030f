"""Operators that measure pixels directly: denoising and inpainting."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ssluq import require
from ssluq.grid import Grid
from ssluq.linalg import LinearMap
from ssluq.operators.base import Inverse, Operator


class Pixels(Operator):
    """Measures the pixels of the mask, each on its own."""

    norm = 1.0
    footprint = "pixel"

    def measure(self, x: jax.Array) -> jax.Array:
        return x

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.shape

    @property
    def complete(self) -> bool:
        return jnp.ndim(self.mask) == 0

    @property
    def leverage(self) -> jax.Array:
        return self.support * 1.0

    def adjoint(self, y: jax.Array) -> jax.Array:
        return self.masked(y)

    def pinv(self, y: jax.Array, damping: ArrayLike = 0.0) -> jax.Array:
        return self.masked(y) / (1 + damping)

    def backprojection(self, damping: ArrayLike) -> LinearMap:
        return lambda y: self.pinv(y, damping)

    def inverse(self, damping: ArrayLike) -> Inverse:
        """It amplifies no noise, so it needs no damping."""
        return jax.tree_util.Partial(Pixels.masked)


def identity(shape: int | Sequence[int], grid: Grid | None = None) -> Pixels:
    """Denoising: every entry is measured."""
    return Pixels(shape=(shape,) if isinstance(shape, int) else tuple(shape), layout=grid)


def inpainting(mask: ArrayLike, channels: int | None = None, grid: Grid | None = None) -> Pixels:
    """Measures the pixels where `mask` is true, in each of `channels` if that is given."""
    mask = jnp.asarray(require.mask("the mask", mask))
    if channels is None:
        return Pixels(shape=mask.shape, mask=mask, layout=grid)
    return Pixels(shape=(*mask.shape, channels), mask=mask[..., None], layout=grid)
