"""Calibration of a hand-written Wiener filter. All 16 × 32 cases share one compilation."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import circulant

from ssluq import Batch, Observation, operators, uq
from ssluq.data import piecewise_smooth
from ssluq.noise import Gaussian
from ssluq.operators.dense import Matrix
from ssluq.uq.calibration import holdout, spread

KEY = jax.random.key(0)
COUNT, SIZE = 256, 32
DISTANCE = np.minimum(np.arange(SIZE), SIZE - np.arange(SIZE))
PRIOR = circulant(np.exp(-DISTANCE / 10)).astype(np.float32)
BLUR = circulant(np.exp(-(DISTANCE**2) / 8) / np.exp(-(DISTANCE**2) / 8).sum())
KEPT = np.sort(np.random.default_rng(0).permutation(SIZE)[:16])
MATRICES = {
    "subsampling": np.eye(SIZE)[KEPT],
    "gaussian": np.random.default_rng(0).normal(size=(16, SIZE)) / 4,
    "blurring": BLUR[::2],
}
EVERYTHING = np.ones((COUNT, 16), bool)
matrix = jax.jit(operators.matrix)


def wiener(key, observation):
    a = observation.operator.a * observation.operator.support[:, None]
    gram = a @ PRIOR @ a.T + observation.noise_variance * jnp.eye(len(a))
    y = jnp.where(observation.operator.mask, observation.y, 0)
    return PRIOR @ a.T @ (jnp.linalg.inv(gram) @ y)


@functools.cache
def signals():
    draw = jax.vmap(lambda key: piecewise_smooth(key, SIZE))
    return np.asarray(jax.jit(lambda: draw(jax.random.split(jax.random.key(1), COUNT)))())


def measure(a, sigma):
    return signals() @ a.T + sigma * np.random.default_rng(2).normal(size=(COUNT, len(a)))


@jax.jit
def calibrated(ys, operator, sigma, withheld):
    return uq.calibrated(KEY, wiener, Batch.of(ys, operator, Gaussian(sigma)), withheld=withheld)


def run(name, sigma, ys=None, withheld=EVERYTHING, mask=EVERYTHING[0]):
    ys = measure(MATRICES[name], sigma) if ys is None else ys
    operator = matrix(MATRICES[name]).replace(mask=mask)
    return jax.device_get(calibrated(ys, operator, sigma, withheld))


@jax.jit
def bounds(bars, level):
    return *bars.interval(level), bars.mse_bound(level), bars.psnr_bound(level, 2.0)


def covered(bars, level):
    lower, upper, *_ = jax.device_get(bounds(bars, level))
    return (lower <= signals()) & (signals() <= upper)


def true_mse(bars):
    return np.mean((bars.estimate - signals()) ** 2, 1)


def width_over_oracle(bars):
    """Against the 90% intervals that the clean signals give on the same spread."""
    spread = np.sqrt(bars.variances.sum(-1))
    oracle = np.quantile(abs(bars.estimate - signals()) / spread, 0.9) * spread
    return np.mean(np.asarray(bounds(bars, 0.9)[1]) - bars.estimate) / oracle.mean()


def decibels_off(bars):
    return 10 * np.log10(bars.mse.mean() / true_mse(bars).mean())


CELLS = [(name, sigma) for name in ("subsampling", "gaussian") for sigma in (0.05, 0.3)]
cell = functools.cache(run)


# The tolerances are the project's targets: 4 points of coverage, and 1 dB at the median.
@pytest.mark.parametrize(("name", "sigma"), CELLS)
def test_intervals_cover_at_their_level(name, sigma):
    bars = cell(name, sigma)
    assert bars.calibration.vouched == 1
    for level in (0.8, 0.9, 0.95):
        assert covered(bars, level).mean() == pytest.approx(level, abs=0.04)
    assert width_over_oracle(bars) == pytest.approx(1, abs=0.15)


def test_the_mse_estimate_is_within_a_decibel_at_the_median():
    # From one set of 256 signals to the next, a cell scatters by up to 0.6 dB.
    misses = [abs(decibels_off(cell(*each))) for each in CELLS]
    assert np.median(misses) < 1 and max(misses) < 2


def test_measured_and_missing_entries_are_each_covered():
    hits, measured = covered(cell("subsampling", 0.05), 0.9), np.isin(np.arange(SIZE), KEPT)
    assert_allclose([hits[:, measured].mean(), hits[:, ~measured].mean()], 0.9, atol=0.04)


def test_the_whole_image_bound_covers_and_gives_the_psnr_bound():
    bars = cell("subsampling", 0.05)
    *_, mse_bound, psnr_bound = jax.device_get(bounds(bars, 0.9))
    assert 0.85 <= np.mean(true_mse(bars) <= mse_bound) <= 0.97
    assert_allclose(psnr_bound, 10 * np.log10(4 / mse_bound), atol=1e-4)


def test_intervals_grow_with_the_level_and_end_infinite():
    bars = cell("subsampling", 0.05)
    uppers = np.array([bounds(bars, level)[1] for level in (0.1, 0.5, 0.9, 0.999, 0.99999)])
    assert np.all(np.diff(uppers, axis=0) > 0) and np.isposinf(uppers[-1]).all()


@pytest.mark.parametrize("sigma", [0.01, 0.3])
def test_bars_stay_safe_where_a_blur_removes_frequencies(sigma):
    bars = run("blurring", sigma)
    gain = abs(np.fft.fft(BLUR[0])) ** 2
    passed = np.mean(gain >= 0.1 * gain.mean())
    assert bars.calibration.vouched == pytest.approx(passed, abs=2 / SIZE)
    # They rest on a bound there, so they are wide, but not without limit.
    assert covered(bars, 0.9).mean() > 0.9
    assert 1.5 < width_over_oracle(bars) < 6
    assert 3 < decibels_off(bars) < 16


def test_half_of_the_entries_withheld_are_enough():
    bars = run(
        "subsampling", 0.3, withheld=np.random.default_rng(3).uniform(size=(COUNT, 16)) < 0.5
    )
    assert covered(bars, 0.9).mean() == pytest.approx(0.9, abs=0.04)
    assert abs(decibels_off(bars)) < 1


def test_entries_that_the_estimator_was_trained_on_are_no_evidence():
    # It would fit their noise. Leaving the noise out of them flatters it in the same way.
    a, withheld = MATRICES["subsampling"], np.random.default_rng(3).random((COUNT, 16)) < 0.5
    ys = np.where(withheld, measure(a, 0.5), measure(a, 0))
    assert 0 < decibels_off(run("subsampling", 0.5, ys, withheld)) < 3


def test_with_nothing_withheld_the_intervals_are_infinite():
    _, upper, mse_bound, _ = bounds(run("subsampling", 0.3, withheld=~EVERYTHING), 0.9)
    assert np.isposinf(upper).all() and np.isposinf(mse_bound).all()


def test_unmeasured_entries_of_y_are_ignored():
    mask, ys = np.arange(16) % 5 != 0, measure(MATRICES["subsampling"], 0.3)
    clean, dirty = (run("subsampling", 0.3, np.where(mask, ys, v), mask=mask) for v in (0, np.nan))
    assert np.isfinite(bounds(clean, 0.9)[2]).all()
    jax.tree.map(assert_array_equal, dirty, clean)


def test_held_out_entries_reach_the_estimator_neither_in_y_nor_in_the_mask():
    held_out = np.arange(8) == np.array([[2], [5]])
    observation = Observation(np.where(held_out[0], np.nan, 1), operators.identity(8), Gaussian(1))
    echo = lambda _, each: each.y + each.operator.support
    seen = jax.jit(lambda each: holdout.estimates(KEY, echo, each, held_out))(observation)
    assert_array_equal(seen, [[2, 2, 0, 2, 2, 2, 2, 2], [2, 2, np.nan, 2, 2, 0, 2, 2]])


def test_pairs_calibrate_an_estimator_that_cannot_have_entries_hidden():
    a, random = MATRICES["gaussian"], np.random.default_rng(3)
    fixed = PRIOR @ a.T @ np.linalg.inv(a @ PRIOR @ a.T + 0.01 * np.eye(16))
    others = random.normal(size=(COUNT, 8, SIZE)) / 3
    ys = np.einsum("kij,kj->ki", others, signals()) + 0.1 * random.normal(size=(COUNT, 8))
    stacked = Matrix(others, np.ones(1), shape=(SIZE,), mask=np.ones(1, bool))
    seconds = Batch(Observation(ys, stacked, Gaussian(np.full(1, 0.1), uncertainty=np.zeros(1))))
    firsts = Batch.of(measure(a, 0.1), matrix(a), Gaussian(0.1))
    estimator = lambda _, each: fixed @ each.y
    bars = jax.jit(lambda *pair: uq.calibrated(KEY, estimator, pair[0], seconds=pair[1]))(
        firsts, seconds
    )
    assert covered(bars, 0.9).mean() == pytest.approx(0.9, abs=0.025)
    assert_allclose(bars.mse.mean(), np.mean((bars.estimate - signals()) ** 2), rtol=0.2)


@pytest.mark.parametrize("is_fitted_with_a_mask", [False, True])
def test_a_mask_that_hides_nothing_changes_no_spread(is_fitted_with_a_mask):
    whole = Observation(signals()[0], operators.identity(SIZE), Gaussian(0.1))
    masked = whole.without(np.zeros(SIZE, bool))
    count = spread.features(masked if is_fitted_with_a_mask else whole, whole.y).shape[-1]
    weights = np.random.default_rng(0).random(count)
    assert_allclose(*(spread.predict(each, whole.y, weights) for each in (whole, masked)), 1e-5)
