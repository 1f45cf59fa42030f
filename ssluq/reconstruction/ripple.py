"""Finds noise that swells and fades along an axis, as block compression and interpolation leave."""

import numpy as np
from scipy import ndimage

from ssluq.problems.tiling import Window

_BANDS, _LEAST_LINES, _JPEG_BLOCK = 8, 48, 8
_LOWEST_FREQUENCY, _LEAST_AMPLITUDE = 0.1, 0.06
# Noise passes these powers in about one image of 10,000: anywhere, and at a JPEG's frequencies.
_ANYWHERE, _AT_BLOCKS = 22, 14


class Ripple:
    """For each row and each column, the energy of the finest detail over that around it.

    It is kept in bands across the image. A ripple is the same in all, and chance is not.
    """

    def __init__(self, height: int, width: int) -> None:
        self._profiles = [np.zeros((2, size, _BANDS)) for size in (height, width)]

    def add(self, y: np.ndarray, measured: np.ndarray, window: Window) -> None:
        """Counts the pixels (h, w, C) of a `window`."""
        whole = ndimage.minimum_filter(measured, 3)
        for axis, profile in enumerate(self._profiles):
            lines = np.moveaxis(y, axis, 0)
            energy = np.square(np.diff(np.diff(lines, axis=0), 2, axis=1)).sum(-1)
            counted = np.moveaxis(whole, axis, 0)[:-1, 1:-1]
            ratio = np.minimum(energy / np.maximum(ndimage.uniform_filter(energy, 16), 1e-12), 6)
            first, across = window[axis].start, window[1 - axis].start + np.arange(energy.shape[1])
            bands = np.eye(_BANDS)[across * _BANDS // len(self._profiles[1 - axis][0])]
            profile[:, first : first + len(energy)] += np.stack([counted, counted * ratio]) @ bands

    @property
    def is_found(self) -> bool:
        return any(_has_ripple(*profile) for profile in self._profiles)


def _has_ripple(counts: np.ndarray, sums: np.ndarray) -> bool:
    if len(counts) < _LEAST_LINES or not sums.any():
        return False
    length = _JPEG_BLOCK * len(counts)
    bands = np.fft.rfft(sums - counts * sums.sum() / counts.sum(), length, axis=0)
    total = bands.sum(1)
    chance = ndimage.uniform_filter1d(_BANDS * bands.var(1, ddof=1), 8 * _JPEG_BLOCK)
    needed = np.where(np.arange(len(total)) % len(counts), _ANYWHERE, _AT_BLOCKS) * chance
    is_ripple = (abs(total) ** 2 > needed) & (2 * abs(total) > _LEAST_AMPLITUDE * sums.sum())
    return bool(is_ripple[int(_LOWEST_FREQUENCY * length) :].any())
