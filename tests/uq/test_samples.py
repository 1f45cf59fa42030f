import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from ssluq import metrics, uq


@pytest.mark.parametrize("count", [6, 20])
def test_intervals_are_students_and_cover_one_more_draw(count):
    *draws, another = 2 + 3 * np.random.default_rng(0).normal(size=(count + 1, 20000))
    lower, upper = uq.Samples(np.stack(draws)).interval(0.9)
    margin = stats.t.ppf(0.95, count - 1) * np.std(draws, 0, ddof=1) * np.sqrt(1 + 1 / count)
    assert_allclose((upper - lower) / 2, margin, rtol=0.01)
    assert metrics.coverage(lower, upper, another) == pytest.approx(0.9, abs=0.01)
