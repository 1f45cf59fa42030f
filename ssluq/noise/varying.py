"""Noise whose level changes over the field of view, or from frame to frame."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ssluq.noise.models import Wrapper


class Varying(Wrapper):
    """The variance of `base` times a factor for each place and one for each frame.

    Attributes:
      places: Factors on a grid of any size, (h, w, C), whose corners are those of the image.
        They are interpolated linearly.
      frames: A factor for each frame, (N, C). An image has their mean; see `window`.
    """

    places: jax.Array | np.ndarray
    frames: ArrayLike = dataclasses.field(default_factory=lambda: np.ones((1, 1), np.float32))

    def variance(self, y: jax.Array) -> jax.Array:
        places = self.places
        if places.shape[:2] != y.shape[:2]:
            down, across = map(interpolation, y.shape[:2], places.shape[:2])
            places = jnp.einsum("ia,abc,jb->ijc", down, places, across, precision="highest")
        factor = places * jnp.mean(jnp.asarray(self.frames), 0)
        return self.base.variance(y) * (factor if y.ndim == 3 else factor[..., 0])

    def window(self, frame: int, window: tuple[slice, ...], shape: tuple[int, ...]) -> "Varying":
        """The noise in a `window` of one frame of this `shape`."""
        parts = window or (slice(None),) * 2
        down, across = (
            interpolation(size, knots)[part]
            for size, knots, part in zip(shape, self.places.shape, parts, strict=False)
        )
        places = across @ np.tensordot(down, np.asarray(self.places), 1)
        frames = np.asarray(self.frames)
        return self.replace(places=places, frames=frames[frame % len(frames)][None])


def interpolation(size: int, knots: int) -> np.ndarray:
    """The matrix (size, knots) of linear interpolation, with the ends aligned."""
    distances = np.linspace(0, knots - 1, size, dtype=np.float32)[:, None] - np.arange(knots)
    return np.maximum(1 - np.abs(distances), 0).astype(np.float32)
