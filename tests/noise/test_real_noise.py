"""The kinds of noise and the faults that labs' files have, each against what was simulated."""

import numpy as np
import pytest
from scipy import ndimage

from ssluq import operators
from ssluq.noise import (
    Correlated,
    Mixed,
    PoissonGaussian,
    Rician,
    Striped,
    Varying,
    estimate,
    estimate_each,
)
from ssluq.noise.models import innermost, layer
from tests.noise.scenes import SHAPE, scene, stack

RADIUS = np.hypot(*(np.indices(SHAPE) - 94)) / 94


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def assert_variance(noise, noisy, clean, where=True, rel=0.06):
    modelled = np.asarray(noise.variance(stack(noisy)[0]))[..., 0]
    actual = np.mean((noisy - clean) ** 2, where=where)
    assert np.mean(modelled, where=where) == pytest.approx(actual, rel=rel)


def test_photon_noise_with_a_gain_an_offset_and_correlation(rng):
    clean = 100 + scene(rng, 384, 384)
    shot = 20 * rng.poisson((clean - 100) / 20) + 100 - clean
    noisy = clean + ndimage.correlate1d(shot, np.array([0.1, 1, 0.1]) / np.sqrt(1.02))
    fit = estimate(stack(noisy))
    assert type(fit.noise) is Correlated
    assert fit.autocorrelation[4, 5] == pytest.approx(0.2, abs=0.02)
    assert fit.noise.base.gain[0] == pytest.approx(20, rel=0.06)
    assert fit.noise.base.offset[0] == pytest.approx(100, abs=8)
    assert_variance(fit.noise, noisy, clean, rel=0.02)


@pytest.mark.parametrize(("is_multiplied", "skew"), [(False, 1.0), (True, 1.5)])
def test_the_skew_of_photon_noise(rng, is_multiplied, skew):
    counts = rng.poisson(scene(rng, 384, 384) / 15)
    noisy = (rng.gamma(counts) if is_multiplied else counts) + rng.normal(0, 0.2, counts.shape)
    noise = innermost(estimate(stack(noisy)).noise)
    assert noise.skew[0] == pytest.approx(skew, abs=0.08)


def test_steins_identity_holds_for_multiplied_photons(rng):
    y, noise = rng.gamma(rng.poisson(10, 10**6)), PoissonGaussian(2.0, skew=1.5)
    weight = noise.stein_weight(y, 10.0)
    assert np.mean(weight * (y - 10)) == pytest.approx(np.mean((y - 10) ** 3) / 2, rel=0.03)


@pytest.mark.parametrize(
    "noise", [PoissonGaussian(1.0, 3.0), PoissonGaussian(1.0, 0, -9, pedestal=9)]
)
def test_read_noise_adds_no_third_moment_to_steins_weight(rng, noise):
    y = rng.poisson(4, 4 * 10**6) + rng.normal(0, 3, 4 * 10**6)
    assert np.mean(noise.stein_weight(y, np.array(4.0)) * (y - 4)) == pytest.approx(4 / 2, rel=0.03)


def test_the_third_moment_shows_read_noise_that_an_offset_hides(rng):
    counts = rng.poisson(scene(rng, 768, 768) / 15)
    noise = innermost(estimate(stack(100 + counts + rng.normal(0, 3, counts.shape))).noise)
    assert noise.offset[0] == pytest.approx(91, abs=1.5)
    assert noise.offset[0] + noise.pedestal[0] == pytest.approx(100, abs=2.5)


@pytest.mark.parametrize("seed", range(4))
def test_photons_on_black_are_not_taken_for_texture(seed):
    rng = np.random.default_rng(seed)
    clean = 3000 * ndimage.gaussian_filter(1.0 * (rng.random(SHAPE) < 0.002), 2)
    noise = estimate(stack(rng.poisson(clean))).noise
    assert noise.variance(stack(clean)[0]).mean() == pytest.approx(clean.mean(), rel=0.25)


def test_noise_that_varies_over_the_field(rng):
    clean = scene(rng)
    noisy = clean + (8 + 25 * np.exp(-2 * RADIUS**2)) * rng.normal(size=SHAPE)
    noise = estimate(stack(noisy)).noise
    for where in (RADIUS < 0.4, RADIUS > 0.9):
        assert_variance(noise, noisy, clean, where, rel=0.15)


def test_noise_that_varies_between_frames_of_one_scene(rng):
    sigmas = np.array([8.0, 16, 32])
    noisy = scene(rng) + sigmas[:, None, None] * rng.normal(size=(3, *SHAPE))
    noise = estimate(noisy[..., None]).noise
    assert type(noise) is Varying
    np.testing.assert_allclose(noise.base.sigma * np.sqrt(noise.frames[:, 0]), sigmas, rtol=0.05)


