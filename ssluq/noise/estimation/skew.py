"""The third moment of photon noise, which electron multiplication raises and read noise lacks."""

import numpy as np
from scipy import signal

from ssluq.noise.estimation.blocks import DCT, SIDE, Blocks
from ssluq.noise.estimation.mixture import Readings
from ssluq.noise.estimation.surface import Surface

# It removes the image, and unlike a finer difference it keeps most of the noise's third moment.
_LAPLACIAN = np.array([[[0, -1, 0], [-1, 4, -1], [0, -1, 0]]]) / 4
# That of pulses whose heights are exponential, as in an EMCCD.
_MOST = 1.5
# Before the data: the skew's standard deviation, and the read noise's as a share of the variance.
_PRIOR = np.array([0.25, 0.5])


def of_photons(blocks: Blocks, surface: Surface, readings: Readings | None) -> tuple[float, float]:
    """The skew and the pedestal of `PoissonGaussian`, from μ₃ = skew · gain · (variance − read).

    They are drawn towards 1 and 0 as far as chance explains the difference.
    """
    counted = blocks.whole & (blocks.clipped == 0)
    if readings is None or not surface.gain or counted.sum() < 2:
        return 1.0, 0.0
    weight, blocks = readings.quiet_weight[counted], blocks[counted]
    pixels = DCT.T @ blocks.coefficients.reshape(-1, SIDE, SIDE) @ DCT
    detail = signal.convolve(pixels, _LAPLACIAN, "valid")
    second, third = (np.mean(detail**k, (1, 2)) / np.sum(_LAPLACIAN**k) for k in (2, 3))
    factor = surface.factor(blocks)
    variance = surface.at(blocks) / factor
    typical = np.average(variance, weights=weight)
    stated = max(float(surface.at_level(np.zeros(()))), 0)  # The model's own σ².
    terms = np.stack([1 - stated / variance, -typical / variance])
    design, instruments = surface.gain * factor * second * terms, weight * terms
    instruments *= variance / (variance + 0.2 * typical) ** 3

    # The model's variance is the instrument, since a block's own shares its luck with `third`.
    slopes, misfit = instruments @ design.T, third - design[0]
    scores = instruments * (misfit - np.linalg.lstsq(slopes, instruments @ misfit)[0] @ design)
    shared = np.diag(_PRIOR**2) @ slopes.T
    gain = shared @ np.linalg.pinv(slopes @ shared + scores @ scores.T)
    excess, read = gain @ instruments @ misfit
    skew = float(np.clip(1 + excess, 1, _MOST))
    # What the limits take from the skew, the read noise makes up at a typical level.
    read = read * typical + (skew - 1 - excess) * (typical - stated)
    return skew, float(max(read / skew, -stated) / surface.gain)
