"""Step 5: the quantiles of an entry's standardised error, and of a whole image's MSE."""

import math

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logit
from jax.typing import ArrayLike
from scipy import special

from ssluq import require
from ssluq.linalg import divide
from ssluq.metrics import masked_mean
from ssluq.uq.calibration.inflation import Test
from ssluq.uq.calibration.replicates import Evidence

# Quantiles are tabled at these levels, evenly spaced in log odds from 0.0001 to 0.9999.
_LOG_ODDS = np.linspace(-9.25, 9.25, 149)
LEVELS = special.expit(_LOG_ODDS)
NORMAL = special.ndtri((1 + LEVELS) / 2)
_LOG_EDGES = np.linspace(-10, 7, 1025)


def tabulate(scores: jax.Array, weights: ArrayLike) -> jax.Array:
    """Weighted quantiles at `LEVELS` of positive scores near one, without `jnp.quantile`'s sort."""
    position = (jnp.log(scores) - _LOG_EDGES[0]) / (_LOG_EDGES[1] - _LOG_EDGES[0])
    bins = jnp.clip(jnp.nan_to_num(position), 0, len(_LOG_EDGES) - 2).astype(int)
    weights = jnp.broadcast_to(weights, scores.shape).astype(float)
    counts = jnp.bincount(bins.ravel() + 1, weights.ravel(), length=len(_LOG_EDGES))
    table = jnp.exp(jnp.interp(LEVELS, divide(jnp.cumsum(counts), counts.sum()), _LOG_EDGES))
    return jnp.where(counts.sum() > 0, table, NORMAL)


def look_up(table: jax.Array, level: ArrayLike) -> jax.Array:
    require.level(level)
    return jnp.interp(logit(level), _LOG_ODDS, table, right=jnp.inf)


def standardised(scores: jax.Array, gains: jax.Array, share: jax.Array) -> jax.Array:
    """Quantiles of |e| / √(gain · s²) from `scores` e / s, with a gain for each replicate."""
    chex.assert_equal_shape_prefix([scores, gains, share], 1)
    return tabulate(jax.vmap(divide)(jnp.abs(scores), jnp.sqrt(gains)), share)


def tail_correction(key: jax.Array, evidence: Evidence, test: Test, factor: jax.Array) -> jax.Array:
    """At each level, the quantile of the real held-out residuals over that which the model expects.

    Noise is in both, so where it drowns the error the ratio stays near one.
    """
    gain = divide(*(masked_mean(each[1], test.mask) for each in (test.squares, test.predicted)))
    noise = jnp.maximum(evidence.noise, 0)
    simulated = jnp.sqrt(factor) * evidence.replicates.residuals
    simulated += jnp.sqrt(noise) * jax.random.normal(key, simulated.shape)
    residuals = jnp.abs(jnp.stack([evidence.real.residuals, simulated]))
    chex.assert_equal_shape([residuals, test.predicted])
    scores = divide(residuals, jnp.sqrt(factor * gain * test.predicted + noise))
    real, expected = jax.vmap(tabulate, (0, None))(scores, test.mask)
    # The far tails of a few thousand residuals are too noisy to compare.
    return jnp.interp(np.clip(LEVELS, 0.2, 0.99), LEVELS, real / expected)


def whole_image(key: jax.Array, ratios: jax.Array, variance: jax.Array) -> jax.Array:
    """Quantiles of the replicates' true over predicted MSE, times a log-normal of this variance."""
    chex.assert_rank([ratios, variance], [1, 0])
    normal = jax.random.normal(key, (math.ceil(4096 / len(ratios)), len(ratios)))
    log_variance = jnp.log1p(variance)
    return tabulate(ratios * jnp.exp(jnp.sqrt(log_variance) * normal - log_variance / 2), 1.0)
