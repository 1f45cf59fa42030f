"""Measures how much more skewed photon noise is than pure counts of the same gain."""

import numpy as np
from scipy import signal

from ssluq.noise.estimation.blocks import DCT, SIDE, Blocks
from ssluq.noise.estimation.mixture import Readings
from ssluq.noise.estimation.surface import Surface

# It removes the image, and unlike a finer difference it keeps most of the noise's third moment.
_LAPLACIAN = np.array([[[0, -1, 0], [-1, 4, -1], [0, -1, 0]]]) / 4
# That of pulses whose heights are exponential, as in an EMCCD.
_MOST = 1.5


def of_photons(blocks: Blocks, surface: Surface, readings: Readings | None) -> float:
    """μ₃ / (gain · variance), drawn towards 1 as far as chance explains the difference."""
    if readings is None or not surface.gain or blocks.whole.sum() < 2:
        return 1.0
    weight, blocks = readings.quiet_weight[blocks.whole], blocks[blocks.whole]
    pixels = DCT.T @ blocks.coefficients.reshape(-1, SIDE, SIDE) @ DCT
    detail = signal.convolve(pixels, _LAPLACIAN, "valid")
    second, third = (np.mean(detail**k, (1, 2)) / np.sum(_LAPLACIAN**k) for k in (2, 3))
    counts = weight * surface.gain * surface.factor(blocks) * second
    ratio = weight @ third / counts.sum()
    error = np.linalg.norm(weight * third - ratio * counts) / counts.sum()
    return float(np.clip(1 + (ratio - 1) / (1 + (error / 0.25) ** 2), 1, _MOST))
