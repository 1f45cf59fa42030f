"""Blur and downsampling, by FFT."""

import math
from collections.abc import Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike

from ssluq.errors import InputError
from ssluq.operators.base import Array, Operator


class Blur(Operator):
    """Circular convolution of each channel with `kernel`, then decimation by `factor`.

    The kernel's centre is the entry at `size // 2`, as in `scipy.ndimage.convolve`.
    """

    kernel: Array
    factor: int = struct.field(pytree_node=False, default=1)

    backprojection_steps: ClassVar[int] = 5

    def _transfer(self) -> jax.Array:
        sizes = self.shape[:2]
        taps = [
            (jnp.arange(length) - length // 2) % size
            for length, size in zip(self.kernel.shape, sizes, strict=True)
        ]
        return jnp.fft.rfftn(jnp.zeros(sizes).at[jnp.ix_(*taps)].add(self.kernel))

    @property
    def norm(self) -> ArrayLike:
        # Schur's bound, from the largest row sum and the largest column sum.
        size = jnp.abs(self.kernel)
        phase = [jnp.arange(length) % self.factor for length in size.shape]
        columns = jnp.zeros((self.factor,) * size.ndim).at[jnp.ix_(*phase)].add(size)
        if any(length % self.factor for length in self.shape[:2]):
            columns = size.sum()
        return jnp.sqrt(size.sum() * columns.max())

    def measure(self, x: jax.Array) -> jax.Array:
        axes = tuple(range(self.kernel.ndim))
        transfer = jnp.expand_dims(self._transfer(), range(len(axes), x.ndim))
        blurred = jnp.fft.irfftn(transfer * jnp.fft.rfftn(x, axes=axes), x.shape[:2], axes)
        return blurred[(slice(None, None, self.factor),) * len(axes)]


def blur(kernel: ArrayLike, shape: Sequence[int], factor: int = 1) -> Blur:
    """Circular blur of signals of `shape`. Restrict it to the interior for other boundaries."""
    kernel, shape = jnp.asarray(kernel, float), tuple(shape)
    if kernel.ndim != len(shape[:2]):
        raise InputError(f"a kernel of shape {kernel.shape} cannot blur signals of shape {shape}")
    return Blur(kernel, factor, shape=shape)


def gaussian_kernel(width: float, ndim: int = 2) -> jax.Array:
    """A Gaussian of standard deviation `width` that sums to one, cut off at three widths."""
    radius = math.ceil(3 * width)
    line = jax.nn.softmax(-0.5 * (jnp.arange(-radius, radius + 1) / width) ** 2)
    return line if ndim == 1 else jnp.outer(line, line)


def downsampling(shape: Sequence[int], factor: int, width: float | None = None) -> Blur:
    """A Gaussian blur of standard deviation `width` (factor / 2 by default), then decimation."""
    return blur(gaussian_kernel(width or factor / 2, len(shape[:2])), shape, factor)
