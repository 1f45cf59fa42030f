"""An interval for ⟨w, x⟩ that holds whatever the reconstruction did to that region.

The estimate is ⟨w, x̂⟩ + g⟨w, B(y − Ax̂)⟩, with the correction B of `uq.debiased`. The gain g
restores in full an error that is shaped like w, if the data see it at all. Where each pixel is
measured, this is ⟨w, y⟩.
"""

import functools
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ssluq import require
from ssluq.compiling import quick_jit
from ssluq.errors import InputError
from ssluq.noise import Noise, Striped
from ssluq.noise.models import layer
from ssluq.observation import Observation
from ssluq.uq.calibration.draws import ErrorField
from ssluq.uq.debiased import Correction
from ssluq.uq.regions.functionals import Functionals
from ssluq.uq.regions.probing import quadratic_forms

_DRAWS = 40
# People measure what stands out, where the error is larger than the image's mean and coherent.
_BOLDNESS = 100.0
_REACH, _SOLVES, _COVARIANCE_PRODUCTS = 4, 12, 256


class Measurements(NamedTuple):
    """The value of each functional, corrected from the data.

    Attributes:
      stderr: Its standard error.
      freedom: The degrees of freedom of that error.
      seen: The share of a structure of that shape that the data show, ⟨w, BAw⟩ / ⟨w, w⟩.
    """

    value: np.ndarray
    stderr: np.ndarray
    freedom: np.ndarray
    seen: np.ndarray

    def interval(self, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        require.level(level)
        margin = special.stdtrit(self.freedom, (1 + level) / 2) * self.stderr
        return self.value - margin, self.value + margin


def measure(
    key: jax.Array,
    observation: Observation,
    estimate: ArrayLike,
    functionals: Functionals,
    errors: ErrorField | None = None,
) -> Measurements:
    """Estimates of the `functionals` of x, with their errors. It runs no network, and not in `jit`.

    Args:
      estimate: x̂, from any reconstructor.
      errors: The model of x̂'s error, from `ErrorBars.field`. Denoising needs none.
    """
    observation = observation.checked()
    A, estimate = observation.operator, np.asarray(require.real("the estimate", estimate))
    require.shape("the estimate", estimate, A.shape)
    if functionals.shape != A.shape:
        raise InputError(f"the functionals are for a shape of {functionals.shape}, not {A.shape}")
    if errors is None and not A.complete:
        raise InputError("what is not measured directly needs `errors`, from ErrorBars.field")
    errors = errors or ErrorField(np.zeros_like(estimate), np.zeros(0, np.float32))
    correction, norms = Correction(observation, errors, _BOLDNESS), functionals.squared_norms
    count = 0 if A.complete else _DRAWS
    # A structure that the data cannot see could be as strong as any that they can.
    unknown = np.square(
        np.ptp(estimate) * norms / (abs(functionals.matrix).max(1).toarray() + 1e-300)
    )

    lost, restored = np.zeros((2, count, len(functionals)))
    if A.footprint == "pixel":
        support = np.asarray(A.support)
        own = Functionals(functionals.matrix.multiply(support.ravel()).tocsr(), A.shape)
        shown, noise = own.squared_norms, _noise_variances(observation, estimate, own)
        for index in range(count):
            error = correction.draws(jax.random.fold_in(key, index), estimate)[0]
            lost[index], restored[index] = functionals(error), -own(error)
        change, doubt = own(np.where(support, observation.y - estimate, 0)), 0 * noise
    else:
        shown = quadratic_forms(functionals, correction.seen, _REACH, _SOLVES, along_axes=True)
        for index in range(count):
            draws = correction.draws(jax.random.fold_in(key, index), estimate)
            lost[index], restored[index] = map(functionals, draws)
        change, noise = functionals(correction.of(estimate)), 0 * norms
        doubt = np.mean(restored**2, 0)

    seen = np.clip(shown / (norms + 1e-300), 0, 1)
    gain = seen * unknown / (seen**2 * unknown + doubt + 1e-300)
    drawn = np.sum((lost + gain * restored) ** 2, 0) / max(count, 1)
    variance = gain**2 * noise + drawn + (1 - gain * seen) ** 2 * unknown
    # Satterthwaite's rule, for the draws and for an estimated noise level.
    scatter = (drawn / (variance + 1e-300)) ** 2 / _DRAWS + observation.noise.uncertainty**2 / 2
    value = functionals(estimate) + gain * change
    return Measurements(value, np.sqrt(variance), 1 / (np.asarray(scatter) + 1e-6), seen)


def _noise_variances(
    observation: Observation, estimate: np.ndarray, functionals: Functionals
) -> np.ndarray:
    """⟨w, Σw⟩ of each."""
    noise, squares = observation.noise, functionals.matrix.power(2)
    smooth, raw = (squares @ np.ravel(_variance(noise, at)) for at in (estimate, observation.y))
    # The raw level is unbiased at a dimmed spot, but may be zero where photons are few.
    variances = np.maximum(np.maximum(smooth, raw), 0)
    if noise.is_independent:
        return variances
    covariance = functools.partial(_covariance, noise, jax.device_put(estimate))
    is_striped = layer(noise, Striped) is not None
    forms = quadratic_forms(functionals, covariance, noise.radius, _COVARIANCE_PRODUCTS, is_striped)
    return np.maximum(forms, 0) * np.divide(variances, smooth, np.ones_like(raw), where=smooth > 0)


@quick_jit
def _variance(noise: Noise, y: jax.Array) -> jax.Array:
    return noise.variance(y)


@quick_jit
def _covariance(noise: Noise, y: jax.Array, v: jax.Array) -> jax.Array:
    return noise.covariance(y, v)
