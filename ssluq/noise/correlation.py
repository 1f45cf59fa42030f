"""Decides whether noise is spatially correlated, and how."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from ssluq.noise import kernels, spectrum
from ssluq.noise.blocks import SIDE, Blocks, pool
from ssluq.noise.variance import fit_line, lightly_clipped

_MIN_BLOCKS = 32
_MIN_BLOCKS_ALONE = 256  # For a file to be set apart from its folder.
_EVIDENCE = 50.0  # In units of deviance.
_MIN_CORRELATION = 0.04


@dataclasses.dataclass(frozen=True)
class Correlation:
    """The correlation of a noise.

    Attributes:
      shape: Its parameters (see `kernels`); empty for white noise.
      kernel: The filter that makes it from white noise, or None.
      autocorrelation: As measured, (9, 9).
      uncertainty: The relative error of the variance that comes from not knowing the shape.
      words: A clause for the report.
    """

    shape: np.ndarray
    kernel: np.ndarray | None
    autocorrelation: np.ndarray
    uncertainty: float
    words: str


def detect(groups: Sequence[Blocks]) -> Correlation:
    """The one correlation of several channels or files, whose variances may differ."""
    groups = [whole for blocks in groups if len(whole := _whole(blocks))]
    if sum(map(len, groups)) < _MIN_BLOCKS:
        words = "too few whole blocks to test for correlation, so it is taken as white"
        return Correlation(kernels.WHITE, None, np.pad([[1.0]], 4), 0.0, words)
    # A variance fitted as if the noise were white can be far off, so the first look does without.
    blocks = pool([b.scaled(_quiet_energy(b) * b.retained) for b in groups])
    table = spectrum.tabulate(blocks, np.ones(len(blocks)), kernels.WHITE)
    white, best = spectrum.split(table, kernels.WHITE), spectrum.best_correlated(table)
    doubt, words = 0.0, "no spatial correlation was found"
    if _strength(best.shape) > _MIN_CORRELATION:
        # Flat blocks are found better once the noise's spectrum is roughly known.
        second = _tabulate(groups, best.shape)
        best = spectrum.best_correlated(second)
        gained = spectrum.split(second, kernels.WHITE).misfit - best.misfit
        # Grain and compression in the image itself pass for a weak correlation, the more so
        # the more texture there is in even its flattest parts.
        grain = 3 + 250 * (1 - np.average(best.share, weights=best.precision * best.share**2))
        if gained > _EVIDENCE and gained * _strength(best.shape) > grain:
            return _correlated(second, best)
        if gained > _EVIDENCE:
            doubt = _strength(best.shape)
            words = f"a possible correlation of {doubt:.2f} was taken for image texture"
    measured = kernels.autocorrelation(spectrum.measured_spectrum(table, white))
    return Correlation(kernels.WHITE, None, measured, doubt, words)


def _correlated(table: spectrum.Table, fit: spectrum.Split) -> Correlation:
    lags = kernels.correlation(fit.shape)
    words = f"adjacent pixels correlate by {lags[0, 1]:.2f} across and {lags[1, 0]:.2f} down"
    measured = kernels.autocorrelation(spectrum.measured_spectrum(table, fit))
    kernel = kernels.kernel(fit.shape).astype(np.float32)
    return Correlation(fit.shape, kernel, measured, fit.error, words)


def detect_each(files: dict[int, list[Blocks]]) -> tuple[Correlation, dict[int, Correlation]]:
    """The correlation of a folder, and by index those of the files that clearly differ from it."""
    common = detect([blocks for channels in files.values() for blocks in channels])
    if len(files) == 1:
        return common, {}
    own = {i: found for i, file in files.items() if (found := _dissent(file, common.shape))}
    if own:
        common = detect([b for i, channels in files.items() if i not in own for b in channels])
    return common, own


def _dissent(channels: Sequence[Blocks], shape: np.ndarray) -> Correlation | None:
    """A file's own correlation, if it explains the file far better than `shape` does."""
    groups = [whole for blocks in channels if len(whole := _whole(blocks))]
    if sum(map(len, groups)) < _MIN_BLOCKS_ALONE:
        return None
    table = _tabulate(groups, shape)
    shared = spectrum.split(table, shape)
    if shared.misfit - spectrum.split(table, kernels.STARTS[0], fit_shape=True).misfit < _EVIDENCE:
        return None
    own = detect(groups)
    gap = np.abs(kernels.correlation(own.shape) - kernels.correlation(shape)).max()
    gained = shared.misfit - spectrum.split(table, own.shape).misfit
    return own if gained > 3 * _EVIDENCE and gap > 0.15 else None


def _whole(blocks: Blocks) -> Blocks:
    """The blocks with no pixel missing: only they have a true DCT spectrum."""
    whole = blocks[blocks.present.sum(axis=1) == SIDE**2 - 1]
    return lightly_clipped(whole) if len(whole) else whole


def _tabulate(groups: Sequence[Blocks], shape: np.ndarray) -> spectrum.Table:
    blocks = pool([b.scaled(fit_line(b, shape).at(b.level) * b.retained) for b in groups])
    return spectrum.tabulate(blocks, np.ones(len(blocks)), shape)


def _quiet_energy(blocks: Blocks) -> float:
    return float(np.quantile(blocks.energy.mean(axis=1) / blocks.retained, 0.1))


def _strength(shape: np.ndarray) -> float:
    return float(np.abs(kernels.correlation(shape).ravel()[1:]).max())
