"""Data consistency for a blur whose noise depends on the signal, as photon noise does."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ssluq import linalg
from ssluq.observation import Observation

# Of the mean noise variance. It keeps the weights finite where the image is black.
_LEAST_VARIANCE = 0.01


class Weighting(NamedTuple):
    """The noise variance as a function of the image: intercept + slope · x, pixel by pixel.

    Attributes:
      start: The local mean of the measurements, as an image.
      gain: The sum of the blur's weights.
      floor: What is added to the variance everywhere.
    """

    observation: Observation
    start: jax.Array
    intercept: jax.Array
    slope: jax.Array
    gain: jax.Array
    floor: jax.Array

    @classmethod
    def of(cls, observation: Observation) -> "Weighting":
        A, y = observation.operator, observation.y
        reach = jnp.maximum(A.adjoint(jnp.ones_like(y)), 0)
        # The weights of an edge filter sum to nothing.
        gain = jnp.maximum(A.measure(jnp.ones(A.shape)).mean(), A.norm / 4)
        least = 1e-3 * jnp.square(A.norm) / gain

        def local_mean(values: jax.Array, otherwise: ArrayLike = 0.0) -> jax.Array:
            missing = jnp.maximum(least - reach, 0)
            return (A.adjoint(values) + missing * otherwise) / (reach + missing)

        start = local_mean(y) / gain
        level = A.measure(start)
        variance, slope = jax.jvp(observation.noise.variance, (level,), (jnp.ones_like(level),))
        # Negative lobes could make the blurred variance negative, so they even out the weights.
        response = A.measure(jnp.zeros(A.shape).at[(0,) * A.grid.rank].set(1))
        negative = linalg.divide(jnp.maximum(-response, 0).sum(), jnp.abs(response).sum())
        mean = observation.noise_variance
        floor = _LEAST_VARIANCE * mean + 20 * negative * jnp.abs(variance).max()
        floor += 1e-10 * jnp.mean(y**2) + 1e-30
        intercept = local_mean(variance - slope * level, mean)
        return cls(observation, start, intercept, gain * local_mean(slope), gain, floor)

    def variance(self, x: jax.Array) -> jax.Array:
        return jnp.maximum(self.intercept + self.slope * x, 0) + self.floor

    def consistent(self, z: jax.Array, damping: ArrayLike, steps: int = 4) -> jax.Array:
        """argmin ‖y − Ax‖²/V + λ‖x − z‖²/W, with W the variance at z, V = AW and λ the damping.

        Under photon noise each inner step is one of Richardson and Lucy's, which moves a pixel in
        proportion to its brightness and so leaves black alone. Under Gaussian noise W cancels.
        """
        A, W = self.observation.operator, self.variance(z)
        V, top = jnp.maximum(A.measure(W) / self.gain, self.floor / 2), jnp.square(A.norm)

        def back(residual: jax.Array) -> jax.Array:
            return W * A.adjoint(residual / V) / top

        return z + linalg.chebyshev(
            lambda x: back(A(x)) + damping * x,
            back(self.observation.y - A(z)),
            jnp.maximum(damping, 1.5 / steps**2),
            1 + damping,
            steps,
        )
