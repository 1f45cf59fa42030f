"""Spectra and filters along the time and space of a grid."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from ssluq import fft
from ssluq.grid import Grid


def power(x: jax.Array, grid: Grid) -> jax.Array:
    """The periodogram, averaged over channels. White noise has its variance at each frequency."""
    spectrum = fft.fftn(x, grid.extent)
    return jnp.mean(jnp.abs(spectrum) ** 2, grid.channels) / math.prod(grid.sizes(x.shape))


def filtered(stack: jax.Array, transfer: jax.Array, grid: Grid) -> jax.Array:
    """Each signal of a `stack`, with each frequency multiplied by `transfer`."""
    axes = [axis + 1 for axis in grid.extent]
    return fft.ifftn(jnp.expand_dims(transfer, grid.channels) * fft.fftn(stack, axes), axes).real


def smooth(x: jax.Array, grid: Grid, *widths: float) -> jax.Array:
    """Circular Gaussian means of non-negative values, one for each width on a new first axis."""
    sizes = grid.sizes(x.shape)
    frequencies = [*map(np.fft.fftfreq, sizes[:-1]), np.fft.rfftfreq(sizes[-1])]
    radius = sum(f**2 for f in np.meshgrid(*frequencies, indexing="ij"))
    transfers = np.exp(-2 * np.pi**2 * np.multiply.outer(np.square(widths), radius))
    filtered = jnp.expand_dims(transfers, range(grid.rank + 1, x.ndim + 1))
    filtered *= fft.rfftn(x, grid.extent)
    return jnp.maximum(fft.irfftn(filtered, sizes, range(1, grid.rank + 1)), 0)
