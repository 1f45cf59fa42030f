"""A prior as its score at every noise level. Tweedie's formula turns that into a denoiser."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ssluq import linalg, require
from ssluq.grid import Grid
from ssluq.noise import Gaussian
from ssluq.observation import Estimator, Observation
from ssluq.operators import identity

Score = Callable[[jax.Array, ArrayLike], jax.Array]
"""s(x; σ): the gradient of the log density of signals with Gaussian noise of level σ added."""

Levels = tuple[float, float]
"""The lowest and the highest noise level at which a score is known."""


def noisy(x: jax.Array, sigma: ArrayLike, grid: Grid | None = None) -> Observation:
    """`x`, seen as a signal with noise of level `sigma`."""
    return Observation(x, identity(x.shape, grid), Gaussian(sigma))


def learned(net: Callable[[Observation], jax.Array], grid: Grid | None = None) -> Score:
    """The score (D(x; σ) − x) / σ² of a denoiser D that follows the noise level."""

    def score(x: jax.Array, sigma: ArrayLike) -> jax.Array:
        denoised = require.real("the denoiser's result", net(noisy(x, sigma, grid)), x.shape)
        return (denoised - x) / jnp.square(sigma)

    return score


def widened(score: Score, variance: ArrayLike) -> Score:
    """The score of the same signals, each with white noise of this variance added."""
    return lambda x, sigma: score(x, jnp.sqrt(jnp.square(sigma) + variance))


def denoiser(score: Score) -> Estimator:
    """Tweedie's y + σ² s(y; σ), for the identity operator. `uq.tweedie` gives its variance."""

    def estimate(_: jax.Array, observation: Observation) -> jax.Array:
        variance = observation.noise_variance
        y = require.real("y", observation.y)
        return y + variance * require.real("the score", score(y, jnp.sqrt(variance)), y.shape)

    return estimate


def levels(signals: ArrayLike) -> Levels:
    """The levels that a prior of these signals needs. Noisy signals serve as well as clean ones.

    The highest drowns their strongest direction, so that chains forget where they started (Song
    and Ermon, arXiv 2006.09011). The lowest is about 50 dB under their power. Both are powers
    of two, so that like data share compiled programs.
    """
    rows = jnp.asarray(require.real("signals", signals, (None, None, ...)))
    rows = rows.reshape(len(rows), -1)
    (strongest,), _ = linalg.top_eigenpairs(
        jax.random.key(0), lambda v: rows @ v @ rows / len(rows), rows[0], 1, iterations=8
    )
    low, high = (math.log2(power) / 2 for power in (1e-5 * jnp.mean(rows**2), strongest))
    return 2.0 ** round(low), 2.0 ** math.ceil(high)
