"""Deblurring with steps that follow the noise variance."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

from ssluq import Observation, operators
from ssluq.networks.weighting import Weighting
from ssluq.noise import Gaussian, PoissonGaussian
from ssluq.operators.convolution import gaussian_kernel

POINTS = np.zeros((64, 64), np.float32)
POINTS[[8, 12, 25, 20, 9, 26], [9, 24, 14, 40, 52, 55]] = 3000
SPOTS = ndimage.gaussian_filter(POINTS, 1.5, mode="wrap")
KERNEL = np.asarray(gaussian_kernel(1.4))


def observe(noise, kernel=KERNEL):
    random, clean = np.random.default_rng(0), ndimage.convolve(SPOTS, kernel, mode="wrap")
    counts = random.poisson(clean.clip(0)) if isinstance(noise, PoissonGaussian) else clean
    y = counts + random.normal(0, noise.sigma, clean.shape)
    return Observation(y, operators.blur(kernel, SPOTS.shape), noise)


@jax.jit
def iterated(observation):
    weighting = Weighting.of(observation)
    return jax.lax.fori_loop(0, 3, lambda _, x: weighting.consistent(x, 0.3), weighting.start)


def test_under_gaussian_noise_the_step_is_the_damped_inverse():
    observation = observe(Gaussian(2.0))
    step = jax.jit(lambda each: Weighting.of(each).consistent(0 * SPOTS, 1.0))(observation)
    assert_allclose(step, jax.jit(observation.operator.pinv)(observation.y, 1.0), atol=0.2)


def test_spots_are_sharpened_and_black_stays_black():
    observation = observe(PoissonGaussian(1.0))
    image = np.asarray(iterated(observation))
    assert np.mean((image - SPOTS) ** 2) < np.mean((observation.y - SPOTS) ** 2) / 3
    assert np.abs(image[42:54]).max() < 0.02
    assert image.sum() == pytest.approx(float(observation.y.sum()), rel=0.01)


def test_a_kernel_with_negative_lobes_keeps_the_steps_stable():
    narrow = np.pad(gaussian_kernel(0.6), 3)
    observation = observe(PoissonGaussian(1.0, 0.5), 1.6 * narrow - 0.6 * KERNEL)
    start, end = Weighting.of(observation).start, iterated(observation)
    before, after = (np.mean((observation.operator(x) - observation.y) ** 2) for x in (start, end))
    assert after < before / 2


@pytest.mark.parametrize("gain", [1e-7, 30.0])
def test_the_steps_follow_the_sum_of_the_kernel(gain):
    plain = observe(PoissonGaussian(1.0, 0.5))
    blur, noise = operators.blur(gain * KERNEL, SPOTS.shape), plain.noise.in_units(1 / gain, 0.0)
    assert_allclose(iterated(Observation(gain * plain.y, blur, noise)), iterated(plain), atol=0.01)
