import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from ssluq import Observation, operators, uq
from ssluq.jacobian import Probes
from ssluq.noise import Correlated, Gaussian, PoissonGaussian

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
A, ROOT, Y = RNG.normal(size=(7, 10)) / 3, RNG.normal(size=(10, 10)) / 3, RNG.normal(size=7)
PRIOR, SIGMAS = ROOT @ ROOT.T, np.linspace(0.4, 1.0, 7)
GAIN = PRIOR @ A.T @ np.linalg.inv(A @ PRIOR @ A.T + np.diag(SIGMAS**2))
POSTERIOR = A @ np.linalg.inv(np.linalg.inv(PRIOR) + A.T / SIGMAS**2 @ A) @ A.T


def run(tool):
    observe = lambda y: Observation(y, operators.matrix(A), Gaussian(SIGMAS))
    return jax.device_get(jax.jit(lambda y: tool(KEY, lambda _, o: GAIN @ o.y, observe(y)))(Y))


def test_tweedie_matches_the_linear_gaussian_posterior():
    moments = run(uq.tweedie)
    assert_allclose(moments.mean, POSTERIOR @ (Y / SIGMAS**2), atol=1e-5)
    assert_allclose(moments.variance, np.diag(POSTERIOR), atol=1e-5)
    lower, upper = jax.device_get(jax.jit(uq.Moments.interval)(moments, 0.95))
    assert_allclose(upper - lower, 2 * 1.95996 * np.sqrt(np.diag(POSTERIOR)), rtol=1e-4)


def test_principal_components_match_eigh_of_the_posterior_covariance():
    variances, directions = run(uq.principal_components)
    values, vectors = np.linalg.eigh(POSTERIOR)
    assert_allclose(variances, values[:-4:-1], rtol=1e-4)
    assert_allclose(abs(directions @ vectors[:, :-4:-1]), np.eye(3), atol=1e-3)


@pytest.mark.parametrize("probes", [None, Probes(2)])
def test_moments_match_a_two_point_prior(probes):
    # With x = ±1 equally likely, the posterior is a two-point law with mean tanh(y / σ²).
    y = np.linspace(-1, 1, 9)
    arguments = lambda y: (
        KEY,
        lambda _, each: jnp.tanh(each.y / 0.49),
        Observation(y, operators.identity(9), Gaussian(0.7)),
    )
    moments, third = jax.jit(
        lambda y: [tool(*arguments(y), probes=probes) for tool in (uq.tweedie, uq.third_moment)]
    )(y)
    points = np.array([[-1.0], [1.0]])
    weights = np.exp(-((y - points) ** 2) / 0.98)
    weights /= weights.sum(0)
    deviations = points - (weights * points).sum(0)
    assert_allclose(moments.variance, (weights * deviations**2).sum(0), atol=1e-5)
    assert_allclose(third, (weights * deviations**3).sum(0), atol=1e-5)


def test_shared_probes_do_not_leak_a_neighbours_curvature_into_the_third_moment():
    estimator = lambda _, each: each.y**2 + 3 * jnp.roll(each.y, 2) ** 2
    observation = Observation(np.ones(6, np.float32), operators.identity(6), Gaussian(1.0))
    third = jax.vmap(lambda key: uq.third_moment(key, estimator, observation, probes=Probes(2)))
    draws = np.asarray(jax.jit(lambda: third(jax.random.split(KEY, 2000)))())
    assert_allclose(draws.mean(0), 2, atol=4 * draws.std() / np.sqrt(2000))


def test_tweedie_ignores_unmeasured_entries_of_y():
    seen = np.arange(12).reshape(3, 4) % 5 != 1
    noise = Correlated(PoissonGaussian(0.3, 0.2), np.ones((3, 3), np.float32))
    observe = lambda y: Observation(y, operators.inpainting(seen), noise)
    variance = jax.jit(lambda y: uq.tweedie(KEY, lambda _, o: o.y / 2, observe(y)).variance)
    assert_allclose(variance(np.where(seen, 1.0, np.nan)), seen * 0.34 / 2, atol=1e-6)
