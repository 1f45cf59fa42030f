"""A fitted calibration, and the error bars that it puts on a reconstruction."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike

from ssluq import metrics
from ssluq.linalg import full_precision
from ssluq.observation import Observation
from ssluq.uq.calibration import draws, inflation, quantiles, spread
from ssluq.uq.samples import ErrorSamples


class Diagnostics(NamedTuple):
    """What a calibration found on its way. No error bar depends on it.

    Attributes:
      vouched: The share of the signal space in which the measurements can test the error.
      inflation: The real error variance over the bootstrap's: measured, then unmeasured directions.
      sharpening: How much of the pilot bootstrap's error was taken out of the replicates' signals.
      extent: The share of the group's range that moved them.
    """

    vouched: jax.Array
    inflation: jax.Array
    sharpening: jax.Array
    extent: jax.Array


class Calibration(struct.PyTreeNode):
    """The error model of one estimator. It applies to new observations of the same kind.

    With s the spread, the error variance in each kind of direction is gain·s² + floor. The
    kinds, in order, are measured, unmeasured and unidentified.

    Attributes:
      weights: The regression from `spread.features` to s.
      odds: The error in a measured direction, as a share of that plus one in an unmeasured.
      quantiles: For each kind, |error| / √variance at `quantiles.LEVELS`.
      ball: A whole image's MSE over its estimate, at those levels.
      doubt: The relative standard error of that estimate.
      spectrum: The power spectrum of error / √variance, which holds its correlation.
    """

    weights: jax.Array
    odds: jax.Array
    gains: jax.Array
    floors: jax.Array
    quantiles: jax.Array
    ball: jax.Array
    doubt: jax.Array
    spectrum: jax.Array
    diagnostics: Diagnostics

    @property
    def vouched(self) -> jax.Array:
        """The share of the signal space in which the measurements can test the error."""
        return self.diagnostics.vouched

    @full_precision()
    def scale(self, observation: Observation, estimate: jax.Array) -> jax.Array:
        """s."""
        return spread.predict(observation, estimate, self.weights)

    def variances(self, observation: Observation, estimate: jax.Array) -> jax.Array:
        """Each entry's error variance in the three kinds of direction, on a new last axis."""
        return self.variances_at(observation, self.scale(observation, estimate))

    def variances_at(self, observation: Observation, s: jax.Array) -> jax.Array:
        """The same, for a scale that is already known."""
        measured = inflation.measured_share(observation.operator.leverage, self.odds)
        shares = jnp.stack([measured, 1 - measured, jnp.ones_like(measured)], -1)
        inside = jnp.asarray(observation.operator.field_of_view)[..., None]
        return inside * shares * (self.gains * jnp.square(s[..., None]) + self.floors)

    def margin(self, variances: jax.Array, level: ArrayLike) -> jax.Array:
        """Half the width of the interval at `level`."""
        q = jax.vmap(quantiles.look_up, (0, None), -1)(self.quantiles, level)
        return jnp.sqrt(jnp.sum(jnp.where(variances > 0, variances * q**2, 0), -1))

    def mse_bound(self, mse: ArrayLike, level: ArrayLike) -> jax.Array:
        """The bound at `level` on an image's MSE, from its estimate."""
        return quantiles.look_up(self.ball, level) * mse

    def error_bars(self, observation: Observation, estimate: jax.Array) -> "ErrorBars":
        """The error bars on the estimator's `estimate` for `observation`. It needs no network."""
        variances = self.variances(observation, estimate)
        return ErrorBars(estimate, variances, variances.sum(-1).mean(), self)

    def error_samples(
        self, key: jax.Array, observation: Observation, estimate: jax.Array, samples: int = 99
    ) -> ErrorSamples:
        """Draws of the whole error of `estimate`, with the marginals of `error_bars`."""
        spectrum = self._spectrum(key, observation, estimate)
        signs, levels = draws.copula(key, spectrum, self.ball, (samples, *estimate.shape))
        variances = self.variances(observation, estimate)
        return ErrorSamples(estimate, signs * self.margin(variances, levels))

    def _spectrum(self, key: jax.Array, observation: Observation, estimate: jax.Array) -> jax.Array:
        return self.spectrum


class ErrorBars(struct.PyTreeNode):
    """Calibrated errors of one reconstruction, or of a stack of them.

    Attributes:
      estimate: x̂.
      variances: Each entry's error variance, by kind of direction on the last axis.
      mse: The estimate of ‖x̂ − x‖²/n. In unidentified directions it counts a safe bound, or for a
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
    def field(self) -> draws.ErrorField:
        """The error's size and correlation, for `uq.measure`."""
        return draws.ErrorField(self.spread, self.calibration.spectrum, self.calibration.doubt)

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
