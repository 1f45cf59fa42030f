"""Step 7: draws of the whole error, from a copula with the replicates' correlation."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ssluq import fft
from ssluq.linalg import divide
from ssluq.uq.calibration.quantiles import LEVELS, tabulate


class ErrorField(NamedTuple):
    """A model of e: each entry's root-mean-square `spread`, and the `spectrum` of e / spread.

    `doubt` is the relative standard error of its overall variance.
    """

    spread: Any
    spectrum: Any
    doubt: Any = 0.0

    def draw(self, key: jax.Array) -> jax.Array:
        shape = self.spread.shape
        white = jax.random.normal(key, shape)
        if not self.spectrum.size:
            return self.spread * white
        spectrum, axes = resized(self.spectrum, shape), range(len(shape))
        gains = jnp.sqrt(divide(spectrum, spectrum.mean()))
        return self.spread * fft.ifftn(gains * fft.fftn(white, axes), axes).real


def spectrum(scores: jax.Array) -> jax.Array:
    """The mean periodogram of a stack of standardised errors. Channels correlate too."""
    return jnp.mean(jnp.abs(fft.fftn(scores, range(1, scores.ndim))) ** 2, 0) / scores[0].size


def resized(spectrum: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """The spectrum for a signal of another size than the calibration's."""
    nearest = [
        np.rint(np.fft.fftfreq(size) * known).astype(int) % known
        for size, known in zip(shape, spectrum.shape, strict=True)
    ]
    return spectrum[np.ix_(*nearest)]


def copula(
    key: jax.Array, spectrum: jax.Array, ball: jax.Array, shape: tuple[int, ...]
) -> tuple[jax.Array, jax.Array]:
    """The sign of each entry of each draw, and the level of its size, uniform from 0 to 1.

    They are those of Gaussian fields with this `spectrum`, whose mean squares scatter as `ball`.
    """
    field_key, size_key = jax.random.split(key)
    axes = tuple(range(1, len(shape)))
    white = fft.fftn(jax.random.normal(field_key, shape), axes)
    fields = fft.ifftn(jnp.sqrt(resized(spectrum, shape[1:])) * white, axes).real
    squares = jnp.interp(
        jax.random.uniform(size_key, shape[:1]), LEVELS, ball / ball[len(ball) // 2]
    )
    fields = jax.vmap(lambda z, square: z * jnp.sqrt(divide(square, jnp.mean(z**2))))(
        fields, squares
    )
    levels = jnp.interp(jnp.abs(fields), tabulate(jnp.abs(fields), 1.0), LEVELS)
    return jnp.sign(fields), jnp.minimum(levels, 0.9999)
