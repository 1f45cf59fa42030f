"""The sampler against a Gaussian prior, whose score and posterior are known exactly."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from ssluq import Observation, operators, score, uq
from ssluq.compiling import quick_jit
from ssluq.noise import Gaussian

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
AXES, VARIANCES = np.linalg.qr(RNG.normal(size=(5, 5)))[0], np.array([3.0, 1.0, 0.5, 0.2, 0.1])
CENTRE, COVARIANCE = RNG.normal(size=5), AXES * VARIANCES @ AXES.T
A, SIGMA = RNG.normal(size=(3, 5)) / 2, 0.3
Y = A @ RNG.multivariate_normal(CENTRE, COVARIANCE) + SIGMA * RNG.normal(size=3)
GAIN = COVARIANCE @ A.T @ np.linalg.inv(A @ COVARIANCE @ A.T + SIGMA**2 * np.eye(3))
MEAN, POSTERIOR = CENTRE + GAIN @ (Y - A @ CENTRE), COVARIANCE - GAIN @ A @ COVARIANCE
LONG = score.Langevin((0.02, 4.0), steps=400, momentum=0.8)


def exact(x, sigma):
    return AXES @ (AXES.T @ (CENTRE - x) / (VARIANCES + sigma**2))


def observed():
    return Observation(Y, operators.matrix(A), Gaussian(SIGMA))


def assert_moments(samples, mean, covariance):
    """In units of the true spread along each of its axes, so that no direction can hide."""
    white = (samples - mean) @ np.linalg.inv(np.linalg.cholesky(covariance)).T
    assert_allclose(white.mean(0), 0, atol=0.08)
    assert_allclose(np.cov(white.T), np.eye(5), atol=0.12)


def test_prior_samples_have_the_priors_moments():
    assert_moments(quick_jit(lambda: LONG.prior(KEY, exact, (5,), 3000))(), CENTRE, COVARIANCE)


@pytest.mark.parametrize("momentum", [0.0, 0.8])
def test_posterior_samples_have_the_closed_form_mean_and_covariance(momentum):
    sampler = score.Langevin(
        LONG.levels, LONG.steps, repeats=1 if momentum else 2, momentum=momentum
    )
    assert_moments(
        quick_jit(lambda: sampler.posterior(KEY, exact, observed(), 3000))(), MEAN, POSTERIOR
    )


def test_one_pair_of_chains_gives_the_mean_in_300_passes():
    estimate = jax.jit(
        lambda: score.Langevin(LONG.levels, momentum=0.8).mean(KEY, exact, observed())
    )()
    assert_allclose(estimate, MEAN, atol=0.1 * np.sqrt(POSTERIOR.diagonal().min()))


def test_a_low_temperature_gives_no_posterior_spread():
    cold = score.Langevin(LONG.levels, temperature=0.01)
    samples = quick_jit(lambda: cold.posterior(KEY, exact, observed(), 500))()
    assert np.trace(np.cov(samples.T)) == pytest.approx(0.01 * np.trace(POSTERIOR), rel=0.35)


def test_tweedie_on_a_score_gives_the_denoising_posterior():
    y, gain = RNG.normal(size=5), COVARIANCE @ np.linalg.inv(COVARIANCE + SIGMA**2 * np.eye(5))
    noisy = Observation(y, operators.identity(5), Gaussian(SIGMA))
    moments = jax.jit(lambda each: uq.tweedie(KEY, score.denoiser(exact), each))(noisy)
    assert_allclose(moments.mean, CENTRE + gain @ (y - CENTRE), atol=1e-5)
    assert_allclose(moments.variance, SIGMA**2 * gain.diagonal(), rtol=1e-4)


def test_levels_span_the_strongest_direction_and_follow_the_datas_scale():
    signals = RNG.multivariate_normal(np.zeros(5), COVARIANCE, 2000)
    low, high = score.levels(signals)
    assert low < 0.01 and np.sqrt(3) <= high <= 2 * np.sqrt(3)
    assert score.levels(64 * signals) == (64 * low, 64 * high)
