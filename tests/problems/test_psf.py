"""Measured kernels lose their background, and exact ones are only scaled."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage, special

from ssluq.errors import InputError
from ssluq.problems.psf import clean_psf


def radius(side, shift=0.0):
    return np.hypot(*(np.indices((side, side)) - side // 2 - shift))


def gaussian(side, width, shift=0.0):
    return np.exp(-0.5 * (radius(side, shift) / width) ** 2)


def lanczos(shift):
    x = np.arange(-5, 6) - shift
    line = np.sinc(x) * np.sinc(x / 6)
    return np.outer(line, line)


def shake():
    path = np.cumsum(np.random.default_rng(0).normal(size=(2, 60)), 1)
    return np.histogram2d(*path, bins=15)[0]


EXACT = {
    "box": np.ones((9, 9)),
    "small box": np.ones((3, 3), np.uint8),
    "disc": radius(11) <= 5,
    "disc that fills the edge": radius(11) <= 6.5,
    "row": np.ones((1, 9)),
    "diagonal": np.eye(9),
    "shake": shake(),
    "random": np.random.default_rng(0).random((9, 9)),
    "lorentzian": 1 / (1 + radius(21) ** 2),
    "airy": (special.j1(radius(21, 0.3)) / radius(21, 0.3)) ** 2,
    "lanczos": lanczos(0.3),
    "unsharp mask": 3 * gaussian(11, 1) - 0.2 * gaussian(11, 3),
    "sharpening": np.array([[-1, -1, -1], [-1, 9, -1], [-1, -1, -1]]),
    "rounded": np.round(255 * gaussian(9, 2)).astype(np.uint8),
    "off centre": gaussian(12, 3, 0.7),
} | {f"gaussian {width}": gaussian(9, width) for width in (0.5, 1.4, 2, 3, 5, 20)}


@pytest.mark.parametrize("name", EXACT)
def test_an_exact_kernel_is_only_scaled(name):
    kernel, words = clean_psf(EXACT[name])
    assert_allclose(kernel, EXACT[name] / EXACT[name].sum(), rtol=1e-6, atol=1e-12)
    assert "offset" not in words


@pytest.mark.parametrize(("side", "offset"), [(41, 140), (15, 140), (41, 0), (41, -30)])
def test_a_measured_kernel_blurs_as_the_true_one(side, offset):
    random = np.random.default_rng(side)
    light = 7000 * gaussian(side, 1.2, 0.2) + 200 * gaussian(side, 2.5)
    measured = offset + random.poisson(light) + 10 * random.normal(size=light.shape)
    kernel, words = clean_psf(measured)
    assert kernel.min() == 0 and kernel.sum() == pytest.approx(1)
    assert np.abs(kernel - light / light.sum()).sum() < 0.04
    assert float(words.split()[6]) == pytest.approx(offset, abs=4)
    scene = ndimage.gaussian_filter(random.normal(size=(96, 96)), 2)
    found, true = (ndimage.convolve(scene, each) for each in (kernel, light / light.sum()))
    assert np.std(found - true) < 0.015 * np.std(true)


@pytest.mark.parametrize("light", [gaussian(9, 1.4), gaussian(21, 2), np.pad(shake(), 2)])
def test_an_offset_without_noise_is_removed(light):
    kernel, words = clean_psf(100 + 1000 * light / light.max())
    assert_allclose(kernel, light / light.sum(), atol=2e-4)
    assert "offset of 100" in words and "noise" not in words


def test_a_kernel_that_sums_to_zero_is_refused():
    with pytest.raises(InputError, match="sum to zero"):
        clean_psf([[1, -1]])
