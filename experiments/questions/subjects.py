"""Real images with structures put in, and their measurements. Images are (H, W, C)."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage, signal

from experiments import common, mri_scan, scoring
from ssluq import operators, reconstruction
from ssluq.reconstruction import Result

_SPACING, _SIDE = 32, 384
_CENTRAL_LINES, _LESIONS = 16, 20
SAMPLINGS = [(4, "random"), (4, "equispaced"), (6, "random"), (6, "equispaced")]


class Subject(NamedTuple):
    """A reconstruction beside its truth.

    Attributes:
      labels: The structures that were put in, numbered from 1.
      inside: Where the object is.
      floor: The variance of the noise that the truth itself holds.
    """

    result: Result
    truth: np.ndarray
    labels: np.ndarray
    inside: np.ndarray
    floor: float = 0.0


def _reconstructed(scans: list[reconstruction.Scan]) -> Result:
    return scoring.reconstruct_all(reconstruction.fit(scans, minutes=0), scans)[0]


def backgrounds(setting: common.Setting, count: int) -> Iterator[tuple]:
    """Windows of the microscopy references, at a mean of 5 to 50 photons; each with a generator.

    A light blur takes out the camera noise that a reference still holds.
    """
    random, images = np.random.default_rng(setting.seed), setting.images("microscopy/reference")
    for name in random.permutation(list(images))[: 1 if setting.quick else count]:
        side = min(_SIDE, *images[name].shape[:2])
        top, left = random.integers(np.subtract(images[name].shape[:2], side - 1))
        image = ndimage.gaussian_filter(images[name], 0.8, axes=(0, 1))
        image = image[top : top + side, left : left + side] + 1
        yield image * np.exp(random.uniform(*np.log([5, 50]))) / image.mean(), random


def grid(side: int, random: np.random.Generator, shift: float = 0.5) -> np.ndarray:
    """Places that lie well apart."""
    line = np.arange(shift * _SPACING, side - _SPACING / 3, _SPACING)
    places = np.stack(np.meshgrid(line, line), -1).reshape(-1, 2)
    return places + random.uniform(-2, 2, places.shape)


def distances(shape: tuple[int, ...], place: np.ndarray) -> np.ndarray:
    return np.hypot(*np.ix_(np.arange(shape[0]) - place[0], np.arange(shape[1]) - place[1]))


def with_spots(background: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Gaussian spots of σ from 0.7 to 4 pixels and from 1 to 30 standard errors, and labels."""
    image, labels = background.copy(), np.zeros(background.shape[:2], int)
    for label, place in enumerate(grid(len(image), random), 1):
        width, strength = np.exp(random.uniform(np.log([0.7, 1]), np.log([4, 30])))
        spot = np.exp(-((distances(image.shape, place) / width) ** 2) / 2)
        region = spot > 0.25
        labels[region] = label
        image[..., 0] += spot * strength * np.sqrt(background[region].sum()) / spot[region].sum()
    return image, labels


def spots(setting: common.Setting, count: int, blur: float = 0.0) -> Iterator[Subject]:
    """Under photon noise, and perhaps through a Gaussian PSF of this σ."""
    kernel = np.asarray(operators.gaussian_kernel(blur)) if blur else None
    for background, random in backgrounds(setting, count):
        truth, labels = with_spots(background, random)
        mean, inner = truth, (slice(None),) * 2
        if kernel is not None:
            mean = signal.fftconvolve(truth, kernel[..., None], "valid")
            inner = (slice(len(kernel) // 2, -(len(kernel) // 2)),) * 2
        scans = reconstruction.image_scans({"spots": 1.0 * random.poisson(mean)}, kernel=kernel)
        inside = np.ones(mean.shape[:2], bool)
        yield Subject(_reconstructed(scans), truth[inner], labels[inner], inside)


def _lines(width: int, acceleration: int, kind: str, random: np.random.Generator) -> np.ndarray:
    lines = np.abs(np.arange(width) - (width - 1) / 2) < _CENTRAL_LINES / 2
    outer, count = np.flatnonzero(~lines), max(width // acceleration - _CENTRAL_LINES, 2)
    evenly = ((np.arange(count) + random.uniform()) * len(outer) / count).astype(int)
    lines[random.choice(outer, count, replace=False) if kind == "random" else outer[evenly]] = True
    return lines


def lesions(setting: common.Setting, acceleration: int, kind: str, repeat: int = 0) -> Subject:
    """Discs of 5 to 50 pixels, 15% to 60% brighter or darker, put into the measured brain.

    They enter through coil maps from the full scan, and the reconstruction estimates its own.
    """
    random = np.random.default_rng([setting.seed, acceleration, len(kind), repeat])
    full = mri_scan.undersampled(setting)[0]
    everywhere = np.ones(full.shape[:2], bool)
    maps = operators.espirit(full, everywhere)
    head = ndimage.gaussian_filter(mri_scan.combined(full, maps), (2, 2, 0))
    size = np.linalg.norm(head, axis=-1)
    inside = ndimage.binary_fill_holes(size > 0.5 * size.mean())
    free = ndimage.binary_erosion(inside, iterations=len(inside) // 20)
    labels, added = np.zeros(inside.shape, int), np.zeros_like(head)
    for label in range(1, _LESIONS + 1):
        if free.any():
            away = distances(free.shape, random.choice(np.argwhere(free)) + random.uniform(size=2))
            area = round(np.exp(random.uniform(*np.log([5, 50]))))
            disc = away <= np.sort(away, None)[area - 1]
            labels[disc], free = label, free & (away > 18)
            added[disc] = head[disc] * random.choice([-1, 1]) * random.uniform(0.15, 0.6)
    full = full + np.asarray(operators.to_complex(operators.mri(maps)(added)))
    mask = everywhere & _lines(full.shape[1], acceleration, kind, random)
    scan = reconstruction.mri_scan("brain", full * mask[..., None])
    own = operators.espirit(full * mask[..., None], mask)
    covariance = operators.noise_covariance(full, everywhere)
    floor = np.einsum("pi,ij,pj->p", own[inside].conj(), covariance, own[inside]).real.mean() / 2
    return Subject(_reconstructed([scan]), mri_scan.combined(full, own), labels, inside, floor)
