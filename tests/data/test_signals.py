import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import circulant

from ssluq.data import piecewise_smooth


@pytest.fixture(scope="module")
def signals():
    draw = jax.vmap(lambda key: piecewise_smooth(key, 101))
    return np.asarray(jax.jit(lambda: draw(jax.random.split(jax.random.key(0), 10_000)))(), float)


def test_signals_have_zero_mean_and_unit_power(signals):
    assert abs(signals.mean()) < 0.03
    assert np.mean(signals**2) == pytest.approx(0.95**2 + 0.3**2, 0.04)


def test_covariance_is_unchanged_by_circular_shifts_and_flips(signals):
    covariance = np.cov(signals.T)
    lags = np.mean([np.roll(row, -i) for i, row in enumerate(covariance)], 0)
    assert_allclose(covariance, circulant(lags), atol=0.06)  # Four standard errors.


def test_signals_are_smooth_apart_from_at_most_four_jumps(signals):
    # The steepest sinusoid among 40,000 moves by about 0.3 · 4.6 · 4π / 101 = 0.17 an entry.
    jumps = (abs(signals - np.roll(signals, 1, 1)) > 0.2).sum(1)
    assert jumps.max() == 4
    assert 2.3 < jumps.mean() < 3
