"""The two kernels that blurred one unknown image, from the two blurred copies alone.

Blurs commute, so k₂ ∗ y₁ = k₁ ∗ y₂ but for noise (Šroubek and Milanfar, IEEE TIP 21(4), 2012).
That leaves open any blur that both kernels share. Variances add under convolution, so the most
compact pair is taken to share none.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ssluq import fft, require
from ssluq.errors import InputError

# All three are in units of σ². Noise adds a roughness penalty of 1, which favours smooth kernels;
# taking all of it back leaves speckle. The others reward thin paths and compact ones.
_NOISE_CORRECTION, _THINNESS, _COMPACTNESS = 0.7, 0.5, 7e-4


def kernels_of_pair(
    ys: jax.Array, sigma: ArrayLike, size: int = 27, iterations: int = 400
) -> jax.Array:
    """Two kernels (2, size, size) from grey images (2, H, W) with noise of level `sigma`.

    They are non-negative, sum to one and are centred. The settings suit camera shake at a
    signal-to-noise ratio of about 30 dB.
    """
    ys = require.real("ys", ys)
    shape = ys.shape[1:]
    if ys.ndim != 3 or len(ys) != 2 or min(shape) < 2 * size:
        raise InputError(f"needs two grey images of twice the kernel's side, not {ys.shape}")

    def spectrum(x: jax.Array) -> jax.Array:
        padding = [(0, whole - part) for whole, part in zip(shape, x.shape[-2:], strict=True)]
        return fft.rfftn(jnp.pad(x, [(0, 0)] * (x.ndim - 2) + padding), (-2, -1))

    # Slopes have a flatter spectrum than images, so the iteration converges sooner.
    slopes = jnp.stack([jnp.diff(ys, axis=1)[:, :, :-1], jnp.diff(ys, axis=2)[:, :-1]], 1)
    crossed = spectrum(jnp.stack([slopes[1], -slopes[0]]))
    valid = np.pad(np.ones(np.subtract(shape, size), np.float32), (size - 1, 1))
    radii = np.sum((np.indices((size, size)) - size // 2) ** 2, axis=0)

    def curvature(kernels: jax.Array) -> jax.Array:
        misfit = fft.irfftn(jnp.sum(crossed * spectrum(kernels)[:, None], 0), shape, (-2, -1))
        spectra = jnp.sum(crossed.conj() * spectrum(valid * misfit), 1)
        padded = jnp.pad(kernels, ((0, 0), (1, 1), (1, 1)))
        roughness = -jnp.diff(padded[:, :, 1:-1], 2, axis=1) - jnp.diff(padded[:, 1:-1], 2, axis=2)
        rewards = jnp.square(sigma) * (_NOISE_CORRECTION * roughness + _THINNESS * kernels)
        return fft.irfftn(spectra, shape, (-2, -1))[:, :size, :size] / valid.sum() - rewards

    start = jnp.stack([jax.nn.softmax(-radii / (size / 6) ** 2, (0, 1))] * 2)
    strongest = jax.lax.fori_loop(
        0, 12, lambda _, v: curvature(v / jnp.linalg.norm(v)), start.at[0, : size // 2].multiply(-1)
    )
    rate = 1 / (1.2 * jnp.linalg.norm(strongest))

    # With little noise, a pull in units of σ² alone would take too many steps to act.
    pull = _COMPACTNESS * jnp.maximum(jnp.square(sigma), jnp.mean(slopes**2) / 4)

    def accelerated_step(count: int, state: tuple) -> tuple:
        kernels, earlier = state
        ahead = kernels + count / (count + 3) * (kernels - earlier)
        gradient = curvature(ahead) + pull * radii
        return jax.vmap(_on_simplex)(ahead - rate * gradient), kernels

    return jax.lax.fori_loop(0, iterations, accelerated_step, (start, start))[0]


def _on_simplex(values: jax.Array) -> jax.Array:
    """The nearest non-negative array that sums to one. Michelot's way needs no slow sort."""

    def raise_cut(_: int, cut: jax.Array) -> jax.Array:
        return (jnp.sum(values, where=values > cut) - 1) / jnp.sum(values > cut)

    return jnp.maximum(values - jax.lax.fori_loop(0, 10, raise_cut, values.min() - 1), 0)
