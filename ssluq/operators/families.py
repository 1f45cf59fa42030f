"""Families of operators, from which a training loss can draw fresh ones."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.scipy.special import rel_entr

from ssluq import settings
from ssluq.operators.base import Operator
from ssluq.operators.convolution import reflected_blur

_PATH_POINTS, _HARMONICS = 96, 6


@dataclasses.dataclass(frozen=True)
class Family(settings.Static):
    """A distribution over operators, each given by an array of parameters θ."""

    def draw(self, key: jax.Array) -> jax.Array:
        raise NotImplementedError

    def operator(self, theta: jax.Array, shape: Sequence[int]) -> Operator:
        raise NotImplementedError

    def distance(self, guess: jax.Array, theta: jax.Array) -> jax.Array:
        """The loss by which a network learns to estimate θ."""
        return jnp.mean((guess - theta) ** 2)


@dataclasses.dataclass(frozen=True)
class CameraShake(Family):
    """Blur by a hand's smooth random path, with mirrored borders. θ is the kernel.

    Attributes:
      size: The kernel's side. A path reaches from a quarter of the way to its edge to all of it.
    """

    size: int = 27

    def draw(self, key: jax.Array) -> jax.Array:
        path_key, reach_key = jax.random.split(key)
        harmonics, time = jnp.arange(1, _HARMONICS + 1), jnp.linspace(0, jnp.pi, _PATH_POINTS)
        amplitudes = jax.random.normal(path_key, (2, _HARMONICS)) / harmonics**1.5
        path = amplitudes @ jnp.cos(jnp.outer(harmonics, time))
        # A kernel off its centre of mass would shift the image, which no method could tell.
        path -= path.mean(1, keepdims=True)
        reach = (self.size // 2 - 1) * jax.random.uniform(reach_key, minval=0.25)
        offsets = path[..., None] * reach / jnp.abs(path).max() + self.size // 2
        down, across = jnp.maximum(1 - jnp.abs(offsets - jnp.arange(self.size)), 0)
        return down.T @ across / _PATH_POINTS

    def operator(self, theta: jax.Array, shape: Sequence[int]) -> Operator:
        return reflected_blur(theta, shape)

    def distance(self, guess: jax.Array, theta: jax.Array) -> jax.Array:
        # The Kullback-Leibler divergence is least at the mean of the kernels that y allows.
        return jnp.sum(rel_entr(theta + 1e-12, guess + 1e-12))
