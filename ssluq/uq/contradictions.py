"""Where, and at what scale, an estimate disagrees with its own measurements.

The residual is brought back to the image and summed in Gaussian windows of several widths. Each
sum is scored against simulated noise, with a threshold for the whole image from the expected Euler
characteristic of a Gaussian field (Adler, The Geometry of Random Fields, 1981).
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from jax.typing import ArrayLike
from scipy import ndimage

from ssluq import fft, require
from ssluq.grid import Grid
from ssluq.linalg import divide, full_precision
from ssluq.observation import Observation
from ssluq.uq.calibration.fourier import power, smooth

WIDTHS = 1.0, 1.6, 2.6, 4.2, 7.0, 12.0
_DRAWS, _LEAST_WINDOWS = 4, 12
_SCORES = np.linspace(1.5, 9, 76, dtype=np.float32)
# The share of the sums that measures their scatter, and how far under the noise's that may be.
_TAIL, _LEAST_SCATTER = 0.01, 0.75
# That scatter is uneven over an image, and the largest sum lies where it is high.
_UNEVENNESS = 1.08


class Contradictions(NamedTuple):
    """Both are shaped like the signal.

    Attributes:
      score: The strongest disagreement around each entry, over its threshold. Above 1 the data
        show more than the estimate does, and below −1 less.
      width: The standard deviation of the window that gave it, in pixels.
    """

    score: jax.Array
    width: jax.Array

    @property
    def count(self) -> int:  # type: ignore[override]
        """How many separate places are over the threshold."""
        return ndimage.label(np.abs(self.score) > 1)[1]


@full_precision()
def contradictions(
    key: jax.Array, observation: Observation, estimate: jax.Array, false_alarm: ArrayLike = 0.1
) -> Contradictions:
    """Tests an estimate. An honest one has any |score| over 1 with a chance of `false_alarm`."""
    require.level(false_alarm)
    observation = observation.checked()
    A, noise, grid = observation.operator, observation.noise, observation.operator.grid
    predicted = A(require.real("the estimate", estimate, A.shape))
    residual = observation.y - predicted
    floor = 0.01 * observation.noise_variance
    variance = jnp.maximum(noise.variance(predicted), floor)
    weights = A.support * divide(1.0, jnp.sqrt(variance))

    def simulated(key: jax.Array) -> jax.Array:
        signs = jax.random.rademacher(key, residual.shape, residual.dtype)
        return A.adjoint(A.support * noise.colour(signs))

    draws = jax.lax.map(simulated, jax.random.split(key, _DRAWS))
    energy = jnp.mean(draws**2, 0)
    is_seen = energy > 1e-4 * energy.mean()
    gain = is_seen * jnp.sqrt(divide(*(smooth(x, grid, 6.0)[0] for x in (1.0 * is_seen, energy))))
    spectrum = jax.lax.map(lambda draw: power(gain * draw, grid), draws).mean(0) / is_seen.mean()
    density = 1.0 * is_seen
    if A.footprint == "pixel":
        # With the variance a third of the way to y, photon counts are as near normal as can be.
        density *= jnp.maximum(divide(noise.variance(predicted + residual / 3), variance), 0.5)

    sizes = grid.sizes(A.shape)
    widths = [w for w in WIDTHS if w == WIDTHS[0] or _LEAST_WINDOWS * w <= min(sizes)]
    field = fft.fftn(gain * A.adjoint(weights * residual), grid.extent)
    frequencies = np.meshgrid(*(np.fft.fftfreq(n).astype("f") for n in sizes), indexing="ij")
    radii = sum(np.square(2 * np.pi * each) for each in frequencies)

    def tested(width: jax.Array, density: jax.Array) -> jax.Array:
        transfer = jnp.exp(-radii * width**2 / 2)
        sums = fft.ifftn(jnp.expand_dims(transfer, grid.channels) * field, grid.extent).real
        passed = spectrum * transfer**2
        scores = divide(sums, jnp.sqrt(passed.mean() * jnp.maximum(density, 0.5)))
        roughness = divide(jnp.sum(passed * radii), passed.sum()) / grid.rank
        threshold = _threshold(is_seen.sum(), roughness, grid, false_alarm / len(widths))
        return scores / (threshold * _scatter(scores, is_seen))

    densities = smooth(density, grid, *(np.array(widths) / math.sqrt(2)))
    scores = jax.lax.map(lambda pair: tested(*pair), (jnp.array(widths), densities))
    strongest = jnp.abs(scores).argmax(0)
    score = jnp.take_along_axis(scores, strongest[None], 0)[0]
    return Contradictions(score, jnp.array(widths)[strongest])


def _threshold(count: jax.Array, roughness: jax.Array, grid: Grid, chance: ArrayLike) -> jax.Array:
    """What the largest |value| of a smooth unit Gaussian field exceeds with this `chance`."""
    peaks = (roughness / (2 * np.pi)) ** (grid.rank / 2) * _SCORES ** (grid.rank - 1)
    by_entry = jnp.minimum(peaks * norm.pdf(_SCORES), norm.sf(_SCORES))
    chances = 2 * (count * by_entry + norm.sf(_SCORES))
    return jnp.interp(-jnp.log(chance), -jnp.log(chances), _SCORES)


def _scatter(scores: jax.Array, is_seen: jax.Array) -> jax.Array:
    """An estimate follows some of the noise, so its residual scatters less than noise would."""
    step = max(scores.size // 2**13, 1) | 1
    sample = jnp.where(is_seen, jnp.abs(scores), jnp.nan).ravel()[::step]
    scatter = jnp.nanquantile(sample, 1 - _TAIL) / norm.isf(_TAIL / 2)
    return jnp.clip(jnp.nan_to_num(_UNEVENNESS * scatter, nan=1), _LEAST_SCATTER, 1)