@pytest.mark.parametrize("axis", [0, 1])
def test_stripes(rng, axis):
    offsets = np.expand_dims(rng.normal(0, 6, SHAPE[axis]), 1 - axis)
    noise = estimate(stack(scene(rng) + offsets + rng.normal(0, 15, SHAPE))).noise
    assert type(noise) is Striped and noise.base.sigma[0] == pytest.approx(15, rel=0.03)
    found = np.ravel([noise.rows, noise.columns])
    np.testing.assert_allclose(found, 6 * np.eye(2)[axis], rtol=0.2)


def test_speckle(rng):
    clean = scene(rng)
    noisy = clean * rng.gamma(8, 1 / 8, SHAPE)
    noise = estimate(stack(noisy)).noise
    for where in (clean < 90, clean > 160):
        assert_variance(noise, noisy, clean, where, rel=0.1)


def test_magnitudes(rng):
    clean = scene(rng) * (RADIUS < 0.8)
    real, imaginary = rng.normal(0, 15, (2, *SHAPE))
    noise = estimate(stack(np.hypot(clean + real, imaginary))).noise
    assert type(noise) is Rician and noise.base.sigma[0] == pytest.approx(15, rel=0.04)


def test_noise_that_channels_share(rng):
    common, *own = rng.normal(0, 15, (3, *SHAPE))
    clean = ndimage.gaussian_filter(scene(rng), 2)
    mixing = layer(estimate(np.dstack([clean + common + each for each in own])[None]).noise, Mixed)
    assert (mixing.mixing @ mixing.mixing.T)[0, 1] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    ("value", "fault"), [(0, "blank"), (np.nan, "blank"), (0, "faulty"), (4095, "faulty")]
)
def test_borders_and_defects_are_found_exactly(rng, value, fault):
    where = RADIUS > 0.95 if fault == "blank" else rng.random(SHAPE) < 0.003
    noisy = np.round(600 + 4 * scene(rng) + rng.normal(0, 60, SHAPE))
    fit = estimate(stack(np.where(where, value, noisy)))
    np.testing.assert_array_equal(getattr(fit.defects, fault)[0], where)
    np.testing.assert_array_equal(fit.defects.measured[0], ~where)
    assert fit.noise.sigma[0] == pytest.approx(60, rel=0.04)


def test_files_from_three_instruments_keep_their_own_gains(rng):
    gains = [3, 20, 50]
    files = [stack(gain * rng.poisson(scene(rng) / 20)) for gain in gains]
    found = [innermost(fit.noise).gain[0] for fit in estimate_each(files)]
    np.testing.assert_allclose(found, gains, rtol=0.08)


@pytest.mark.parametrize(
    ("given", "is_kept"),
    [
        ({"gain": 4, "offset": 100}, True),
        ({"gain": 4}, True),
        ({"offset": 100}, True),
        ({"gain": 5, "offset": 100}, False),
        ({"gain": 12}, False),
        ({"sigma": 22}, False),
    ],
)
def test_given_photon_noise_is_checked(rng, given, is_kept):
    clean = 100 + scene(rng)
    noisy = 100 + 4 * rng.poisson((clean - 100) / 4)
    fit = estimate(stack(noisy), **given)
    assert bool(fit.refusal) != is_kept
    assert_variance(fit.noise, noisy, clean)


@pytest.mark.parametrize("sigma", [16, 20, 24])
def test_a_given_sigma_is_checked(rng, sigma):
    fit = estimate(stack(scene(rng) + rng.normal(0, 20, SHAPE)), sigma=sigma)
    assert bool(fit.refusal) == (sigma != 20)
    assert fit.noise.sigma[0] == pytest.approx(20, rel=0.02)


@pytest.mark.parametrize("width", [0.55, 0.7])
def test_blurred_noise_keeps_its_faint_high_frequencies(rng, width):
    def spectrum(kernel):
        return np.abs(np.fft.fft2(kernel / np.linalg.norm(kernel), (16, 16))) ** 2

    kernel = np.asarray(operators.gaussian_kernel(width))
    coloured = ndimage.convolve(rng.normal(0, 15, SHAPE), kernel / np.linalg.norm(kernel))
    clean = ndimage.gaussian_filter(scene(rng), 1.5)
    found, true = (
        spectrum(layer(estimate(stack(clean + coloured)).noise, Correlated).kernel),
        spectrum(kernel),
    )
    assert np.abs(np.log(found / true))[true > 0.03].max() < 0.4
