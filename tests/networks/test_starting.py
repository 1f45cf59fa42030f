"""What `Starting` guarantees by its form, whatever its weights."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from ssluq import Observation, noise, operators
from ssluq.networks import Net, Starting

KEY, RANDOM = jax.random.key(0), np.random.default_rng(0)
Y = np.float32(RANDOM.poisson(5, (9, 14, 2)))


@pytest.fixture(scope="module")
def net():
    blank = jax.eval_shape(lambda: Net.init(KEY, Starting(), observed(Y)))
    return jax.tree.map(lambda leaf: np.float32(RANDOM.normal(0, 0.03, leaf.shape)), blank)


def observed(y, gain=1.0, offset=0.0):
    return Observation(y, operators.identity(y.shape), noise.PoissonGaussian(gain, 0.0, offset))


def test_denoising_follows_the_units_and_the_order_of_channels(net):
    denoise = jax.jit(Net.__call__)
    image = denoise(net, observed(Y))
    assert np.abs(image - Y).mean() > 0.01
    assert_allclose(denoise(net, observed(1e4 * Y + 3e4, 1e4, 3e4)), 1e4 * image + 3e4, rtol=1e-4)
    assert_allclose(denoise(net, observed(Y[..., ::-1])), image[..., ::-1], atol=1e-4)


def test_the_same_weights_take_a_blur_and_mri(net):
    blur = operators.blur(operators.gaussian_kernel(1.0), (12, 17))
    for operator in (blur, operators.mri(np.ones((10, 12, 3)))):
        observation = Observation(np.zeros(operator.output_shape), operator, noise.Gaussian(1.0))
        assert jax.eval_shape(Net.__call__, net, observation).shape == operator.shape
