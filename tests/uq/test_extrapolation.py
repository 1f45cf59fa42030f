"""Error bars on deblurred images, whose error lies mostly where no measurement can test it."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

from ssluq import Batch, fft, operators, uq
from ssluq.networks.weighting import Weighting
from ssluq.noise import Correlated, Gaussian, PoissonGaussian
from ssluq.operators.convolution import gaussian_kernel
from ssluq.uq.calibration import extrapolation

KEY = jax.random.key(0)
COUNT, SIDE = 6, 72
SHAPE = SIDE, SIDE
OMEGA = 2 * np.pi * np.hypot(*np.meshgrid(*[np.fft.fftfreq(SIDE)] * 2))
LAWS = {
    "scene": lambda omega: np.maximum(omega, 0.1) ** -2 * np.exp(-0.1 * omega**2),
    "optics": lambda omega: 10 * np.exp(-(omega**2)),
}


def field(name):
    white = np.random.default_rng(0).normal(size=(COUNT, *SHAPE))
    return np.fft.ifft2(np.sqrt(LAWS[name](OMEGA)) * np.fft.fft2(white)).real.astype(np.float32)


def spots():
    points = np.random.default_rng(0).random((COUNT, *SHAPE)) < 0.002
    return np.float32(3000 * ndimage.gaussian_filter(1.0 * points, (0, 1.5, 1.5), mode="wrap"))


def blurred(signals, noise, factor=1):
    operator = operators.blur(gaussian_kernel(1.3), SHAPE, factor)
    return jax.jit(Batch.simulate)(KEY, signals, operator, noise)


@pytest.mark.parametrize(
    ("name", "factor", "noise"),
    [
        ("scene", 1, Gaussian(0.05)),
        ("optics", 1, Gaussian(0.05)),
        ("optics", 2, Gaussian(0.05)),
        ("optics", 1, Correlated(Gaussian(0.1), np.outer([1.0, 4, 1], [1, 4, 1]))),
    ],
)
def test_the_spectrum_is_followed_past_what_the_blur_passes(name, factor, noise):
    signals = field(name)
    found = jax.jit(extrapolation.signal_spectrum)(blurred(signals, noise, factor), 0 * signals)
    # At the last of these rings the blur passes 0.02% of the power.
    rings = np.array([8, 16, 26])
    np.testing.assert_allclose(found.true[rings], LAWS[name](2 * np.pi * rings / SIDE), rtol=0.4)


def smoother(_, observation):
    """A filter that leaves most of a scene's error in the frequencies that the blur removed."""
    transfer = np.exp(-0.5 * (1.3 * OMEGA) ** 2)
    spectrum = fft.fftn(observation.y, (0, 1)) * transfer / (transfer**2 + 0.01 * OMEGA**2)
    return fft.ifftn(spectrum, (0, 1)).real


def richardson_lucy(_, observation):
    weighting = Weighting.of(observation)
    return jax.lax.fori_loop(0, 3, lambda _, x: weighting.consistent(x, 0.3), weighting.start)


@functools.cache
def case(name):
    signals, noise, estimator = {
        "scene": (field("scene"), Gaussian(0.05), smoother),
        "spots": (spots(), PoissonGaussian(1.0), richardson_lucy),
    }[name]
    bars = jax.jit(lambda batch: uq.calibrated(KEY, estimator, batch))(blurred(signals, noise))
    return signals, bars, float(jnp.mean((bars.estimate - signals) ** 2))


@pytest.mark.parametrize("name", ["scene", "spots"])
def test_the_mse_is_within_a_decibel_and_under_its_bound(name):
    _, bars, mse = case(name)
    assert 0.15 < bars.calibration.vouched < 0.35
    assert abs(10 * np.log10(bars.mse.mean() / mse)) < 1
    assert 1.2 * mse < bars.mse_bound(0.9).mean() < 30 * mse


@pytest.mark.parametrize("name", ["scene", "spots"])
def test_intervals_cover_at_their_level_and_the_brightest_pixels_too(name):
    signals, bars, _ = case(name)
    lower, upper = jax.device_get(bars.interval(0.9))
    covered = (lower <= signals) & (signals <= upper)
    assert 0.85 < covered.mean() < 0.95
    assert 0.8 < covered[signals > np.quantile(signals, 0.9)].mean() < 0.99
