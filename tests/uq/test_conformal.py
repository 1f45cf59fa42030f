import jax
import numpy as np
import pytest

from ssluq import Batch, operators, uq
from ssluq.noise import Gaussian

KEY = jax.random.key(0)
quantile = jax.jit(uq.conformal_quantile)


@pytest.mark.parametrize("count", [8, 9, 99])
def test_conformal_quantile_takes_the_exact_rank_and_is_infinite_when_there_are_too_few(count):
    scores = np.random.default_rng(0).permutation(count) + 1.0
    for percent in range(1, 101):
        rank = -(-(count + 1) * percent // 100)
        assert quantile(scores, percent / 100) == (rank if rank <= count else np.inf), percent


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_conformal_quantile_orders_signs_infinities_and_nans_as_numpy_does(dtype):
    scores = np.random.default_rng(0).normal(size=(19, 3, 2)).astype(dtype)
    scores[:5, 0, 0] = np.inf, -np.inf, -np.nan, np.nan, -0.0
    np.testing.assert_array_equal(quantile(scores, np.arange(1, 20) / 20), np.sort(scores, 0))


def test_conformal_quantile_has_the_gradient_of_the_score_that_it_picks():
    gradient = jax.grad(uq.conformal_quantile)(np.array([3.0, -1.0, 2.0]), 0.5)
    np.testing.assert_array_equal(gradient, [0, 0, 1])


def test_split_conformal_finds_the_normal_quantile_under_uneven_spreads():
    rng = np.random.default_rng(0)
    spreads = rng.uniform(0.1, 3, (200, 50))
    errors = 2 * spreads * rng.normal(size=spreads.shape)
    assert jax.jit(uq.split_conformal)(errors, spreads) == pytest.approx(2 * 1.645, 0.035)


def test_a_zero_spread_covers_only_a_zero_error():
    factor = jax.jit(uq.split_conformal)
    assert factor(np.zeros(20), np.zeros(20)) == 0
    assert factor(np.ones(20), np.zeros(20)) == np.inf


def test_sure_conformal_covers_with_full_rank_and_is_infinite_with_a_null_space():
    rng = np.random.default_rng(0)
    signals = rng.normal(size=(1000, 40)) * rng.uniform(0.5, 2, (1000, 1))
    estimator = lambda key, observation: 0.7 * observation.y

    @jax.jit
    def run(mask):
        batch = Batch.simulate(KEY, signals, operators.inpainting(mask), Gaussian(0.3))
        return uq.sure_conformal(jax.random.key(1), estimator, batch), batch.stacked.y

    bound, ys = jax.device_get(run(np.ones(40, bool)))
    covered = np.mean((0.7 * ys - signals) ** 2, 1) <= bound
    assert covered.mean() == pytest.approx(0.9, abs=0.03)
    assert run(np.arange(40) >= 4)[0] == np.inf
