import numpy as np
import pytest
from scipy import ndimage, signal

from ssluq.errors import InputError
from ssluq.noise import (
    Clipped,
    Correlated,
    Gaussian,
    PoissonGaussian,
    estimate,
    estimate_each,
)
from ssluq.noise.estimation import blocks
from tests.noise.scenes import SHAPE, scene, stack

SMALL = 144, 139


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def noisy(rng, sigma, kernel=((1.0,),), shape=SHAPE):
    taps = np.array(kernel) / np.linalg.norm(kernel)
    return stack(scene(rng, *shape) + sigma * ndimage.correlate(rng.standard_normal(shape), taps))


def bell(width):
    return np.outer(*[signal.windows.gaussian(7, width)] * 2)


def test_white_noise_over_texture_is_accurate_and_within_its_uncertainty(rng):
    noises = [estimate(noisy(rng, 10)).noise for _ in range(8)]
    assert all(type(noise) is Gaussian for noise in noises)
    errors = np.array([noise.sigma[0] ** 2 / 100 - 1 for noise in noises])
    assert abs(errors.mean()) < 0.02
    scores = errors / [noise.uncertainty for noise in noises]
    assert 0.1 < np.sqrt(np.mean(scores**2)) < 1.7


def test_units_do_not_matter(rng):
    images = noisy(rng, 10, shape=SMALL)
    sigmas = [estimate(unit * images).noise.sigma / unit for unit in (1, 1e-8, 1e6)]
    np.testing.assert_allclose(sigmas[1:], [sigmas[0]] * 2, rtol=2e-3)


def test_channels_get_their_own_level_and_alpha_is_not_clipping(rng):
    images = np.concatenate([noisy(rng, 8), noisy(rng, 20), np.full((1, *SHAPE, 1), 999)], -1)
    fit = estimate(images)
    np.testing.assert_allclose(fit.noise.sigma, [8, 20, 0], rtol=0.03, atol=0.05)
    assert fit.levels.shape == fit.variances.shape == (15, 3)
    assert fit.clip_range == (None, None)


@pytest.mark.parametrize(("gain", "sigma", "pedestal"), [(4, 0, 0), (2, 12, 0), (4, 0, 300)])
def test_poisson_gaussian(rng, gain, sigma, pedestal):
    counts = rng.poisson(scene(rng, 448, 448) / gain)
    noise = estimate(stack(pedestal + gain * counts + rng.normal(0, sigma, counts.shape))).noise
    assert type(noise) is PoissonGaussian
    levels = np.array([60.0, 190.0])
    np.testing.assert_allclose(
        noise.variance(levels + pedestal), gain * levels + sigma**2, rtol=0.05
    )
    assert (noise.offset[0] > 250) == bool(pedestal)


def test_zero_photon_counts_are_not_clipping(rng):
    fit = estimate(stack(rng.poisson(scene(rng) / 200)))
    assert fit.clip_range == (None, None)
    assert fit.noise.gain[0] == pytest.approx(1, rel=0.05)


def test_heavy_clipping_does_not_bias_the_fit(rng):
    images = noisy(rng, 25).clip(50, 200)
    fit = estimate(images)
    assert fit.clip_range == (50, 200)
    assert fit.clipped_fraction == pytest.approx(np.isin(images, [50, 200]).mean(), rel=0.05)
    assert type(fit.noise) is Clipped and (fit.noise.low, fit.noise.high) == fit.clip_range
    assert type(fit.noise.base) is Gaussian
    assert fit.noise.base.sigma[0] == pytest.approx(25, rel=0.03)


def test_heavy_tailed_lightly_clipped_noise_has_its_recorded_variance(rng):
    clean = ndimage.gaussian_filter(scene(rng, 384, 384), 2) ** 2 / 500
    amplified = rng.gamma(rng.poisson(clean / 10), 10.0) + rng.normal(0, 3, clean.shape)
    recorded = np.minimum(amplified, np.quantile(amplified, 0.997))
    variance = estimate(stack(recorded)).noise.variance(recorded).mean()
    assert variance == pytest.approx(np.var(recorded - clean), rel=0.01)


