"""Simulated images with the faults and the kinds of noise that labs' files have."""

from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

SIDE = 192


class Case(NamedTuple):
    """A file's values and the truth, which is NaN where nothing is to be found.

    `settings` are flags, and a `quality` asks for a JPEG.
    """

    noisy: np.ndarray
    truth: np.ndarray
    settings: dict[str, Any] = {}  # noqa: RUF012
    quality: int | None = None


def cases(photo: np.ndarray, seed: int) -> dict[str, Case]:
    """Fifteen inputs made from one grey photograph, with values from 0 to 255."""
    random = np.random.default_rng(seed)
    x = photo[60 : 60 + SIDE, 60 : 60 + SIDE].astype(float)
    radius = np.hypot(*(np.indices(x.shape) - SIDE / 2)) / (SIDE / 2)
    pupil, counts = radius < 0.95, 500 + 4 * x
    dark, corner = np.maximum(x - np.quantile(x, 0.4), 0), x[: SIDE // 2, : SIDE // 2]
    colour = np.dstack([x, 0.8 * x + 20, 200 - 0.5 * x])

    def noisy(clean: np.ndarray, sigma: Any) -> np.ndarray:
        return clean + sigma * random.normal(size=clean.shape)

    def some_pixels(share: float) -> np.ndarray:
        return random.random(x.shape) < share

    def enlarged(image: np.ndarray) -> np.ndarray:
        return ndimage.zoom(image, 2, order=1)

    stack, sigmas = np.stack([x] * 8), np.linspace(5, 35, 8)[:, None, None]
    made = {
        "zero_border": Case(np.uint16(noisy(counts, 60) * pupil), np.where(pupil, counts, np.nan)),
        "nan_border": Case(np.where(pupil, noisy(x, 15), np.nan), np.where(pupil, x, np.nan)),
        "dead_pixels": Case(np.uint16(noisy(counts, 60) * ~some_pixels(0.005)), counts),
        "hot_pixels": Case(
            np.uint16(np.where(some_pixels(0.002), 4095, noisy(counts, 60))), counts
        ),
        "row_stripes": Case(noisy(x, 15) + noisy(np.zeros((SIDE, 1)), 6), x),
        "uneven_noise": Case(noisy(x, 5 + 25 * np.exp(-2 * radius**2)), x),
        "varying_stack": Case(noisy(stack, sigmas), stack),
        "sigma_too_high": Case(noisy(x, 20), x, {"sigma": 24.0}),
        "rician": Case(np.hypot(noisy(dark, 15), noisy(0 * dark, 15)), dark),
        "speckle": Case(x * random.gamma(8, 1 / 8, x.shape), x),
        "enlarged": Case(enlarged(noisy(corner, 15)), enlarged(corner)),
        "demosaiced": Case(_demosaiced(noisy(colour, 15)), _demosaiced(colour)),
        "jpeg_75": Case(noisy(x, 12), x, quality=75),
        "jpeg_50": Case(noisy(x, 12), x, quality=50),
    }
    spots = 3000 * ndimage.gaussian_filter(some_pixels(0.002) * 1.0, 1.5)
    kernel = np.exp(-np.sum(np.square(np.indices((9, 9)) - 4), 0) / 4)
    photons = np.uint16(random.poisson(ndimage.convolve(spots, kernel / kernel.sum())))
    made["photons_on_black"] = Case(photons, spots, {"operator": "blur", "kernel": kernel})
    return made


def _demosaiced(image: np.ndarray) -> np.ndarray:
    """Bilinear interpolation from an RGGB mosaic."""
    colours = np.add(*np.indices(image.shape[:2]) % 2)
    sampled = colours[..., None] == np.arange(3)
    weights = np.outer([1.0, 2, 1], [1, 2, 1])[..., None]
    sums, totals = (ndimage.convolve(each * sampled, weights) for each in (image, 1.0))
    return np.where(sampled, image, sums / totals)
