"""Gradients of SURE in a soft threshold, against those of the true error."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ssluq import Observation, metrics, operators, uq
from ssluq.methods.sure import SUGAR
from ssluq.noise import Correlated, Gaussian

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
X = np.float32(2 * RNG.normal(size=(200, 200)) * (RNG.random((200, 200)) < 0.1))
SEEN = RNG.random(X.shape) < 0.7


def soft(threshold, observation):
    return observation.y - jnp.clip(observation.y, -threshold, threshold)


@pytest.mark.parametrize(
    "noise", [Gaussian(0.5), Correlated(Gaussian(0.5), np.float32([[0.3, 1, 0.3]]))]
)
def test_the_value_and_the_slope_are_those_of_the_true_error(noise):
    @jax.jit
    def curves(thresholds):
        seen = Observation.simulate(jax.random.key(1), X, operators.inpainting(SEEN), noise)
        risks = (
            lambda t: metrics.mse(soft(t, seen), X, SEEN),
            lambda t: uq.sugar(KEY, lambda _, each: soft(t, each), seen),
            lambda t: SUGAR().loss(lambda each: soft(t, each), KEY, seen),
        )
        return [jax.vmap(jax.value_and_grad(risk))(thresholds) for risk in risks]

    (error, slope), *estimates = jax.device_get(curves(np.float32([0.1, 0.3, 1.2])))
    assert np.sign(slope).tolist() == [-1, -1, 1]
    for value, gradient in estimates:
        assert value == pytest.approx(error, abs=0.008)
        assert gradient == pytest.approx(slope, abs=0.04)


def test_for_a_linear_estimator_it_is_sure_with_any_weighting():
    a, where = RNG.normal(size=(5, 8)), np.arange(5) != 2
    seen = Observation(RNG.normal(size=5), operators.matrix(a), Gaussian(np.linspace(0.5, 1, 5)))
    arguments = KEY, lambda _, each: each.y @ a / 10, seen
    options = {"projected": True, "where": where}
    found, exact = jax.jit(
        lambda: (uq.sugar(*arguments, draws=20000, **options), uq.sure(*arguments, **options))
    )()
    assert found == pytest.approx(float(exact.value), abs=0.002)
