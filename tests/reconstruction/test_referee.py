"""Hidden pixels as a referee: of filters, of checkpoints and of the noise model."""

import dataclasses
import io

import jax
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from ssluq import Observation, noise, operators, reconstruction
from ssluq.problems import resampling
from ssluq.problems.scans import guard_of
from ssluq.reconstruction import referee, verdict
from ssluq.reconstruction.passes import Frame
from ssluq.reconstruction.ripple import Ripple
from tests.reconstruction.jobs import scene

SIGMA, SHAPE = 0.1, (128, 128)
CLEAN = scene(0, SHAPE)
WHITE = np.random.default_rng(1).normal(size=SHAPE)
NOISY = CLEAN + SIGMA * WHITE


def observed(y, sigma=SIGMA):
    y = np.float32(y[..., None])
    return Observation(y, operators.identity(y.shape), noise.Gaussian(sigma))


@pytest.mark.parametrize("guard", [(0, 0), (0, 1), (1, 1)])
def test_a_held_out_residual_is_that_of_a_filter_with_a_hole(guard):
    weights = np.exp(-np.sum(np.square(np.indices((19, 19)) - 9), 0) / (2 * 1.5**2))
    weights[9 - guard[0] : 10 + guard[0], 9 - guard[1] : 10 + guard[1]] = 0
    sums, totals = (
        ndimage.correlate(each, weights, mode="constant") for each in (NOISY, 0 * NOISY + 1)
    )
    residual = referee.GaussianFilter(1.5).held_out(observed(NOISY), guard)
    np.testing.assert_allclose(residual[..., 0], NOISY - sums / totals, atol=1e-4)


def test_the_guard_covers_the_neighbours_that_share_noise():
    across = noise.Correlated(noise.Gaussian(1.0), np.array([[0.2, 1, 0.2]]))
    assert [guard_of(each) for each in (across.base, across)] == [(0, 0), (0, 1)]


@pytest.mark.parametrize("claimed", [SIGMA, 3 * SIGMA])
def test_a_filter_outranks_the_input_and_a_network_that_games_sure(claimed):
    plain = referee.GaussianFilter(1.2)

    def gaming(key, observation):
        return 2 * plain(key, observation) - observation.y

    def rank(estimator):
        return jax.jit(referee.rank, static_argnums=(0, 3))(
            estimator, jax.random.key(0), observed(NOISY, claimed), (0, 0)
        )

    assert rank(plain) < min(rank(gaming), rank(lambda _, each: each.y))


def held_out(y, claimed=SIGMA):
    (scan,) = reconstruction.image_scans({"a": NOISY}, sigma=SIGMA)
    scan = dataclasses.replace(
        scan, ys=np.float32(y[None, ..., None]), noise=noise.Gaussian(claimed)
    )
    frame = Frame(scan, 0, scan.tiles(512), np.array(True), 0.9, 0)
    tested = verdict.HeldOut(frame, referee.GaussianFilter(1.0), (0, 0))
    return tested.overstated(0.15 * SIGMA**2 / frame.unit**2)


def test_hidden_pixels_say_where_the_model_claims_too_much_noise():
    corner = (np.indices(SHAPE) < 32).all(0)
    assert held_out(NOISY) == ""
    assert held_out(NOISY, 1.4 * SIGMA).startswith("Hidden pixels show less noise than")
    assert "at some place" in held_out(CLEAN + SIGMA * WHITE * ~corner)
    assert "at some intensity" in held_out(CLEAN + SIGMA * WHITE * np.where(CLEAN < 0.5, 0.7, 1.3))


def has_ripple(y):
    ripple = Ripple(*y.shape)
    ripple.add(
        np.float64(y[..., None]), np.ones(y.shape, bool), tuple(slice(0, n) for n in y.shape)
    )
    return ripple.is_found


def test_compression_and_interpolation_ripple_and_noise_does_not():
    file, noisy = (
        io.BytesIO(),
        np.tile(CLEAN, (2, 2)) + np.random.default_rng(0).normal(0, 0.05, (256, 256)),
    )
    Image.fromarray(np.uint8(200 * noisy)).save(file, "JPEG", quality=60)
    assert has_ripple(np.asarray(Image.open(file)))
    assert has_ripple(ndimage.zoom(noisy, 1.1, order=1))
    for random in map(np.random.default_rng, range(30)):
        spots = 3000 * ndimage.gaussian_filter(1.0 * (random.random(SHAPE) < 0.002), 2)
        assert not has_ripple(random.poisson(spots))
        assert not has_ripple(random.normal(CLEAN, SIGMA))


@pytest.mark.parametrize(
    "enlarge",
    [
        lambda image: ndimage.zoom(image, 2, order=1),
        lambda image: ndimage.zoom(image, 1.5, order=1),
        lambda image: image.repeat(3, 0).repeat(2, 1),
    ],
)
def test_the_samples_of_an_enlarged_image_are_recovered(enlarge):
    image = enlarge(NOISY)[..., None]
    found = resampling.find(image)
    np.testing.assert_allclose(found.samples(image)[..., 0], NOISY, atol=1e-4)
    np.testing.assert_allclose(found(found.samples(image)), image, atol=1e-4)


def test_the_mosaic_of_a_demosaiced_image_is_recovered():
    sites = np.add(*np.indices(SHAPE) % 2)[..., None] == np.arange(3)
    tent = np.outer([1.0, 2, 1], [1, 2, 1])[..., None]
    sums, totals = (ndimage.convolve(each * sites, tent) for each in (NOISY[..., None], 1.0))
    image = np.where(sites, NOISY[..., None], sums / totals)
    found = resampling.find(image)
    np.testing.assert_array_equal(found.samples(image)[..., 3], NOISY[1::2, 1::2])
    np.testing.assert_allclose(
        found(found.samples(image))[2:-2, 2:-2], image[2:-2, 2:-2], atol=1e-6
    )


def test_plain_images_are_not_taken_for_resampled_ones():
    for image in (NOISY[..., None], np.dstack([NOISY] * 3), np.dstack([NOISY, NOISY.T, -WHITE])):
        assert resampling.find(image) is None
