"""Fits the variance of one channel's noise as a line in the intensity."""

import dataclasses
from typing import NamedTuple

import numpy as np

from ssluq.noise import kernels, spectrum
from ssluq.noise.blocks import ACROSS, DOWN, Blocks

MIN_BLOCKS = 8
_CLIPPING_LIMITS = 0.2, 0.65  # Shares of a block; the correction worsens from one to the other.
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
    """The blocks with little clipping, or with more where that would leave out too many."""
    quarter, most = np.quantile(blocks.clipped, [0.25, 0.75])
    return blocks[blocks.clipped <= max(np.clip(most, *_CLIPPING_LIMITS), quarter)]


def fit_line(blocks: Blocks, shape: np.ndarray) -> Line:
    """Alternates between separating noise from texture and regressing the noise on intensity."""
    mean_level, blocks = blocks.level.mean(), lightly_clipped(blocks)
    line = _first_guess(blocks, shape)
    for _ in range(3):
        variance = line.at(blocks.level)
        table = spectrum.tabulate(blocks, variance * blocks.retained, shape)
        fit = spectrum.split(table, shape, slack=0.02 if len(shape) else 0.0)
        readings = _read(blocks, table, fit)
        was_flat, line = not line.gain, _regress(readings, variance, mean_level)
        if was_flat and not line.gain and abs(fit.scale - 1) < 0.5:
            break

    share = np.average(readings.share, weights=readings.weight)
    # Texture as flat as the noise cannot be seen, but it grows with the texture that can, and
    # missing pixels alias more of it. The constants are set on natural images.
    seen = (1 - share) * (blocks.present[:, 1:].mean()) ** -0.5
    texture_error = 0.2 * seen + 2 * seen**2
    uncertainty = np.sqrt(max(fit.error, line.uncertainty) ** 2 + texture_error**2)
    bins = np.array_split(np.argsort(blocks.level), np.clip(len(blocks) // 32, 1, _BINS))
    points = np.array([readings.level, readings.variance])
    levels, variances = np.transpose(
        [np.average(points[:, b], 1, readings.weight[b]) for b in bins]
    )
    return Line(line.gain, line.intercept, float(uncertainty), float(share), levels, variances)


def _first_guess(blocks: Blocks, shape: np.ndarray) -> Line:
    """A rough line through the quiet blocks of each intensity."""
    noise = kernels.dct_spectrum(shape)
    band = noise * (DOWN + ACROSS) ** 2
    rough = blocks.energy @ band / np.maximum(blocks.present @ (band * noise), 1e-12)
    bins = np.array_split(np.argsort(blocks.level), np.clip(len(blocks) // 64, 1, _BINS))
    levels = np.array([blocks.level[b].mean() for b in bins])
    quiet = np.array([np.quantile((rough / blocks.retained)[b], 0.25) for b in bins]) + 1e-30
    if len(bins) > 3 and np.ptp(levels) > 0:
        gain, intercept = np.polyfit(levels, quiet, 1, w=quiet.min() / quiet)
        if gain * levels.std() > 0.1 * quiet.mean():
            return Line(gain, intercept)
    return Line(0.0, float(np.median(quiet)))


class _Readings(NamedTuple):
    """What each block says the variance is, how much that counts, and its share of noise."""

    level: np.ndarray
    variance: np.ndarray
    weight: np.ndarray
    share: np.ndarray


def _read(blocks: Blocks, table: spectrum.Table, fit: spectrum.Split) -> _Readings:
    """Averages each block's coefficients, less their texture, by how far each can be trusted."""
    trust = fit.precision / np.maximum(table.precision, 1e-300) * fit.share**2
    cells = table.classes[:, spectrum.PARITY], np.arange(len(spectrum.PARITY))
    weights = trust[cells] * blocks.present
    weight = weights.sum(axis=1) + 1e-30
    energy = np.einsum("bj,bj,bj->b", weights, blocks.energy, (fit.scale / fit.total)[cells])
    share = np.einsum("bj,bj->b", weights, fit.share[cells]) / weight
    variance = energy / weight / blocks.retained
    return _Readings(blocks.level, variance, weight * blocks.retained, np.maximum(share, 1e-3))


def _regress(readings: _Readings, variance: np.ndarray, mean_level: float) -> Line:
    """The line through the readings, or their mean if its slope may be an accident."""
    level, measured, weight, share = readings
    # Weights of 1 / variance, not its square, make the fitted and measured totals agree. That
    # total is what SURE subtracts, and it then shares its sampling error with the residual.
    precision = weight / variance
    precision /= precision.sum()
    centre, mean = precision @ level, precision @ measured
    spread = precision @ (level - centre) ** 2
    leverage = precision * (level - centre) / max(spread, 1e-300)
    gain = leverage @ measured
    residual = measured - mean - gain * (level - centre)
    # Texture and grain also vary with intensity, so a slope must stand out from theirs as well.
    texture_gain = abs(leverage @ (measured * (1 / share - 1)))
    least = (0.03 + precision @ (1 - share)) * mean / np.sqrt(max(spread, 1e-300))
    if gain <= max(4 * np.linalg.norm(leverage * residual), texture_gain, least):
        return Line(0.0, float(np.average(measured, weights=weight)))
    reach = mean_level - centre
    sampling = np.linalg.norm((precision + reach * leverage) * residual)
    error = np.hypot(sampling, 1.5 * reach * texture_gain) / abs(mean + gain * reach)
    return Line(float(gain), float(mean - gain * centre), float(error))
