"""Blur and downsampling, by FFT."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike
from scipy.fft import next_fast_len

from ssluq import fft, least_squares, require
from ssluq.errors import InputError
from ssluq.grid import Grid
from ssluq.linalg import divide
from ssluq.operators.base import Array, IllConditioned


class Blur(IllConditioned):
    """Circular convolution of each channel with `kernel`, then decimation in space by `factor`.

    The kernel's centre is the entry at `size // 2`, as in `scipy.ndimage.convolve`.
    """

    kernel: Array
    factor: int = struct.field(pytree_node=False, default=1)

    footprint = "neighbourhood"

    @property
    def _strides(self) -> tuple[int, ...]:
        return tuple(self.factor if axis in self.grid.space else 1 for axis in self.grid.extent)

    def _transfer(self) -> jax.Array:
        axes, sizes = self.grid.extent, self.grid.sizes(self.shape)
        padded = jnp.pad(self.kernel, [(0, -self.kernel.shape[a] % sizes[a]) for a in axes])
        # A kernel that is larger than the signal wraps around it.
        folds = [n for axis in axes for n in (padded.shape[axis] // sizes[axis], sizes[axis])]
        wrapped = padded.reshape(folds).sum([2 * axis for axis in axes])
        centre = [-(length // 2) for length in self.kernel.shape]
        return fft.rfftn(jnp.roll(wrapped, centre, axes), axes)

    @property
    def norm(self) -> ArrayLike:
        # Schur's bound, from the largest row sum and the largest column sum.
        size, strides = jnp.abs(self.kernel), self._strides
        phase = [jnp.arange(size.shape[axis]) % stride for axis, stride in enumerate(strides)]
        columns = jnp.zeros(strides).at[jnp.ix_(*phase)].add(size)
        if any(self.shape[axis] % self.factor for axis in self.grid.space):
            columns = size.sum()
        return jnp.sqrt(size.sum() * columns.max())

    def _filter(self, x: jax.Array, transfer: jax.Array) -> jax.Array:
        grid = self.grid
        spectrum = jnp.expand_dims(transfer, grid.channels) * fft.rfftn(x, grid.extent)
        return fft.irfftn(spectrum, grid.sizes(x.shape), grid.extent)

    @property
    def _kept(self) -> tuple[slice, ...]:
        return tuple(slice(None, None, stride) for stride in self._strides)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return np.broadcast_to(0, self.shape)[self._kept].shape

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


def blur(
    kernel: ArrayLike, shape: Sequence[int], factor: int = 1, grid: Grid | None = None
) -> Blur:
    """Circular blur of signals of `shape`. Restrict it to the interior for other boundaries.

    The kernel has the grid's axes of space, and may have its axis of time.
    """
    kernel, grid = jnp.asarray(require.real("the kernel", kernel), float), Grid.of(shape, grid)
    if kernel.ndim not in (grid.rank, len(grid.space)):
        raise InputError(
            f"a kernel of shape {kernel.shape} cannot blur signals of shape {tuple(shape)} "
            f"whose grid is {grid.axes}"
        )
    return Blur(jnp.array(kernel, ndmin=grid.rank), factor, shape=tuple(shape), layout=grid)


class ReflectedBlur(IllConditioned):
    """Convolution of a signal that is mirrored at its borders, as `ndimage`'s mode "mirror"."""

    kernel: Array

    footprint = "neighbourhood"

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.shape

    @property
    def norm(self) -> ArrayLike:
        # Schur's bound. Mirroring uses some pixels more than once, which raises a column's sum.
        size = self.replace(kernel=jnp.abs(self.kernel), mask=True)
        return jnp.sqrt(size.kernel.sum() * size.adjoint(jnp.ones(self.shape)).max())

    def measure(self, x: jax.Array) -> jax.Array:
        sides = [(self.kernel.shape[axis] // 2, x.shape[axis]) for axis in self.grid.extent]
        # Extra margin costs less than a transform of an awkward size.
        margins = [
            (half, next_fast_len(size + 2 * half, real=True) - size - half) for half, size in sides
        ]
        padded = jnp.pad(x, margins + [(0, 0)] * len(self.grid.channels), "reflect")
        blurred = Blur(self.kernel, shape=padded.shape, layout=self.layout).measure(padded)
        return blurred[tuple(slice(half, half + size) for half, size in sides)]


def reflected_blur(
    kernel: ArrayLike, shape: Sequence[int], grid: Grid | None = None
) -> ReflectedBlur:
    """Blur of signals of `shape`, with mirrored borders."""
    return ReflectedBlur(blur(kernel, shape, grid=grid).kernel, shape=tuple(shape), layout=grid)


def gaussian_kernel(width: float, ndim: int = 2, grid: Grid | None = None) -> jax.Array:
    """A Gaussian of standard deviation `width` that sums to one, cut off at three widths.

    Given a `grid`, it spans that one's axes of space, and `width` is in the units of its spacing.
    """
    widths = [width / grid.spacing[axis] for axis in grid.space] if grid else [width] * ndim

    def line(width: float) -> jax.Array:
        radius = math.ceil(3 * width)
        return jax.nn.softmax(-0.5 * (jnp.arange(-radius, radius + 1) / width) ** 2)

    return functools.reduce(jnp.multiply, jnp.ix_(*map(line, widths)))


def downsampling(
    shape: Sequence[int], factor: int, width: float | None = None, grid: Grid | None = None
) -> Blur:
    """A Gaussian blur of standard deviation `width` (or factor / 2 pixels), then decimation."""
    grid = Grid.of(shape, grid)
    kernel = gaussian_kernel(width or factor / 2, grid=grid if width else Grid(grid.axes))
    return blur(kernel, shape, factor, grid)
