import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from ssluq import Batch, Observation, operators, uq
from ssluq.groups import Group, Shifts
from ssluq.noise import Gaussian

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)


def least_squares(key, observation):
    return observation.operator.pinv(observation.y)


def test_bootstrap_covers_at_its_nominal_level_when_the_error_is_a_pivot():
    # The error of least squares is A†ε whatever the signal, so real and resampled errors are
    # exchangeable, and 19 samples give exactly 90% and 50%.
    a, signals = RNG.normal(size=(9, 5)), RNG.normal(size=(3000, 5))

    def one(key, observation):
        result = uq.bootstrap(key, least_squares, observation, Group(), samples=19)
        return result, {
            level: (result.interval(level), result.mse_bound(level)) for level in (0.5, 0.9)
        }

    @jax.jit
    def run(signals):
        batch = Batch.simulate(KEY, signals, operators.matrix(a), Gaussian(0.3))
        return batch.map(one, jax.random.key(1), cost=None)

    result, bounds = jax.device_get(run(signals))
    for level, ((lower, upper), ball) in bounds.items():
        tolerance = 4 * np.sqrt(level * (1 - level) / 3000)
        assert np.mean((lower <= signals) & (signals <= upper)) == pytest.approx(
            level, abs=tolerance
        )
        covered = np.mean((result.estimate - signals) ** 2, 1) <= ball
        assert covered.mean() == pytest.approx(level, abs=tolerance)
    expected = 0.09 * np.trace(np.linalg.inv(a.T @ a)) / 5
    assert result.range_mse.mean() == pytest.approx(expected, 0.02)
    assert result.null_mse.max() < 1e-10


def test_shifts_reveal_the_null_space_error_and_put_it_back_where_the_signal_is():
    mask, x = np.arange(8) < 6, np.array([0, 2, 0, 0, 0, 0, 0, 0], np.float32)
    observation = Observation(x, operators.inpainting(mask), Gaussian(0.1))
    run = jax.jit(lambda o: uq.bootstrap(KEY, least_squares, o, Shifts(), samples=1000, estimate=x))
    result = jax.device_get(run(observation))
    # A quarter of the shifts lose the spike. The tolerances are four standard errors.
    assert result.range_mse == pytest.approx(0.01 * 6 / 8, 0.075)
    assert result.null_mse == pytest.approx(4 / 4 / 8, 0.22)
    assert result.mse == pytest.approx(np.mean(result.errors**2), 1e-4)
    assert_allclose(result.errors.mean(0), -x / 4, atol=0.11)
