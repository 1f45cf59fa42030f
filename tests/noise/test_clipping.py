import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from ssluq.noise import Clipped, Gaussian, PoissonGaussian
from ssluq.noise.clipping import FAR

SIGMA = 0.1
NOISE = Clipped(Gaussian(SIGMA), 0.0, 1.0)
CLEAN = np.array([-0.15, -0.05, 0.0, 0.05, 0.1, 0.2, 0.5, 0.85, 0.97, 1.0, 1.1])
NOISY = np.clip(CLEAN + SIGMA * np.random.default_rng(0).normal(size=(100_000, 1)), 0, 1)


def test_clipped_mean_matches_monte_carlo():
    mean = jax.jit(Clipped.clipped_mean)(NOISE, CLEAN)
    assert_allclose(mean, NOISY.mean(0), atol=4 * SIGMA / np.sqrt(len(NOISY)))


def test_variance_of_a_noisy_value_is_within_3_percent_of_sigma_squared_at_any_mean():
    variance = np.asarray(jax.jit(Clipped.variance)(NOISE, NOISY), float).mean(0)
    assert_allclose(variance, NOISY.var(0), atol=0.035 * SIGMA**2)  # With 0.5% for sampling.


def test_unclip_inverts_the_mean_and_its_slope_is_the_chance_of_no_clipping():
    x, slope = jax.jit(lambda x: NOISE.unclip(NOISE.clipped_mean(x)))(CLEAN)
    assert_allclose(x, CLEAN, atol=1e-4)
    assert_allclose(slope, ((NOISY > 0) & (NOISY < 1)).mean(0), atol=0.007)


def test_unclip_stops_three_sigmas_out_of_range():
    x, _ = jax.jit(Clipped.unclip)(NOISE, np.array([-0.2, 0.0, 1.0, 1.2]))
    assert_allclose(x, [-0.3, -0.3, 1.3, 1.3], atol=1e-4)


@pytest.mark.parametrize("base", [Gaussian(SIGMA), PoissonGaussian(0.01, SIGMA)])
def test_far_ends_change_nothing(base):
    noise = Clipped(base, -FAR, FAR)
    run = jax.jit(lambda x: (noise.variance(x), base.variance(x), noise.unclip(x)[0]))
    variance, expected, x = run(CLEAN)
    assert_allclose(variance, expected, rtol=1e-6)
    assert_allclose(x, CLEAN, atol=1e-6)


def test_a_change_of_units_moves_the_ends_too():
    run = jax.jit(lambda y: (NOISE.in_units(4.0, 0.5).variance((y - 0.5) / 4), NOISE.variance(y)))
    scaled, variance = jax.device_get(run(CLEAN))
    assert_allclose(16 * scaled, variance, atol=1e-6)
