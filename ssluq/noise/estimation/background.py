"""Recognises a magnitude image by its empty background, whose values follow Rayleigh's law."""

import numpy as np
from scipy import ndimage

_DARKEST = 0.06
_LEAST_PIXELS = 400
# The weights of a pixel's neighbours. Its own value has no part in choosing it.
_BELL = np.array([1.0, 3, 4, 3, 1])
_AROUND = np.outer(_BELL, _BELL) * np.pad([[0]], 2, constant_values=1)


def rayleigh_sigma(blocks: np.ndarray) -> float:
    """The σ of the darkest parts of these blocks (B, 8, 8) if they are empty magnitudes, or else 0.

    Their mean fixes σ more closely than a variance does, and the background's bias depends on it.
    """
    if _DARKEST * blocks.size < _LEAST_PIXELS or blocks.min() < 0:
        return 0.0
    sums, weights = (
        ndimage.correlate(each, _AROUND[None], mode="constant")
        for each in (blocks[:8192], np.ones_like(blocks[:1]))
    )
    around = sums / weights
    values = blocks[:8192][around <= np.quantile(around, _DARKEST)].astype(float)
    if np.mean(values == 0) > 0.008:
        return 0.0
    # A little signal among the chosen pixels raises their second moment. Photon counts and speckle
    # have fewer values near zero, and more noise where they are bright.
    u, chance = values / values.mean(), 1 / np.sqrt(values.size)
    sigma, levels = np.median(values) / np.sqrt(np.log(4)), blocks.mean((1, 2))
    finest = np.mean(np.diff(np.diff(blocks, 3, axis=1), 3, axis=2) ** 2, (1, 2)) / 400
    is_rayleigh = (
        -0.01 - chance < np.mean(u**2) - 4 / np.pi < 0.08 + chance
        and abs(np.mean(values < sigma / 3) + np.expm1(-1 / 18)) < 0.004 + 0.7 * chance
        and np.quantile(finest[levels >= np.median(levels)], 0.05) < 2 * sigma**2
    )
    return float(min(sigma, values.mean() / np.sqrt(np.pi / 2))) if is_rayleigh else 0.0
