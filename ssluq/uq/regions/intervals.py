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
from scipy import ndimage, special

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
_BOLDNESS = 30.0
# A structure's contrast is taken against a Gaussian mean of this width, in pixels.
_SURROUNDINGS = 6.0
_REACH, _SOLVES, _COVARIANCE_PRODUCTS = 4, 8, 256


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
    correction = Correction(observation, errors, _BOLDNESS)
    keys = [] if A.complete else list(jax.random.split(key, _DRAWS))
    corrected = _by_pixels if A.footprint == "pixel" else _by_solves
    change, shown, noise, lost, restored = corrected(keys, correction, estimate, functionals)

    norms = functionals.squared_norms + 1e-300
    seen = np.clip(shown / norms, 0, 1)
    # A structure that the data cannot see could be as strong as any that they can.
    unknown = np.square(
        np.ptp(estimate) * norms / (abs(functionals.matrix).max(1).toarray() + 1e-150)
    )
    gain = seen * unknown / (seen**2 * unknown + np.sum(restored**2, 0) / _DRAWS + 1e-300)
    gain = np.where(A.complete, 1, gain)
    drawn = np.sum((lost + gain * restored) ** 2, 0) / _DRAWS
    variance = gain**2 * noise + drawn + (1 - gain * seen) ** 2 * unknown
    if A.footprint == "image":
        # The draws know nothing of a structure's own lost contrast: up to all that is unseen.
        around = ndimage.gaussian_filter(estimate, _SURROUNDINGS, axes=A.grid.extent)
        variance += np.square((1 - seen) * (functionals(estimate - around) + gain * change))
    # Satterthwaite's rule, for the draws and for the levels of the error and of the noise.
    scatter = (drawn / (variance + 1e-300)) ** 2 * (1 / _DRAWS + float(errors.doubt) ** 2 / 2)
    scatter += float(observation.noise.uncertainty) ** 2 / 2 + 1e-6  # type: ignore[arg-type]
    return Measurements(functionals(estimate) + gain * change, np.sqrt(variance), 1 / scatter, seen)


class _Corrected(NamedTuple):
    """For each functional: ⟨w, B(y − Ax̂)⟩ and ⟨w, BAw⟩; then that correction's error.

    Attributes:
      noise: The variance of the part that is known exactly.
      lost, restored: Draws of ⟨w, e⟩, and of the rest of the correction.
    """

    change: np.ndarray
    shown: np.ndarray
    noise: np.ndarray
    lost: np.ndarray
    restored: np.ndarray


def _by_pixels(
    keys: list[jax.Array], correction: Correction, estimate: np.ndarray, functionals: Functionals
) -> _Corrected:
    observation = correction.observation
    support = np.ravel(observation.operator.support)
    own = Functionals(functionals.matrix.multiply(support).tocsr(), functionals.shape)
    errors = (correction.draws(key, estimate)[0] for key in keys)
    draws = np.reshape([(functionals(e), -own(e)) for e in errors], (-1, 2, len(own)))
    noise = _noise_variances(observation, estimate, own)
    return _Corrected(own(correction.of(estimate)), own.squared_norms, noise, *draws.swapaxes(0, 1))


def _by_solves(
    keys: list[jax.Array], correction: Correction, estimate: np.ndarray, functionals: Functionals
) -> _Corrected:
    shown = quadratic_forms(functionals, correction.seen, _REACH, _SOLVES, along_axes=True)
    draws = [[functionals(each) for each in correction.draws(key, estimate)] for key in keys]
    change = functionals(correction.of(estimate))
    return _Corrected(change, shown, 0 * shown, *np.swapaxes(draws, 0, 1))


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
    forms = quadratic_forms(
        functionals, covariance, noise.radius, _COVARIANCE_PRODUCTS, along_axes=is_striped
    )
    return np.maximum(forms, 0) * np.divide(variances, smooth, np.ones_like(raw), where=smooth > 0)


@quick_jit
def _variance(noise: Noise, y: jax.Array) -> jax.Array:
    return noise.variance(y)


@quick_jit
def _covariance(noise: Noise, y: jax.Array, v: jax.Array) -> jax.Array:
    return noise.covariance(y, v)
