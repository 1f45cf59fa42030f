"""The correction B(y − Ax̂), which puts back what an estimate lost and the data still show.

B is a damped inverse of A. With e = x̂ − x and noise ε, the corrected image errs by

    (I − BA)e + Bε,

so only the part of e that A barely sees is left, and the rest is known noise.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ssluq.compiling import quick_jit
from ssluq.linalg import divide, full_precision
from ssluq.observation import Observation
from ssluq.operators import Operator
from ssluq.uq.calibration.draws import ErrorField


class Correction:
    """B for one observation, as maps between arrays on the host.

    Args:
      boldness: The damping is Wiener's for this many times the variance of the `errors`.
    """

    def __init__(self, observation: Observation, errors: ErrorField, boldness: float = 1.0) -> None:
        self.observation, self.errors = jax.device_put((observation, errors))
        self._inverse = _inverse(self.observation, self.errors.spread, boldness)

    def __call__(self, residual: Any) -> np.ndarray:
        """B applied to measurements."""
        return np.asarray(_applied(self._inverse, self.observation.operator, residual))

    def of(self, estimate: Any) -> np.ndarray:
        """B(y − Ax̂)."""
        return self(self.observation.y - measured(self.observation.operator, estimate))

    def seen(self, x: Any) -> np.ndarray:
        """BAx: the part of a signal that the data show."""
        return self(measured(self.observation.operator, x))

    def draws(self, key: jax.Array, estimate: Any) -> tuple[np.ndarray, np.ndarray]:
        """A draw of e, and of the correction B(ε − Ae) that goes with it."""
        error, residual = _drawn(key, self.observation, self.errors, estimate)
        return np.asarray(error), self(residual)


@quick_jit
@full_precision()
def measured(operator: Operator, x: jax.Array) -> jax.Array:
    return operator(x)


@quick_jit
@full_precision()
def _inverse(observation: Observation, spread: jax.Array, boldness: float) -> Any:
    A = observation.operator
    squares = divide(jnp.sum(spread**2), jnp.sum(spread > 0))
    damping = divide(observation.noise_variance, boldness * squares)
    return A.inverse(jnp.clip(damping, 1e-5 * jnp.square(A.norm), 0.1 * jnp.square(A.norm)))


@quick_jit
@full_precision()
def _applied(inverse: Any, operator: Operator, residual: jax.Array) -> jax.Array:
    return inverse(operator, residual)


@quick_jit
@full_precision()
def _drawn(
    key: jax.Array, observation: Observation, errors: ErrorField, estimate: jax.Array
) -> tuple[jax.Array, jax.Array]:
    (error_key, noise_key), A = jax.random.split(key), observation.operator
    error = errors.draw(error_key)
    return error, observation.noise.gaussian(noise_key, A(estimate)) - A(error)
