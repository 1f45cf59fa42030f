"""Blur and downsampling, by FFT."""

import math
from collections.abc import Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike
from scipy.fft import next_fast_len

from ssluq import fft, least_squares, require
from ssluq.errors import InputError
from ssluq.linalg import divide
from ssluq.operators.base import Array, Footprint, Operator


class Blur(Operator):
    """Circular convolution of each channel with `kernel`, then decimation by `factor`.

    The kernel's centre is the entry at `size // 2`, as in `scipy.ndimage.convolve`.
    """

    kernel: Array
    factor: int = struct.field(pytree_node=False, default=1)

    backprojection_steps: ClassVar[int] = 6
    # As a rule it is too ill-conditioned to converge without damping.
    solve_steps: ClassVar[int] = 100

    @property
    def footprint(self) -> Footprint:
        return "neighbourhood"

    def _transfer(self) -> jax.Array:
        sizes = self.shape[:2]
        padded = jnp.pad(
            self.kernel, [(0, -n % size) for n, size in zip(self.kernel.shape, sizes, strict=True)]
        )
        # A kernel that is larger than the signal wraps around it.
        folds = [
            n
            for length, size in zip(padded.shape, sizes, strict=True)
            for n in (length // size, size)
        ]
        wrapped = padded.reshape(folds).sum(tuple(range(0, len(folds), 2)))
        centre = [-(length // 2) for length in self.kernel.shape]
        axes = tuple(range(len(sizes)))
        return fft.rfftn(jnp.roll(wrapped, centre, axes), axes)

    @property
    def norm(self) -> ArrayLike:
        # Schur's bound, from the largest row sum and the largest column sum.
        size = jnp.abs(self.kernel)
        phase = [jnp.arange(length) % self.factor for length in size.shape]
        columns = jnp.zeros((self.factor,) * size.ndim).at[jnp.ix_(*phase)].add(size)
        if any(length % self.factor for length in self.shape[:2]):
            columns = size.sum()
        return jnp.sqrt(size.sum() * columns.max())

    def _filter(self, x: jax.Array, transfer: jax.Array) -> jax.Array:
        axes = tuple(range(self.kernel.ndim))
        spectrum = jnp.expand_dims(transfer, range(len(axes), x.ndim)) * fft.rfftn(x, axes)
        return fft.irfftn(spectrum, x.shape[:2], axes)

    @property
    def _kept(self) -> tuple[slice, ...]:
        return (slice(None, None, self.factor),) * self.kernel.ndim

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (*(math.ceil(size / self.factor) for size in self.shape[:2]), *self.shape[2:])

    def measure(self, x: jax.Array) -> jax.Array:
        return self._filter(x, self._transfer())[self._kept]

    def adjoint(self, y: jax.Array) -> jax.Array:
        # The derived adjoint would take complex transforms, at twice the cost.
        y = self.masked(y)
        spread = jnp.zeros(self.shape, y.dtype).at[self._kept].set(y) if self.factor > 1 else y
        return self._filter(spread, self._transfer().conj())

    def pinv(self, y: jax.Array, damping: ArrayLike = 0.0) -> jax.Array:
        if self.factor > 1 or jnp.ndim(self.mask):
            return super().pinv(y, damping)
        transfer = self._transfer()
        power = transfer.real**2 + transfer.imag**2
        kept = power > least_squares.resolution(power) ** 2 * power.max()
        return self._filter(self.masked(y), divide(kept * transfer.conj(), power + damping))


def blur(kernel: ArrayLike, shape: Sequence[int], factor: int = 1) -> Blur:
    """Circular blur of signals of `shape`. Restrict it to the interior for other boundaries."""
    kernel, shape = jnp.asarray(require.real("the kernel", kernel), float), tuple(shape)
    if kernel.ndim != len(shape[:2]):
        raise InputError(f"a kernel of shape {kernel.shape} cannot blur signals of shape {shape}")
    return Blur(kernel, factor, shape=shape)


class ReflectedBlur(Operator):
    """Convolution of an image that is mirrored at its borders, as `ndimage`'s mode "mirror"."""

    kernel: Array

    backprojection_steps: ClassVar[int] = 6
    # As a rule it is too ill-conditioned to converge without damping.
    solve_steps: ClassVar[int] = 100

    @property
    def footprint(self) -> Footprint:
        return "neighbourhood"

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.shape

    @property
    def norm(self) -> ArrayLike:
        # Schur's bound. Mirroring uses some pixels more than once, which raises a column's sum.
        size = self.replace(kernel=jnp.abs(self.kernel), mask=True)
        return jnp.sqrt(size.kernel.sum() * size.adjoint(jnp.ones(self.shape)).max())

    def measure(self, x: jax.Array) -> jax.Array:
        down, across = (size // 2 for size in self.kernel.shape)
        height, width = x.shape[:2]
        # Extra margin costs less than a transform of an awkward size.
        margins = [
            (half, next_fast_len(size + 2 * half, real=True) - size - half)
            for half, size in ((down, height), (across, width))
        ]
        padded = jnp.pad(x, margins + [(0, 0)] * (x.ndim - 2), "reflect")
        blurred = Blur(self.kernel, shape=padded.shape).measure(padded)
        return blurred[down : down + height, across : across + width]


def reflected_blur(kernel: ArrayLike, shape: Sequence[int]) -> ReflectedBlur:
    """Blur of images of `shape`, with mirrored borders."""
    return ReflectedBlur(blur(kernel, shape).kernel, shape=tuple(shape))


def gaussian_kernel(width: float, ndim: int = 2) -> jax.Array:
    """A Gaussian of standard deviation `width` that sums to one, cut off at three widths."""
    radius = math.ceil(3 * width)
    line = jax.nn.softmax(-0.5 * (jnp.arange(-radius, radius + 1) / width) ** 2)
    return line if ndim == 1 else jnp.outer(line, line)


def downsampling(shape: Sequence[int], factor: int, width: float | None = None) -> Blur:
    """A Gaussian blur of standard deviation `width` (factor / 2 by default), then decimation."""
    return blur(gaussian_kernel(width or factor / 2, len(shape[:2])), shape, factor)
