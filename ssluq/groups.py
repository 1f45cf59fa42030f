"""Symmetries of a signal distribution.

A random key names a group element: `apply(key, x)` is Tx and `invert(key, x)` is T⁻¹x. Groups
act on the first axis of a 1-D signal and on the first two axes of anything else. Every element
is orthogonal, so T⁻¹ = Tᵀ. `a * b` draws an element of each.
"""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike

from ssluq import fft, require, settings


class Group(struct.PyTreeNode):
    """The group with one element, the identity. Subclasses override `apply` and `invert`."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        settings.require_fields(cls)

    def apply(self, key: jax.Array, x: jax.Array) -> jax.Array:
        return x

    def invert(self, key: jax.Array, x: jax.Array) -> jax.Array:
        return x

    def narrowed(self, share: ArrayLike) -> "Group":
        """The same group with its range, if it has one, cut to this share."""
        return self

    @property
    def shifts(self) -> bool:
        """Whether the group holds the circular shifts."""
        return False

    def __mul__(self, other: "Group") -> "Group":
        return Product(self, other)


class Shifts(Group):
    """Circular shifts of up to `extent` times half the signal's size, and at least one pixel."""

    extent: ArrayLike = 1.0

    def _roll(self, key: jax.Array, x: jax.Array, sign: int) -> jax.Array:
        sizes = jnp.array(x.shape[:2])
        limit = jnp.maximum(jnp.ceil(self.extent * sizes / 2), 1).astype(int)
        # At full range the two ends are one shift, which must not be drawn twice as often.
        count = jnp.minimum(2 * limit + 1, sizes)
        shifts = (jax.random.uniform(key, sizes.shape) * count).astype(int) - limit
        for axis, size in enumerate(x.shape[:2]):
            x = jnp.take(x, (jnp.arange(size) - sign * shifts[axis]) % size, axis, mode="clip")
        return x

    def apply(self, key: jax.Array, x: jax.Array) -> jax.Array:
        return self._roll(key, x, 1)

    def invert(self, key: jax.Array, x: jax.Array) -> jax.Array:
        return self._roll(key, x, -1)

    def narrowed(self, share: ArrayLike) -> "Group":
        return Shifts(jnp.multiply(self.extent, share))

    @property
    def shifts(self) -> bool:
        return True


class Flips(Group):
    """A mirror image along each axis, with probability one half."""

    def apply(self, key: jax.Array, x: jax.Array) -> jax.Array:
        for axis, flip in enumerate(jax.random.bernoulli(key, shape=(min(x.ndim, 2),))):
            x = jnp.where(flip, jnp.flip(x, axis), x)
        return x

    invert = apply


class Rotations(Group):
    """Quarter turns of a square image; half turns of any other, so that shapes are kept."""

    def _turn(self, key: jax.Array, x: jax.Array, sign: int) -> jax.Array:
        half, quarter = jax.random.bernoulli(key, shape=(2,))
        x = jnp.where(half, jnp.flip(x, tuple(range(min(x.ndim, 2)))), x)
        if x.ndim > 1 and x.shape[0] == x.shape[1]:
            x = jnp.where(quarter, jnp.rot90(x, sign), x)
        return x

    def apply(self, key: jax.Array, x: jax.Array) -> jax.Array:
        return self._turn(key, x, 1)

    def invert(self, key: jax.Array, x: jax.Array) -> jax.Array:
        return self._turn(key, x, -1)


class Tilts(Group):
    """Rotations of an image about its centre by any angle up to `degrees`.

    Each is three shears done by FFT, which loses nothing; the corners wrap around.
    """

    degrees: ArrayLike = 30.0

    def _tilt(self, key: jax.Array, x: jax.Array, sign: int) -> jax.Array:
        x = require.real("an image to tilt", x, (None, None, ...))
        angle = sign * jnp.radians(self.degrees) * jax.random.uniform(key, minval=-1)
        outer = -jnp.tan(angle / 2)
        sheared = _shear(_shear(x, outer).swapaxes(0, 1), jnp.sin(angle)).swapaxes(0, 1)
        return _shear(sheared, outer)

    def apply(self, key: jax.Array, x: jax.Array) -> jax.Array:
        return self._tilt(key, x, 1)

    def invert(self, key: jax.Array, x: jax.Array) -> jax.Array:
        return self._tilt(key, x, -1)

    def narrowed(self, share: ArrayLike) -> "Group":
        return Tilts(jnp.multiply(self.degrees, share))


def _shear(x: jax.Array, slope: jax.Array) -> jax.Array:
    height, width = x.shape[:2]
    # A real signal cannot carry a phase at the Nyquist frequency, so that one stays put.
    frequency = jnp.fft.rfftfreq(height).at[-1].multiply(height % 2)
    phase = jnp.outer(frequency, slope * (jnp.arange(width) - (width - 1) / 2))
    ramp = jnp.expand_dims(jnp.exp(-2j * jnp.pi * phase), range(2, x.ndim))
    return fft.irfftn(ramp * fft.rfftn(x, [0]), [height], [0])


class Product(Group):
    """An element of `first`, then an independent one of `second`."""

    first: Group
    second: Group

    def apply(self, key: jax.Array, x: jax.Array) -> jax.Array:
        first_key, second_key = jax.random.split(key)
        return self.second.apply(second_key, self.first.apply(first_key, x))

    def invert(self, key: jax.Array, x: jax.Array) -> jax.Array:
        first_key, second_key = jax.random.split(key)
        return self.first.invert(first_key, self.second.invert(second_key, x))

    def narrowed(self, share: ArrayLike) -> "Group":
        return Product(self.first.narrowed(share), self.second.narrowed(share))

    @property
    def shifts(self) -> bool:
        return self.first.shifts or self.second.shifts


SHIFTS_AND_FLIPS = Shifts() * Flips()
