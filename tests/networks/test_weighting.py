"""Deblurring with steps that follow the noise variance."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

from ssluq import Observation, operators
from ssluq.networks import Shrinkage, UNet
from ssluq.networks.weighting import Weighting
from ssluq.noise import Gaussian, PoissonGaussian
from ssluq.operators.convolution import gaussian_kernel

KEY = jax.random.key(0)
POINTS = np.zeros((64, 64), np.float32)
POINTS[[8, 12, 25, 20, 9, 26], [9, 24, 14, 40, 52, 55]] = 3000
SPOTS = ndimage.gaussian_filter(POINTS, 1.5, mode="wrap")
KERNEL = np.asarray(gaussian_kernel(1.4))
NETWORK = Shrinkage(UNet((4,)), rounds=1, steps=8, levels=3, damping=0.3, weighted=True)


def observe(noise, kernel=KERNEL):
    random, clean = np.random.default_rng(0), ndimage.convolve(SPOTS, kernel, mode="wrap")
    counts = random.poisson(clean.clip(0)) if isinstance(noise, PoissonGaussian) else clean
    y = counts + random.normal(0, noise.sigma, clean.shape)
    return Observation(y, operators.blur(kernel, SPOTS.shape), noise)


@jax.jit
def untrained(observation):
    return NETWORK.init_with_output(KEY, observation)[0]


def test_under_gaussian_noise_the_step_is_the_damped_inverse():
    observation = observe(Gaussian(2.0))
    step = jax.jit(lambda each: Weighting.of(each).consistent(0 * SPOTS, 1.0))(observation)
    assert_allclose(step, jax.jit(observation.operator.pinv)(observation.y, 1.0), atol=0.2)


def test_spots_are_sharpened_and_black_stays_black():
    observation = observe(PoissonGaussian(1.0))
    image = np.asarray(untrained(observation))
    assert np.mean((image - SPOTS) ** 2) < np.mean((observation.y - SPOTS) ** 2) / 6
    assert np.abs(image[42:54]).max() < 0.02
    assert image.sum() == pytest.approx(float(observation.y.sum()), rel=0.01)


def test_a_kernel_with_negative_lobes_keeps_the_steps_stable():
    narrow = np.pad(gaussian_kernel(0.6), 3)
    observation = observe(PoissonGaussian(1.0, 0.5), 1.6 * narrow - 0.6 * KERNEL)
    error = np.mean((np.asarray(untrained(observation)) - SPOTS) ** 2)
    assert error < np.mean((observation.y - SPOTS) ** 2)
