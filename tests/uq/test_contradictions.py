import jax
import numpy as np
import pytest

from ssluq import Observation, noise, operators, uq

KEYS, SHAPE = jax.random.split(jax.random.key(0), 200), (48, 56)
TRUTH = np.float32(2 + np.indices(SHAPE)[0] / 8)
HOLED = operators.inpainting(np.hypot(*(np.indices(SHAPE) - 20)) > 12)


@pytest.mark.parametrize(
    ("operator", "model"),
    [
        (operators.identity(SHAPE), noise.Poisson()),
        (HOLED, noise.Correlated(noise.Gaussian(1.0), operators.gaussian_kernel(0.6))),
        (operators.blur(operators.gaussian_kernel(1.0), SHAPE), noise.Gaussian(1.0)),
    ],
)
def test_the_truth_is_contradicted_at_about_the_stated_rate(operator, model):
    def fires(key):
        observation = Observation.simulate(key, TRUTH, operator, model)
        return abs(uq.contradictions(KEYS[0], observation, TRUTH, 0.2).score).max() > 1

    assert 0.05 < jax.jit(jax.vmap(fires))(KEYS).mean() < 0.28


@pytest.mark.parametrize(("width", "sign"), [(1.0, 1), (2.6, -1)])
def test_a_spot_is_found_with_its_place_scale_and_sign(width, sign):
    spot = np.exp(-np.sum((np.indices(SHAPE) - 30) ** 2, 0) / (2 * width**2))
    truth = np.float32(TRUTH + sign * 12 * spot / np.linalg.norm(spot))
    observation = Observation.simulate(KEYS[1], truth, operators.identity(SHAPE), noise.Gaussian(1))
    found = jax.jit(uq.contradictions)(KEYS[0], observation, TRUTH, 0.01)
    assert found.count == 1 and sign * found.score[30, 30] > 1
    assert found.width[30, 30] == pytest.approx(width)
