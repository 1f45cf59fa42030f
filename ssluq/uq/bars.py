"""A fitted calibration, and the error bars that it puts on a reconstruction."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.scipy.special import logit, ndtri
from jax.typing import ArrayLike

from ssluq import metrics, require
from ssluq.linalg import divide, full_precision
from ssluq.observation import Observation
from ssluq.uq import spread

# Quantiles are tabled at these levels, evenly spaced in log odds from 0.0001 to 0.9999.
_LOG_ODDS = np.linspace(-9.25, 9.25, 149)
LEVELS = 1 / (1 + np.exp(-_LOG_ODDS))
_LOG_EDGES = np.linspace(-10, 7, 1025)


def tabulate(scores: jax.Array, weights: ArrayLike) -> jax.Array:
    """Weighted quantiles at `LEVELS` of positive scores near one, from a fine histogram."""
    position = (jnp.log(scores) - _LOG_EDGES[0]) / (_LOG_EDGES[1] - _LOG_EDGES[0])
    bins = jnp.clip(jnp.nan_to_num(position), 0, len(_LOG_EDGES) - 2).astype(int)
    weights = jnp.broadcast_to(weights, scores.shape).astype(float)
    counts = jnp.bincount(bins.ravel() + 1, weights.ravel(), length=len(_LOG_EDGES))
    table = jnp.exp(jnp.interp(LEVELS, divide(jnp.cumsum(counts), counts.sum()), _LOG_EDGES))
    return jnp.where(counts.sum() > 0, table, ndtri((1 + LEVELS) / 2))


def _look_up(table: jax.Array, level: ArrayLike) -> jax.Array:
    require.level(level)
    return jnp.interp(logit(level), _LOG_ODDS, table, right=jnp.inf)


def measured_share(leverage: jax.Array, odds: jax.Array) -> jax.Array:
    """The share of each entry's error variance that lies in measured directions."""
    return divide(leverage * odds, leverage * odds + (1 - leverage) * (1 - odds))


class Calibration(struct.PyTreeNode):
    """The error model of one estimator. It applies to new observations of the same kind.

    With s the spread, the error variance in each kind of direction is gain·s² + floor. The
    kinds, in order, are measured, unmeasured and unvouched.

    Attributes:
      weights: The regression from `spread.features` to s.
      odds: The error in a measured direction, as a share of that plus one in an unmeasured.
      quantiles: For each kind, |error| / √variance at `LEVELS`.
      ball: A whole image's MSE over its estimate, at `LEVELS`.
      doubt: The relative standard error of that estimate.
      vouched: The share of the signal space in which the measurements can test the error.
      sharpening: How much the bootstrap copies were sharpened.
      extent: The share of the group's range that the data chose.
    """

    weights: jax.Array
    odds: jax.Array
    gains: jax.Array
    floors: jax.Array
    quantiles: jax.Array
    ball: jax.Array
    doubt: jax.Array
    vouched: jax.Array
    sharpening: jax.Array
    extent: jax.Array

    @full_precision()
    def variances(self, observation: Observation, estimate: jax.Array) -> jax.Array:
        """Each entry's error variance in the three kinds of direction, on a new last axis."""
        s = spread.features(observation, estimate) @ self.weights
        measured = measured_share(observation.operator.leverage, self.odds)
        shares = jnp.stack([measured, 1 - measured, jnp.ones_like(measured)], -1)
        inside = jnp.asarray(observation.operator.field_of_view)[..., None]
        return inside * shares * (self.gains * jnp.square(s[..., None]) + self.floors)

    def margin(self, variances: jax.Array, level: ArrayLike) -> jax.Array:
        """Half the width of the interval at `level`."""
        quantiles = jax.vmap(_look_up, (0, None))(self.quantiles, level)
        return jnp.sqrt(jnp.sum(jnp.where(variances > 0, variances * quantiles**2, 0), -1))

    def mse_bound(self, mse: ArrayLike, level: ArrayLike) -> jax.Array:
        """The bound at `level` on an image's MSE, from its estimate."""
        return _look_up(self.ball, level) * mse

    def error_bars(self, observation: Observation, estimate: jax.Array) -> "ErrorBars":
        """The error bars on the estimator's `estimate` for `observation`. It needs no network."""
        variances = self.variances(observation, estimate)
        return ErrorBars(estimate, variances, variances.sum(-1).mean(), self)


class ErrorBars(struct.PyTreeNode):
    """Calibrated errors of one reconstruction, or of a stack of them.

    Attributes:
      estimate: x̂.
      variances: Each entry's error variance, by kind of direction on the last axis.
      mse: The estimate of ‖x̂ − x‖²/n. In unvouched directions it counts a safe bound, or for a
        blurred image an extrapolation.
    """

    estimate: jax.Array
    variances: jax.Array
    mse: jax.Array
    calibration: Calibration

    @property
    def spread(self) -> jax.Array:
        """Each entry's root-mean-square error."""
        return jnp.sqrt(self.variances.sum(-1))

    @property
    def mse_stderr(self) -> jax.Array:
        return self.mse * self.calibration.doubt

    def interval(self, level: ArrayLike = 0.9) -> tuple[jax.Array, jax.Array]:
        """An interval for each entry of x. Above a level of 0.9999 it is infinite."""
        margin = self.calibration.margin(self.variances, level)
        return self.estimate - margin, self.estimate + margin

    def mse_bound(self, level: ArrayLike = 0.9) -> jax.Array:
        """A bound on the whole image's MSE."""
        return self.calibration.mse_bound(self.mse, level)

    def psnr_bound(self, level: ArrayLike = 0.9, peak: ArrayLike = 1.0) -> jax.Array:
        """A lower bound on the PSNR."""
        return metrics.psnr(self.mse_bound(level), peak)
