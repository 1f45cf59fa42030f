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
from ssluq.groups import Flips, Group, Shifts
from ssluq.noise import Gaussian
from ssluq.operators.dense import Matrix
from ssluq.uq import spectrum
from ssluq.uq.vouching import vouch

KEY = jax.random.key(0)
COUNT, SIZE = 256, 32
DISTANCE = np.minimum(np.arange(SIZE), SIZE - np.arange(SIZE))
PRIOR = circulant(np.exp(-DISTANCE / 10)).astype(np.float32)
SMOOTHER = PRIOR @ np.linalg.inv(PRIOR + 0.09 * np.eye(SIZE))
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


def measure(a, sigma, clean=None):
    clean = signals() if clean is None else clean
    return clean @ a.T + sigma * np.random.default_rng(2).normal(size=(COUNT, len(a)))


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
    assert bars.calibration.vouched < 0.5
    assert covered(bars, 0.9).mean() > 0.87
    assert decibels_off(bars) > -1


def test_half_of_the_entries_withheld_are_enough():
    bars = run(
        "subsampling", 0.3, withheld=np.random.default_rng(3).uniform(size=(COUNT, 16)) < 0.5
    )
    assert covered(bars, 0.9).mean() == pytest.approx(0.9, abs=0.04)
    assert abs(decibels_off(bars)) < 1


def test_with_nothing_withheld_there_is_no_evidence_for_a_narrow_interval():
    assert covered(run("subsampling", 0.3, withheld=~EVERYTHING), 0.9).mean() > 0.85


def test_unmeasured_entries_of_y_are_ignored():
    mask, ys = np.arange(16) % 5 != 0, measure(MATRICES["subsampling"], 0.3)
    clean, dirty = (run("subsampling", 0.3, np.where(mask, ys, v), mask=mask) for v in (0, np.nan))
    assert np.isfinite(bounds(clean, 0.9)[2]).all()
    jax.tree.map(assert_array_equal, dirty, clean)


def test_the_result_is_the_same_when_the_clean_signals_become_nans_after_simulation():
    clean = signals().copy()
    batch = jax.jit(Batch.simulate)(KEY, clean, matrix(MATRICES["subsampling"]), Gaussian(0.1))
    before = run("subsampling", 0.1, jax.device_get(batch.stacked.y))
    clean[:] = np.nan
    after = run("subsampling", 0.1, jax.device_get(batch.stacked.y))
    assert all(leaf.shape != clean.shape for leaf in jax.tree.leaves(batch))
    assert np.isfinite(after.mse).all()
    jax.tree.map(assert_array_equal, after, before)


def test_denoising_is_calibrated_without_hiding_anything():
    @jax.jit
    def denoise(ys):
        batch = Batch.of(ys, operators.identity(SIZE), Gaussian(0.3))
        return uq.calibrated(KEY, lambda _, observation: SMOOTHER @ observation.y, batch)

    bars = jax.device_get(denoise(measure(np.eye(SIZE), 0.3)))
    assert bars.calibration.vouched == 1
    assert covered(bars, 0.9).mean() == pytest.approx(0.9, abs=0.03)
    assert abs(decibels_off(bars)) < 0.5


@jax.jit
def vouched_share(a, group):
    batch = Batch.of(jnp.ones((32, 16)), operators.matrix(a), Gaussian(0.1))
    return vouch(KEY, batch, jnp.ones((32, SIZE)), group).share


def test_shifts_vouch_for_the_frequencies_that_the_operator_passes():
    assert vouched_share(MATRICES["subsampling"], Shifts()) == 1
    gain = abs(np.fft.fft(BLUR[0])) ** 2
    expected = np.mean(gain >= 0.1 * gain.mean())
    assert vouched_share(MATRICES["blurring"], Shifts()) == pytest.approx(expected, abs=2 / SIZE)


def test_without_shifts_only_the_entries_that_the_group_reaches_are_vouched_for():
    assert vouched_share(MATRICES["subsampling"], Group()) == pytest.approx(0.5, abs=0.01)
    reached = len({*KEPT, *(SIZE - 1 - KEPT)}) / SIZE
    assert vouched_share(MATRICES["subsampling"], Flips()) == pytest.approx(reached, abs=0.01)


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


def test_copies_are_given_the_power_of_the_real_signals_mean():
    a = MATRICES["gaussian"]
    faded = signals() - 0.7 * signals().mean(1, keepdims=True)
    batch = Batch.of(measure(a, 0.1), matrix(a), Gaussian(0.1))
    matched = jax.jit(spectrum.match)(KEY, batch, faded, Shifts())
    assert matched.mean(1).std() == pytest.approx(signals().mean(1).std(), rel=0.1)
