"""Block compressive sensing."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike

from ssluq import require
from ssluq.errors import InputError
from ssluq.linalg import LinearMap, full_precision
from ssluq.operators.base import Array, Operator

# Photographs have about equal variance in each octave of scale, and more in a block's mean.
_SCALES, _MEAN_VARIANCE = (1.0, 2.0, 4.0, 8.0, 16.0, 32.0), 4.0


class Blocks(Operator):
    """One matrix applied to each square of a grid. Measurements are (rows, columns, m).

    Attributes:
      phi: The m × side² matrix, with orthonormal rows, on blocks flattened row by row.
      lift: The right inverse of `phi` that gives the likeliest photograph, transposed.
      shift: Where the grid starts. Pixels outside it are not measured.
      counts: The number of blocks down and across.
    """

    phi: Array
    lift: Array
    shift: Array
    counts: tuple[int, int] = struct.field(pytree_node=False)

    norm = 1.0

    @property
    def side(self) -> int:
        return math.isqrt(self.phi.shape[-1])

    @property
    def output_shape(self) -> tuple[int, ...]:
        return *self.counts, self.phi.shape[-2]

    @property
    def split_shape(self) -> tuple[int, ...]:
        return self.output_shape

    @property
    def leverage(self) -> jax.Array:
        return self._paste(self.support * 1.0, self.phi**2)

    @full_precision()
    def measure(self, x: jax.Array) -> jax.Array:
        (rows, columns), side = self.counts, self.side
        area = jax.lax.dynamic_slice(x, tuple(self.shift), (rows * side, columns * side))
        blocks = area.reshape(rows, side, columns, side).swapaxes(1, 2)
        return blocks.reshape(rows, columns, -1) @ self.phi.T

    @full_precision()
    def _paste(self, y: jax.Array, patterns: Array) -> jax.Array:
        (rows, columns), side = self.counts, self.side
        blocks = (self.masked(y) @ patterns).reshape(rows, columns, side, side)
        area = blocks.swapaxes(1, 2).reshape(rows * side, columns * side)
        return jax.lax.dynamic_update_slice(jnp.zeros(self.shape), area, tuple(self.shift))

    def adjoint(self, y: jax.Array) -> jax.Array:
        return self._paste(y, self.phi)

    def pinv(self, y: jax.Array, damping: ArrayLike = 0.0) -> jax.Array:
        return self.adjoint(y) / (1 + damping)

    def backprojection(self, damping: ArrayLike) -> LinearMap:
        return lambda y: self.pinv(y, damping)

    def interpolate(self, y: jax.Array) -> jax.Array:
        return self._paste(y, self.lift)

    def resized(self, shape: Sequence[int], shift: ArrayLike | None = None) -> "Blocks":
        """The same matrix on other images. See `block_sensing`."""
        # A shifted grid has as many blocks at any shift, so that all can share a batch.
        spare = 0 if shift is None else self.side - 1
        if len(shape) != 2 or min(shape) < self.side + spare:
            raise InputError(f"images of shape {shape} hold no block of side {self.side}")
        rows, columns = ((size - spare) // self.side for size in shape)
        shift = np.zeros(2, np.int32) if shift is None else shift
        return self.replace(shape=tuple(shape), counts=(rows, columns), shift=shift, mask=True)


def block_sensing(phi: ArrayLike, shape: Sequence[int], shift: ArrayLike | None = None) -> Blocks:
    """Measures each whole block of grey images of `shape` with `phi`, which has orthonormal rows.

    Args:
      shift: Where the grid starts: down and across, each less than a block's side.
    """
    phi = np.asarray(require.real("the block matrix", np.asarray(phi)), float)
    side = math.isqrt(phi.shape[-1])
    if phi.ndim != 2 or side**2 != phi.shape[1]:
        raise InputError(f"a matrix of shape {phi.shape} does not act on square blocks")
    if not np.allclose(phi @ phi.T, np.eye(len(phi)), atol=1e-3):
        raise InputError("the rows of a block matrix must be orthonormal")
    points = np.indices((side, side)).reshape(2, -1).T @ [1, 1j]
    distances = np.abs(points[:, None] - points)
    octaves = np.sum([np.exp(-((distances / scale) ** 2) / 2) for scale in _SCALES], axis=0)
    cross = phi @ (_MEAN_VARIANCE + octaves)
    cross += 0.1 * phi
    lift = np.linalg.solve(cross @ phi.T, cross)
    operator = Blocks(jnp.asarray(phi), jnp.asarray(lift), np.zeros(2), (0, 0), shape=())
    return operator.resized(shape, None if shift is None else jnp.asarray(shift))