@pytest.mark.parametrize(
    "kernel", [bell(0.5), bell(1.2), np.ones((3, 3)), np.ones((1, 5)), [[-0.2], [1], [-0.2]]]
)
def test_correlation_is_found(rng, kernel):
    fit = estimate(noisy(rng, 25, kernel))
    assert type(fit.noise) is Correlated and fit.noise.kernel.shape == (7, 7)
    assert fit.noise.base.sigma[0] == pytest.approx(25, rel=0.06)
    padded = np.pad(kernel, [((7 - n) // 2,) * 2 for n in np.shape(kernel)])
    truth = signal.correlate2d(padded, padded) / np.sum(padded**2)
    found = np.asarray(fit.noise.kernel)
    np.testing.assert_allclose(signal.correlate2d(found, found), truth, atol=0.11)
    np.testing.assert_allclose(fit.autocorrelation, truth[2:-2, 2:-2], atol=0.11)


def test_a_given_sigma_is_kept_and_correlation_still_tested(rng):
    noise = estimate(noisy(rng, 25, bell(0.7), SMALL), sigma=25).noise
    assert type(noise) is Correlated and noise.base.sigma == 25 and noise.uncertainty == 0
    assert estimate(np.zeros((1, 4, 4, 2)), sigma=2).noise.sigma.tolist() == [2, 2]


@pytest.mark.parametrize("full_shape", [False, True])
def test_unmeasured_pixels_are_ignored(rng, full_shape):
    support = rng.random(SHAPE) < 0.5
    images = np.where(support[..., None], noisy(rng, 15), np.nan)
    fit = estimate(images, ~np.isnan(images) if full_shape else support)
    assert fit.noise.sigma[0] == pytest.approx(15, rel=0.06)


def test_padding_is_ignored(rng):
    images = np.pad(noisy(rng, 10) - 125, [(0, 0), (99, 0), (0, 203), (0, 0)])
    assert estimate(images).noise.sigma[0] == pytest.approx(10, rel=0.03)


def test_large_inputs_are_subsampled(rng, monkeypatch):
    monkeypatch.setattr(blocks, "_MAX_PIXELS", 2**17)
    images = rng.normal(0, 3, (3, 600, 700, 1))
    assert len(blocks.sample(images, None).channels[0]) == 2**17 // 64
    assert estimate(images).noise.sigma[0] == pytest.approx(3, rel=0.02)


@pytest.mark.parametrize("side", [16, 28])
def test_small_files_with_one_noise_share_one_fit(rng, side):
    image = noisy(rng, 20, shape=(10 * side, 10 * side))
    files = [tile for strip in np.split(image, 10, 1) for tile in np.split(strip, 10, 2)]
    (sigma,) = {float(fit.noise.sigma[0]) for fit in estimate_each(files)}
    assert sigma == pytest.approx(20, rel=0.025)


@pytest.mark.parametrize(("sigmas", "fits"), [([10, 14, 20, 28], 4), ([20, 20, 20, 20, 35], 2)])
def test_files_that_differ_are_fitted_alone(rng, sigmas, fits):
    found = [
        fit.noise.sigma[0] for fit in estimate_each([noisy(rng, s, shape=SMALL) for s in sigmas])
    ]
    np.testing.assert_allclose(found, sigmas, rtol=0.03)
    assert len(set(found)) == fits


@pytest.mark.parametrize("odd_one_is_white", [False, True])
def test_a_file_with_another_correlation_is_set_apart(rng, odd_one_is_white):
    correlated = [odd_one_is_white] * 3 + [not odd_one_is_white]
    fits = estimate_each([noisy(rng, 25, bell(0.8 if c else 0.01), SMALL) for c in correlated])
    assert [type(fit.noise) is Correlated for fit in fits] == correlated


ROWS, COLUMNS = np.indices((96, 96))
BAD = {
    "constant": np.full((96, 96), 7.0),
    "ramp": ROWS + 2.0 * COLUMNS,
    "tiny": np.random.default_rng(0).random((6, 6)),
    "nan": np.full((96, 96), np.nan),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_images_get_one_line(name):
    with pytest.raises(InputError, match=r"^[^\n]+$"):
        estimate(stack(BAD[name]))


def test_noise_free_images_get_a_noise_that_is_doubtful_or_negligible():
    drawn = 1.0 * (np.hypot(ROWS - 48, COLUMNS - 48) < 30)
    assert estimate(stack(drawn)).noise.uncertainty > 0.5
    smooth = stack(np.sin(ROWS / 9) * np.cos(COLUMNS / 7))
    assert estimate(smooth).noise.std(smooth[0]).max() < 0.01 * smooth.std()


def test_errors_name_the_file_or_the_mask(rng):
    with pytest.raises(InputError, match="File 2 of 2"):
        estimate_each([noisy(rng, 10, shape=SMALL), stack(BAD["constant"])])
    with pytest.raises(InputError, match="mask"):
        estimate(noisy(rng, 10), np.ones((5, 5), bool))
