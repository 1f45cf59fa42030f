"""Posterior moments of Ax by Tweedie's formula (Manor and Michaeli, arXiv 2309.13598).

They are right only when f is near the posterior mean and smooth. They say nothing about the null
space, and a blind-spot network's zero variance is no evidence of certainty.
"""

import jax
import jax.numpy as jnp
from flax import struct
from jax.scipy.special import ndtri
from jax.typing import ArrayLike

from ssluq import jacobian, linalg, require
from ssluq.estimators import Outside
from ssluq.observation import Estimator, Observation
from ssluq.uq.stein import predictor, probe


class Moments(struct.PyTreeNode):
    """E[Ax | y] and the diagonal of Cov(Ax | y), shaped like y.

    A negative variance shows that the estimator is no posterior mean at that entry.
    """

    mean: jax.Array
    variance: jax.Array

    def interval(self, level: ArrayLike = 0.9) -> tuple[jax.Array, jax.Array]:
        """A normal interval for each entry of Ax."""
        require.level(level)
        margin = ndtri((1 + level) / 2) * jnp.sqrt(jnp.maximum(self.variance, 0))
        return self.mean - margin, self.mean + margin


@linalg.full_precision()
def tweedie(
    key: jax.Array,
    estimator: Estimator,
    observation: Observation,
    *,
    probes: jacobian.Probes | None = None,
) -> Moments:
    """The mean y + Σ·score = h, with score = Σ⁻¹(h − y), and the variance diag(JΣ)."""
    estimator_key, probe_key = jax.random.split(key)
    y, noise = observation.operator.masked(observation.checked().y), observation.noise
    h, J = jax.linearize(predictor(estimator_key, estimator, observation), y)
    draws = probe(
        probe_key, lambda v: v * J(noise.covariance(y, v)), y, observation.operator, probes
    )
    return Moments(h, draws.mean(0))


@linalg.full_precision()
def third_moment(
    key: jax.Array,
    estimator: Estimator,
    observation: Observation,
    *,
    probes: jacobian.Probes | None = None,
) -> jax.Array:
    """The third central moment of each entry of Ax: μ₃ = σ²μ₂′ = σ⁴ ∂²hᵢ/∂yᵢ²."""
    estimator_key, probe_key, sign_key = jax.random.split(key, 3)
    y = observation.operator.masked(observation.checked().y)
    h = predictor(estimator_key, estimator, observation)
    # With one set of signs in both directions, ∂²hᵢ/∂yⱼ² would leak in from a shared probe.
    signs = jax.random.rademacher(sign_key, y.shape, y.dtype)

    def curvature(u: jax.Array) -> jax.Array:
        v = signs * jnp.abs(u)
        along_u, along_v = (observation.noise.covariance(y, w) for w in (u, v))
        slope = lambda z: jax.jvp(h, (z,), (along_u,))[1]  # noqa: E731
        return u * v * jax.jvp(slope, (y,), (along_v,))[1]

    return probe(probe_key, curvature, y, observation.operator, probes).mean(0)


@linalg.full_precision()
def principal_components(
    key: jax.Array, estimator: Estimator, observation: Observation, count: int = 3
) -> tuple[jax.Array, jax.Array]:
    """The `count` largest variances of Cov(Ax | y) = JΣ, and their unit directions."""
    estimator_key, start_key = jax.random.split(key)
    y = observation.operator.masked(observation.checked().y)
    _, J = jax.linearize(predictor(estimator_key, estimator, observation), y)

    def covariance(v: jax.Array) -> jax.Array:
        return J(observation.noise.covariance(y, v))

    def symmetric(v: jax.Array) -> jax.Array:
        # A network's Jacobian is only roughly symmetric.
        return (covariance(v) + jax.linear_transpose(covariance, y)(v)[0]) / 2

    # Differences cannot be transposed.
    matvec = covariance if isinstance(estimator, Outside) else symmetric
    return linalg.top_eigenpairs(start_key, matvec, y, count)
