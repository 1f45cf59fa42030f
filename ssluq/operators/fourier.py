"""Cartesian multi-coil MRI."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ssluq import fft, require
from ssluq.errors import InputError
from ssluq.grid import Grid
from ssluq.operators.base import IllConditioned, Operator


def to_real(z: ArrayLike) -> jax.Array:
    """Complex values as a trailing axis of two."""
    return jnp.stack([jnp.real(z), jnp.imag(z)], axis=-1)


def to_complex(x: jax.Array) -> jax.Array:
    """The inverse of `to_real`."""
    x = require.real("a complex value as pairs", x, (..., 2))
    return jax.lax.complex(x[..., 0], x[..., 1])


class Mri(IllConditioned):
    """y_c = mask · F(S_c x), with F the centred orthonormal Fourier transform.

    Images have shape (height, width, 2) and k-space (height, width, coils, 2).

    Attributes:
      maps: The coil sensitivities S, of shape (height, width, coils, 2).
    """

    maps: jax.Array

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.maps.shape[-4:]

    @property
    def norm(self) -> ArrayLike:
        return jnp.sqrt(jnp.square(self.maps).sum((2, 3)).max())

    @property
    def field_of_view(self) -> ArrayLike:
        return jnp.any(self.maps != 0, axis=(2, 3))[..., None]

    @property
    def leverage(self) -> jax.Array:
        return jnp.full(self.shape, self.support.mean())

    def split(self, key: jax.Array, share: ArrayLike) -> jax.Array:
        # The few samples at the centre hold most of the energy, so they always stay visible.
        down, across = (np.abs(np.arange(size) - size // 2) > size // 64 for size in self.shape[:2])
        outer = (down[:, None] | across)[..., None, None]
        return Operator.split(self.restrict(outer), key, share)

    def _factors(self) -> tuple[jax.Array, jax.Array]:
        """Coil-first factors before and after a plain FFT. Phase ramps stand in for the shifts."""
        before, after = [], []
        for size in self.shape[:2]:
            index, centre = np.arange(size), size // 2
            before.append(np.exp(2j * np.pi * centre * index / size))
            after.append(np.exp(2j * np.pi * centre * (index - centre) / size) / np.sqrt(size))
        maps = jnp.moveaxis(to_complex(self.maps), 2, 0)
        return maps * np.outer(*before), jnp.asarray(np.outer(*after))

    def measure(self, x: jax.Array) -> jax.Array:
        before, after = self._factors()
        return to_real(jnp.moveaxis(after * fft.fftn(before * to_complex(x), (1, 2)), 0, 2))

    def adjoint(self, y: jax.Array) -> jax.Array:
        before, after = self._factors()
        kspace = jnp.moveaxis(to_complex(self.masked(y)), 2, 0)
        coils = fft.ifftn(after.size * after.conj() * kspace, (1, 2))
        return to_real((before.conj() * coils).sum(0))

    def normal(self, x: jax.Array) -> jax.Array:
        if jnp.shape(self.mask)[2:] != (1, 1):
            return super().normal(x)
        # One mask for all coils needs no trip through the layout of k-space. Along an axis on
        # which it is constant, the transform and its inverse cancel.
        (before, _), mask = self._factors(), jnp.asarray(self.mask)[..., 0, 0]
        require.shape("the signal", x, self.shape)
        axes = [axis for axis in (-2, -1) if mask.shape[axis] > 1]
        kspace = mask * fft.fftn(before * to_complex(x), axes)
        return to_real((before.conj() * fft.ifftn(kspace, axes)).sum(0))


def mri(maps: ArrayLike, mask: ArrayLike = True, grid: Grid | None = None) -> Mri:
    """Multi-coil MRI from complex maps (height, width, coils) and a mask (height, width).

    Give a mask of whole lines as (height, 1) or (width,): solves then take half the transforms.
    """
    maps = jnp.asarray(maps)
    if maps.ndim != 3:
        raise InputError(f"coil maps must have shape (height, width, coils), not {maps.shape}")
    shape = (*maps.shape[:2], 2)
    require.image("mri", Grid.of(shape, grid).rank)
    mask = jnp.asarray(require.mask("the mask", mask, shape[:2]))
    mask = jnp.atleast_2d(mask) if mask.size > 1 else jnp.broadcast_to(mask, shape[:2])
    return Mri(to_real(maps), shape=shape, mask=mask[..., None, None], layout=grid)
