"""Scores denoisers by pixels that are hidden from them, which needs no model of the noise's size.

A hidden pixel's squared residual is the prediction's error plus the noise variance. So it ranks
candidates, and bounds that variance from above. Neighbours that share its noise are hidden too.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike

from ssluq import metrics
from ssluq.compiling import quick_jit
from ssluq.linalg import divide, full_precision
from ssluq.methods import AntitheticR2R
from ssluq.noise import Striped
from ssluq.noise.models import layer
from ssluq.observation import Estimator, Observation
from ssluq.problems.scans import Guard

WIDTHS = np.geomspace(0.35, 6, 14, dtype=np.float32)


@full_precision()
def _local_sums(values: jax.Array, width: ArrayLike, reach: ArrayLike) -> jax.Array:
    """Gaussian-weighted sums over the pixels within `reach` down and across."""

    def weights(size: int, reach: jax.Array) -> jax.Array:
        distance = jnp.abs(jnp.subtract(*jnp.indices((size, size))))
        return jnp.exp(-jnp.minimum((distance / width) ** 2 / 2, 25)) * (distance <= reach)

    down, across = map(weights, values.shape[:2], jnp.broadcast_to(reach, 2))
    return jnp.einsum("ia,ab...,jb->ij...", down, values, across)


class GaussianFilter(struct.PyTreeNode):
    """The plain candidate: a Gaussian mean of the measured pixels. It is an `Estimator`."""

    width: ArrayLike

    def __call__(self, key: jax.Array, observation: Observation) -> jax.Array:
        return divide(*self._sums(observation, 5 * jnp.asarray(self.width) + 2))

    def _sums(self, observation: Observation, reach: ArrayLike) -> jax.Array:
        measured = observation.operator.support
        stacked = jnp.stack([observation.y * measured, measured], -1)
        return jnp.moveaxis(_local_sums(stacked, self.width, reach), -1, 0)

    def held_out(self, observation: Observation, guard: Guard) -> jax.Array:
        """Every pixel's residual when it and its guard are left out of its own mean."""
        reach = jnp.asarray(guard)
        # What is left of a narrow filter outside a guard would be lost in rounding.
        wide = GaussianFilter(jnp.maximum(self.width, (reach.min() + 1) / 2.5))
        total, weight = wide._sums(observation, 5 * wide.width + 2) - wide._sums(observation, reach)
        residual = observation.y - total / jnp.maximum(weight, 1e-3)
        return _without_stripes(
            observation, residual, observation.operator.support & (weight > 1e-3)
        )


def _without_stripes(observation: Observation, residual: jax.Array, where: jax.Array) -> jax.Array:
    """The residual `where` it counts. No guard hides a stripe, so lines lose their means."""
    if layer(observation.noise, Striped):
        for axis in (0, 1):
            counts = where.sum(axis, keepdims=True)
            residual -= divide((residual * where).sum(axis, keepdims=True), counts)
    return residual * where


@quick_jit
def tuned_filter(observation: Observation, guard: Guard) -> GaussianFilter:
    """The filter whose width predicts hidden pixels best."""
    errors = jax.lax.map(
        lambda width: jnp.sum(GaussianFilter(width).held_out(observation, guard) ** 2), WIDTHS
    )
    return GaussianFilter(jnp.asarray(WIDTHS)[jnp.argmin(errors)])


@quick_jit
def least_error_filter(observation: Observation) -> tuple[GaussianFilter, jax.Array]:
    """The filter of least estimated error, and that error. It is the narrower of the two."""
    errors = jax.lax.map(
        lambda width: _error(GaussianFilter(width), jax.random.key(0), observation), WIDTHS
    )
    return GaussianFilter(jnp.asarray(WIDTHS)[jnp.argmin(errors)]), errors.min()


def _error(estimator: Estimator, key: jax.Array, observation: Observation) -> jax.Array:
    return AntitheticR2R(share=0.0).loss(functools.partial(estimator, key), key, observation)  # type: ignore[arg-type]


def score(
    estimator: Estimator, key: jax.Array, observation: Observation, guard: Guard
) -> jax.Array:
    """The mean squared residual at a lattice of hidden pixels, which `key` places.

    Any denoiser can be scored, whether or not it follows a mask: the holes are filled from their
    neighbours, and then by its own output, so that it sees an image like any other.
    """
    y, measured = observation.y, observation.operator.support
    periods = np.array([4 + 3 * reach for reach in guard])[:, None, None]
    phases = (
        jnp.indices(y.shape[:2]) + jax.random.randint(key, (2, 1, 1), 0, math.prod(periods.flat))
    ) % periods
    reach = np.array(guard)[:, None, None]
    hidden, scored = (
        (test.all(0)[..., None] & measured) for test in (phases <= 2 * reach, phases == reach)
    )

    def refill(_: int, guess: jax.Array) -> jax.Array:
        return estimator(key, observation.with_y(jnp.where(hidden, guess, y)))

    start = GaussianFilter(0.7 + 0.3 * min(guard))(key, observation.without(hidden))
    predicted = jax.lax.fori_loop(0, 3, refill, start)
    blind = metrics.mse(_without_stripes(observation, y - predicted, scored), 0.0, scored)
    # Seeing a pixel cannot make an honest denoiser predict it worse.
    return jnp.maximum(blind, metrics.mse(predicted, y, measured & ~hidden))


def rank(estimator: Estimator, key: jax.Array, observation: Observation, guard: Guard) -> jax.Array:
    """What checkpoints are compared by: `score`, plus the error under the noise model.

    Hidden pixels cannot say how far a pixel should keep its own value: to them, the identity is as
    good as a filter. That takes the noise's size. But no error is negative, so a flaw in the model
    can earn a network no more than an honest one's error, and `score` charges it for the rest.
    """
    return jnp.add(*parts(estimator, key, observation, guard))


def parts(
    estimator: Estimator, key: jax.Array, observation: Observation, guard: Guard
) -> tuple[jax.Array, jax.Array]:
    """The two terms of `rank`."""
    error = jnp.maximum(_error(estimator, key, observation), 0)
    return score(estimator, key, observation, guard), error
