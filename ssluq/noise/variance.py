"""Fits the variance of one channel's noise as a line in the intensity."""

import dataclasses

import numpy as np

from ssluq.noise import kernels, spectrum
from ssluq.noise.blocks import Blocks

MIN_BLOCKS = 8
_HEAVILY_CLIPPED = 0.2  # Beyond this share of a block, its level and variance are both unsafe.
_BINS = 16


@dataclasses.dataclass(frozen=True)
class Line:
    """variance = intercept + gain · intensity.

    Attributes:
      gain: Zero unless the data call for it.
      intercept: May be negative.
      uncertainty: The relative standard error of the mean variance.
      noise_share: The part of the measured energy that was noise rather than texture.
      levels: Mean intensity of each bin of blocks.
      variances: The variance measured in each bin.
    """

    gain: float
    intercept: float
    uncertainty: float = 0.0
    noise_share: float = 1.0
    levels: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))
    variances: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))

    def at(self, level: np.ndarray) -> np.ndarray:
        """The variance at these levels, kept positive so that it can divide."""
        variance = self.intercept + self.gain * level
        return np.maximum(variance, 0.02 * np.abs(variance).mean())


def lightly_clipped(blocks: Blocks) -> Blocks:
    """The blocks whose clipping can be corrected for, or else the least clipped quarter."""
    return blocks[blocks.clipped <= max(_HEAVILY_CLIPPED, np.quantile(blocks.clipped, 0.25))]


def fit_line(blocks: Blocks, shape: np.ndarray) -> Line:
    """Alternates between separating noise from texture and regressing the noise on intensity."""
    all_levels, blocks = blocks.level, lightly_clipped(blocks)
    line = _first_guess(blocks, shape)
    for _ in range(3):
        variance = line.at(blocks.level)
        table = spectrum.tabulate(blocks, variance * blocks.retained, shape)
        fit = spectrum.split(table, shape)
        # Each coefficient, less its texture, estimates the variance; weigh it by how well.
        trust = fit.precision / np.maximum(table.precision, 1e-300) * fit.share**2
        cells = table.classes[:, spectrum.PARITY], np.arange(len(spectrum.PARITY))
        weights = trust.astype(np.float32)[cells] * blocks.present
        weight = weights.sum(axis=1, dtype=float) + 1e-30
        energy = np.einsum("bj,bj,bj->b", weights, blocks.energy, (fit.scale / fit.total)[cells])
        measured = energy / weight / blocks.retained
        weight *= blocks.retained
        share = np.average(fit.share, weights=fit.precision * fit.share**2)
        was_flat = not line.gain
        line = _regress(blocks.level, measured, weight, variance, share, all_levels)
        if was_flat and not line.gain and abs(fit.scale - 1) < 0.5:
            break

    texture_error = _TEXTURE_DOUBT * (1 - share)
    uncertainty = np.sqrt(max(fit.error, line.uncertainty) ** 2 + texture_error**2)
    order = np.argsort(blocks.level)
    bins = np.array_split(order, np.clip(len(blocks) // 32, 1, _BINS))
    levels, variances = np.array(
        [np.average([blocks.level[b], measured[b]], axis=1, weights=weight[b]) for b in bins]
    ).T
    return Line(line.gain, line.intercept, float(uncertainty), float(share), levels, variances)


_TEXTURE_DOUBT = 0.5


def _first_guess(blocks: Blocks, shape: np.ndarray) -> Line:
    """A rough line through the quiet blocks of each intensity."""
    noise = kernels.dct_spectrum(shape)
    band = noise * (spectrum.DOWN + spectrum.ACROSS) ** 2
    rough = blocks.energy @ band / np.maximum(blocks.present @ (band * noise), 1e-12)
    bins = np.array_split(np.argsort(blocks.level), np.clip(len(blocks) // 64, 1, _BINS))
    levels = np.array([blocks.level[b].mean() for b in bins])
    quiet = np.array([np.quantile((rough / blocks.retained)[b], 0.25) for b in bins]) + 1e-30
    if len(bins) > 3 and np.ptp(levels) > 0:
        gain, intercept = np.polyfit(levels, quiet, 1, w=quiet.min() / quiet)
        if gain * levels.std() > 0.1 * quiet.mean():
            return Line(gain, intercept)
    return Line(0.0, float(np.median(quiet)))


def _regress(
    level: np.ndarray,
    measured: np.ndarray,
    weight: np.ndarray,
    variance: np.ndarray,
    noise_share: float,
    all_levels: np.ndarray,
) -> Line:
    """The line through the measured variances, or their mean if its slope may be an accident."""
    # Weights of 1 / variance, not its square, make the fitted and measured totals agree. That
    # total is what SURE subtracts, and it then shares its sampling error with the residual.
    precision = weight / variance
    precision /= precision.sum()
    centre, mean = precision @ level, precision @ measured
    spread = precision @ (level - centre) ** 2
    leverage = precision * (level - centre) / max(spread, 1e-300)
    gain = leverage @ measured
    residual = measured - mean - gain * (level - centre)
    # Leftover texture and grain also vary with intensity, so a slope must be large as well as sure.
    swing = gain * np.sqrt(spread) / mean
    if gain < 4 * np.linalg.norm(leverage * residual) or swing < 0.03 + 1.0 * (1 - noise_share):
        return Line(0.0, float(np.average(measured, weights=weight)))
    reach = all_levels.mean() - centre
    error = np.linalg.norm((precision + reach * leverage) * residual) / abs(mean + gain * reach)
    return Line(float(gain), float(mean - gain * centre), float(error))
