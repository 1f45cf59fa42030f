"""Noise whose level changes over the field of view, or from frame to frame."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ssluq.linalg import full_precision
from ssluq.noise.models import Wrapper


class Varying(Wrapper):
    """The variance of `base` times a factor for each place and one for each frame.

    Attributes:
      places: Factors at evenly spaced knots, such as (h, w, C), whose corners are those of the
        signal. They are interpolated linearly.
      frames: A factor for each frame, (N, C). An image has their mean; see `window`.
    """

    places: jax.Array | np.ndarray
    frames: ArrayLike = dataclasses.field(default_factory=lambda: np.ones((1, 1), np.float32))

    @property
    def rank(self) -> int:
        return self.places.ndim - 1

    @full_precision()
    def variance(self, y: jax.Array) -> jax.Array:
        factor = _interpolated(jnp.asarray(self.places), y.shape) * jnp.mean(
            jnp.asarray(self.frames), 0
        )
        return self.base.variance(y) * (factor if y.ndim > self.rank else factor[..., 0])

    def window(self, frame: int, window: tuple[slice, ...], shape: tuple[int, ...]) -> "Varying":
        """The noise in a `window` of one frame of this `shape`."""
        places = _interpolated(np.asarray(self.places), shape, window)
        frames = np.asarray(self.frames)
        return self.replace(places=places, frames=frames[frame % len(frames)][None])


def _interpolated(places: Any, shape: Sequence[int], window: tuple[slice, ...] = ()) -> Any:
    """Linear interpolation of `places` to a `window` of this `shape`, with the ends aligned."""
    for axis, knots in enumerate(places.shape[:-1]):
        if window or knots != shape[axis]:
            positions = np.linspace(0, knots - 1, shape[axis], dtype=np.float32)
            distances = positions[window[axis] if window else ..., None] - np.arange(knots)
            weights = np.maximum(1 - np.abs(distances), 0).astype(np.float32)
            places = (weights @ places.swapaxes(axis, -2)).swapaxes(axis, -2)
    return places
