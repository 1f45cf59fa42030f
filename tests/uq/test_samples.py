import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from ssluq import metrics, uq


@pytest.mark.parametrize("count", [2, 3, 20])
def test_intervals_are_students_and_cover_one_more_draw(count):
    *draws, another = 2 + 3 * np.random.default_rng(0).normal(size=(count + 1, 20000))
    lower, upper = uq.Samples(np.stack(draws)).interval(0.9)
    margin = stats.t.ppf(0.95, count - 1) * np.std(draws, 0, ddof=1) * np.sqrt(1 + 1 / count)
    assert_allclose((upper - lower) / 2, margin, rtol=3e-4, atol=1e-6)
    assert metrics.coverage(lower, upper, another) == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize("count", [2, 5, 300])
def test_the_quantile_is_students_at_traced_levels_from_zero_to_one(count):
    draws, levels = np.arange(count) - (count - 1) / 2, np.array([0, 0.01, 0.5, 0.99, 0.999, 1])
    _, upper = jax.jit(jax.vmap(uq.Samples(draws).interval))(levels)
    scale = draws.std(ddof=1) * np.sqrt(1 + 1 / count)
    assert_allclose(upper / scale, stats.t.ppf((1 + levels) / 2, count - 1), rtol=3e-4, atol=1e-9)


def test_error_samples_reduce_to_order_statistics():
    errors = np.outer(np.arange(1.0, 10), [1, -3])
    samples = uq.ErrorSamples(np.array([10.0, 20.0]), errors)
    reduce = lambda each: (each.interval(0.8), each.mse_bound(0.8), each.of(sum).interval(0.8))
    pixels, bound, total = jax.jit(reduce)(samples)
    assert_allclose(pixels, [[2, -4], [18, 44]])
    assert bound == (8**2 + 24**2) / 2
    assert_allclose(total, [30 - 16, 30 + 16])
