import numpy as np
import pytest

from ssluq import noise
from ssluq.noise import PoissonGaussian
from ssluq.noise.rician import MEANS
from ssluq.reconstruction import debiasing, inference


@pytest.mark.parametrize("empty", [0.0, 0.3, 0.7])
def test_a_magnitudes_error_is_right_whatever_share_of_it_is_empty(empty):
    random, spread = np.random.default_rng(0), np.full((200, 200), 0.2, np.float32)
    means = np.where(
        random.random(spread.shape) < empty, MEANS[0], random.uniform(MEANS[0], 5, spread.shape)
    )
    truth = np.interp(means, MEANS, np.linspace(0, 30, len(MEANS)))
    estimate, model = np.float32(random.normal(means, spread)), noise.Rician(noise.Gaussian(1.0))
    image, _, _, error = np.asarray(debiasing.signal(model, estimate, spread, 1.645 * spread, 0.78))
    assert np.mean(error**2) == pytest.approx(np.mean((image - truth) ** 2), rel=0.12)


def test_an_interval_reaches_up_from_black():
    camera = PoissonGaussian(np.array([2.0, 0.0]), 2.0, 10.0)
    image = np.float32([[5, 5], [9, 9]])
    np.testing.assert_array_equal(inference._below_black(camera, image), [[3, 0], [0, 0]])
