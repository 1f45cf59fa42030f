import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ssluq import Batch, Observation, operators
from ssluq.noise import Gaussian, PoissonGaussian

KEY = jax.random.key(0)
MASK = np.array([True, False, True, True])
OPERATOR = operators.inpainting(MASK)
YS = np.arange(24, dtype=np.float32).reshape(6, 4)


def test_simulation_puts_fresh_noise_on_the_measured_entries_only():
    batch = jax.jit(Batch.simulate)(KEY, np.full((4000, 4), 3.0), OPERATOR, Gaussian(0.5))
    ys = np.asarray(batch.stacked.y)
    assert not ys[:, 1].any()
    assert_allclose(ys.mean(0), 3 * MASK, atol=0.032)  # Four standard errors.
    assert_allclose(np.cov(ys.T), np.diag(0.25 * MASK), atol=0.023)


def test_hiding_erases_entries_from_both_y_and_the_operator():
    observation = Observation(np.array([1, np.nan, 3, 4]), OPERATOR, Gaussian(0.5))
    reduced = jax.jit(Observation.without)(observation, np.array([False, False, True, False]))
    assert reduced.y.tolist() == [1, 0, 0, 4]
    assert reduced.operator.mask.tolist() == [True, False, False, True]


def test_noise_variance_is_a_mean_over_measured_entries():
    observation = Observation(np.array([1, np.nan, 3, 5]), OPERATOR, PoissonGaussian(2.0, 1.0))
    assert jax.jit(lambda each: each.noise_variance)(observation) == pytest.approx(7)


def test_noise_variance_is_not_rounded_when_y_holds_integers():
    observation = Observation(np.uint8([1, 0, 3, 5]), OPERATOR, Gaussian(0.5))
    assert jax.jit(lambda each: each.noise_variance)(observation) == pytest.approx(0.25)


def test_a_batch_stores_what_is_shared_once_and_what_differs_for_each():
    batch = Batch.stack([Observation(YS[i], OPERATOR, Gaussian(i + 1.0)) for i in range(3)])
    assert batch.stacked.operator.mask.shape == (1, 4)
    taken = jax.jit(Batch.take)(batch, np.array([2, 0]))
    assert_array_equal(taken.stacked.y, YS[[2, 0]])
    assert taken.stacked.noise.sigma.tolist() == [3, 1]
    assert [float(each.noise.sigma) for each in batch] == [1, 2, 3]
    with pytest.raises(IndexError):
        batch[3]


def test_stacking_one_observation_twice_gives_two():
    observation = Observation(jnp.asarray(YS[1]), OPERATOR, Gaussian(1.0))
    assert_array_equal(Batch.stack([observation] * 2).stacked.y, YS[[1, 1]])


def test_map_gives_each_observation_its_own_key_and_extra_however_it_is_chunked():
    function = lambda key, each, extra: (each.operator(each.y) + extra, jax.random.uniform(key))

    @jax.jit
    def run(ys):
        batch = Batch.of(ys, OPERATOR, Gaussian(1.0))
        return [batch.map(function, KEY, jnp.arange(6), cost=c) for c in (None, 1000, 10**6)]

    results = jax.device_get(run(YS))
    for values, draws in results:
        assert_array_equal(values, YS * MASK + np.arange(6)[:, None])
        assert_array_equal(draws, results[0][1])
        assert len(set(draws)) == 6


def test_a_noise_parameter_with_the_stacks_axes_is_for_each_example_or_each_column():
    sigmas, signals = np.array([0.1, 1.0, 5.0]), np.zeros((3, 2000, 3))
    identity, simulate = operators.identity((2000, 3)), jax.jit(Batch.simulate)
    by_example = simulate(KEY, signals, identity, Gaussian(sigmas[:, None, None]))
    assert_allclose(np.std(by_example.stacked.y, (1, 2)), sigmas, rtol=0.04)
    assert_allclose([each.noise_variance for each in by_example], sigmas**2, rtol=1e-5)
    by_column = simulate(KEY, signals, identity, Gaussian(sigmas[None, None]))
    assert_allclose(np.std(by_column.stacked.y, (0, 1)), sigmas, rtol=0.04)


@pytest.mark.parametrize("shape", [(3,), (3, 3, 3)], ids=["by channel", "by pixel"])
def test_a_shared_noise_parameter_stays_shared_when_the_count_equals_its_length(shape):
    sigma = 1 + np.arange(np.prod(shape)).reshape(shape)
    batch = Batch.of(np.zeros((3, 3, 3, 3)), operators.identity((3, 3, 3)), Gaussian(sigma))
    assert_array_equal(batch[2].noise.sigma, sigma)
