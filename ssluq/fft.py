"""Discrete Fourier transforms with NumPy's conventions, which cannot hang.

On a CPU, jax 0.11's FFT fans out into the thread pool that it runs on and waits there, so a few at
once deadlock. There the transforms are small matrix products. Delete this with that version.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

_LONGEST_PRODUCT = 32


def fftn(x: jax.Array, axes: Sequence[int]) -> jax.Array:
    if not _can_hang():
        return jnp.fft.fftn(x, axes=axes)
    for axis in axes:
        x = jnp.moveaxis(_by_products(jnp.moveaxis(x, axis, -1) + 0j), -1, axis)
    return x


def ifftn(x: jax.Array, axes: Sequence[int]) -> jax.Array:
    if not _can_hang():
        return jnp.fft.ifftn(x, axes=axes)
    return fftn(x.conj(), axes).conj() / math.prod(x.shape[axis] for axis in axes)


def rfftn(x: jax.Array, axes: Sequence[int]) -> jax.Array:
    if not _can_hang():
        return jnp.fft.rfftn(x, axes=axes)
    *others, last = axes
    return fftn(jax.lax.slice_in_dim(fftn(x, [last]), 0, x.shape[last] // 2 + 1, axis=last), others)


def irfftn(x: jax.Array, sizes: Sequence[int], axes: Sequence[int]) -> jax.Array:
    """The real array with these `sizes` along `axes`, whose `rfftn` is x."""
    if not _can_hang():
        return jnp.fft.irfftn(x, sizes, axes)
    *others, last = axes
    half = jnp.moveaxis(ifftn(x, others), last, -1)
    mirrored = jnp.flip(half[..., 1 : (sizes[-1] + 1) // 2], -1).conj()
    return jnp.moveaxis(ifftn(jnp.concatenate([half, mirrored], -1), [-1]).real, -1, last)


def _can_hang() -> bool:
    return jax.__version_info__ < (0, 12) and jax.default_backend() == "cpu"


def _by_products(x: jax.Array) -> jax.Array:
    """The transform of the last axis, split into shorter ones as by Cooley and Tukey."""
    *batch, n = x.shape

    def phases(rows: int, columns: int) -> jax.Array:
        return jnp.asarray(np.exp(-2j * np.pi / n * np.outer(range(rows), range(columns))), x.dtype)

    p = max(factor for factor in range(1, math.isqrt(n) + 1) if n % factor == 0)
    if n <= _LONGEST_PRODUCT or p == 1:
        return jnp.matmul(x, phases(n, n), precision="highest")
    inner = _by_products(x.reshape(*batch, n // p, p).swapaxes(-1, -2)) * phases(p, n // p)
    return _by_products(inner.swapaxes(-1, -2)).swapaxes(-1, -2).reshape(x.shape)
