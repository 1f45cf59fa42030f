"""Symmetries of a signal distribution.

A random key names a group element: `apply(key, x, grid)` is Tx and `invert(key, x, grid)` is T⁻¹x.
The `Grid` says which axes to act on, and by default x is a 1-D signal or an image. Every element
is orthogonal, so T⁻¹ = Tᵀ. `a * b` draws an element of each.
"""

import inspect
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike

from ssluq import fft, require, settings
from ssluq.errors import InputError
from ssluq.grid import Grid


class Group(struct.PyTreeNode):
    """The group with one element, the identity.

    Subclasses override `apply` and `invert`, and may leave out their `grid`.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        settings.require_fields(cls)
        for name in ("apply", "invert"):
            if "grid" not in inspect.signature(action := getattr(cls, name)).parameters:
                setattr(cls, name, _ignoring_grid(action))

    def apply(self, key: jax.Array, x: jax.Array, grid: Grid | None = None) -> jax.Array:
        return self._act(key, x, Grid.of(x.shape, grid), 1)

    def invert(self, key: jax.Array, x: jax.Array, grid: Grid | None = None) -> jax.Array:
        return self._act(key, x, Grid.of(x.shape, grid), -1)

    def _act(self, key: jax.Array, x: jax.Array, grid: Grid, sign: int) -> jax.Array:
        """Tx for a `sign` of 1, and T⁻¹x for −1."""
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


def _ignoring_grid(action: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    return lambda self, key, x, grid=None: action(self, key, x)


class Shifts(Group):
    """Circular shifts of up to `extent` times half the signal's size, and at least one pixel."""

    extent: ArrayLike = 1.0

    def _act(self, key: jax.Array, x: jax.Array, grid: Grid, sign: int) -> jax.Array:
        sizes = jnp.array(grid.sizes(x.shape))
        limit = jnp.maximum(jnp.ceil(self.extent * sizes / 2), 1).astype(int)
        # At full range the two ends are one shift, which must not be drawn twice as often.
        count = jnp.minimum(2 * limit + 1, sizes)
        shifts = (jax.random.uniform(key, sizes.shape) * count).astype(int) - limit
        for axis, size in enumerate(grid.sizes(x.shape)):
            x = jnp.take(x, (jnp.arange(size) - sign * shifts[axis]) % size, axis, mode="clip")
        return x

    def narrowed(self, share: ArrayLike) -> "Group":
        return Shifts(jnp.multiply(self.extent, share))

    @property
    def shifts(self) -> bool:
        return True


class Flips(Group):
    """A mirror image along each axis of space and time, with probability one half."""

    def _act(self, key: jax.Array, x: jax.Array, grid: Grid, sign: int) -> jax.Array:
        for axis, flip in enumerate(jax.random.bernoulli(key, shape=(grid.rank,))):
            x = jnp.where(flip, jnp.flip(x, axis), x)
        return x


class Rotations(Group):
    """Quarter turns in each plane of space, or half turns where its sizes or spacings differ."""

    def _act(self, key: jax.Array, x: jax.Array, grid: Grid, sign: int) -> jax.Array:
        # Half a turn of a line reverses it.
        planes: list[tuple[int, ...]] = list(itertools.combinations(grid.space, 2)) or [grid.space]
        draws = jax.random.bernoulli(key, shape=(len(planes), 2))
        for plane, (half, quarter) in list(zip(planes, draws, strict=True))[::sign]:
            x = jnp.where(half, jnp.flip(x, plane), x)
            if plane in grid.isotropic_planes and x.shape[plane[0]] == x.shape[plane[1]]:
                x = jnp.where(quarter, jnp.rot90(x, sign, (plane[0], plane[1])), x)
        return x


class Tilts(Group):
    """Rotations about the centre by any angle up to `degrees`, in each plane of square pixels.

    Each is three shears done by FFT, which loses nothing; the corners wrap around.
    """

    degrees: ArrayLike = 30.0

    def _act(self, key: jax.Array, x: jax.Array, grid: Grid, sign: int) -> jax.Array:
        x, planes = require.real("an image to tilt", x), grid.isotropic_planes
        if not planes:
            raise InputError(f"an image to tilt needs two axes of equal spacing, not {grid}")
        draws = jax.random.uniform(key, (len(planes),), minval=-1)
        for plane, draw in list(zip(planes, draws, strict=True))[::sign]:
            angle = sign * jnp.radians(self.degrees) * draw
            x = _shear(x, -jnp.tan(angle / 2), *plane)
            x = _shear(x, jnp.sin(angle), *plane[::-1])
            x = _shear(x, -jnp.tan(angle / 2), *plane)
        return x

    def narrowed(self, share: ArrayLike) -> "Group":
        return Tilts(jnp.multiply(self.degrees, share))


def _shear(x: jax.Array, slope: jax.Array, along: int, across: int) -> jax.Array:
    length, width = x.shape[along], x.shape[across]
    # A real signal cannot carry a phase at the Nyquist frequency, so that one stays put.
    frequency = jnp.fft.rfftfreq(length).at[-1].multiply(length % 2)
    phase = jnp.outer(frequency, slope * (jnp.arange(width) - (width - 1) / 2))
    ramp = jnp.expand_dims(jnp.exp(-2j * jnp.pi * phase), range(2, x.ndim))
    spectrum = jnp.moveaxis(ramp, (0, 1), (along, across)) * fft.rfftn(x, [along])
    return fft.irfftn(spectrum, [length], [along])


class Product(Group):
    """An element of `first`, then an independent one of `second`."""

    first: Group
    second: Group

    def _act(self, key: jax.Array, x: jax.Array, grid: Grid, sign: int) -> jax.Array:
        first_key, second_key = jax.random.split(key)
        if sign > 0:
            return self.second.apply(second_key, self.first.apply(first_key, x, grid), grid)
        return self.first.invert(first_key, self.second.invert(second_key, x, grid), grid)

    def narrowed(self, share: ArrayLike) -> "Group":
        return Product(self.first.narrowed(share), self.second.narrowed(share))

    @property
    def shifts(self) -> bool:
        return self.first.shifts or self.second.shifts


SHIFTS_AND_FLIPS = Shifts() * Flips()
