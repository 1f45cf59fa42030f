"""Chooses and fits a noise model from noisy images alone."""

import dataclasses
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from ssluq.errors import InputError
from ssluq.noise import correlation
from ssluq.noise.blocks import SIDE, Blocks, ClipRange, Sample, pool, sample
from ssluq.noise.clipping import FAR, Clipped
from ssluq.noise.correlation import Correlation
from ssluq.noise.models import Correlated, Gaussian, Noise, PoissonGaussian
from ssluq.noise.variance import MIN_BLOCKS, Line, fit_line

_LIGHT_CLIPPING = 0.01
_GAUSSIAN_COUNT = 25
_MIN_NOISE_SHARE = 0.1
_CLEAR_NOISE_SHARE = 0.7
# In standard errors from the pooled fit: of the median file, and of one that is fitted alone.
_TYPICAL_DISAGREEMENT = 1.3
_OUTLIER = 5.0

Lines = list[Line | None]  # One a channel; None where it has no noise to measure.


@dataclasses.dataclass(frozen=True)
class NoiseFit:
    """A noise model, and what it was read from.

    Attributes:
      noise: The simplest model that the data support, with parameters shaped (C,).
      description: One sentence for a report.
      levels: Mean intensity of each bin of blocks, (bins, C).
      variances: The noise variance measured in each bin, (bins, C).
      autocorrelation: Of the noise as measured, at lags −4 to 4, (9, 9).
      clip_range: The lowest and highest value, each None unless values pile up there.
      clipped_fraction: The share of the measured entries at those values.
    """

    noise: Noise
    description: str
    levels: np.ndarray
    variances: np.ndarray
    autocorrelation: np.ndarray
    clip_range: ClipRange
    clipped_fraction: float


def estimate(
    images: np.ndarray, support: np.ndarray | None = None, sigma: float | None = None
) -> NoiseFit:
    """Estimates the noise that `images` share.

    Args:
      images: (N, H, W, C), in any units. Complex data has two real channels.
      support: The measured entries: bool, (H, W) or shaped like `images`.
      sigma: A known Gaussian noise level. Correlation is still looked for.

    Raises:
      InputError: If the images are constant, noise-free or too small, and `sigma` is not given.
    """
    return estimate_each([images], [support], sigma)[0]


def estimate_each(
    files: Sequence[np.ndarray],
    supports: Sequence[np.ndarray | None] | None = None,
    sigma: float | None = None,
    names: Sequence[str] | None = None,
) -> list[NoiseFit]:
    """Estimates the noise of each file, as `estimate` does, sharing what the files have in common.

    Files that agree get one pooled model, and the others their own. Correlation is decided for
    all files together, except for those that clearly differ. Errors use the files' `names`.
    """
    supports = [None] * len(files) if supports is None else supports
    samples = [sample(np.asarray(f), s) for f, s in zip(files, supports, strict=True)]
    fits = {}
    for channels in {len(file.channels) for file in samples}:
        alike = {i: file for i, file in enumerate(samples) if len(file.channels) == channels}
        for i, (lines, found, sharers) in _fit_folder(alike).items():
            try:
                fits[i] = _result(samples[i], lines, found, sigma, sharers)
            except InputError as error:
                name = names[i] if names else f"File {i + 1} of {len(files)}"
                raise InputError(f"{name}: {error}") from None
    return [fits[i] for i in range(len(files))]


def _fit_folder(files: dict[int, Sample]) -> dict[int, tuple[Lines, Correlation, int]]:
    """Each file's variances and correlation, and the number of files that they come from."""
    common, own = correlation.detect_each({i: file.channels for i, file in files.items()})
    lines = {i: _fit(file.channels, own.get(i, common)) for i, file in files.items()}
    rest = {i: file for i, file in files.items() if i not in own and any(map(len, file.channels))}
    members, pooled = _agreeing(rest, lines, common)
    return {
        i: (pooled, common, len(members)) if i in members else (lines[i], own.get(i, common), 1)
        for i in files
    }


def _fit(channels: list[Blocks], found: Correlation) -> Lines:
    return [fit_line(b, found.shape) if len(b) >= MIN_BLOCKS else None for b in channels]


def _agreeing(
    samples: dict[int, Sample], lines: dict[int, Lines], found: Correlation
) -> tuple[set[int], Lines]:
    """The files that share one noise, and its fit. They must be most of the files."""
    members = set(samples)
    pooled: Lines = []
    while len(members) > max(1, 0.7 * len(samples)):
        channels = zip(*(samples[i].channels for i in sorted(members)), strict=True)
        pooled = _fit([pool(parts) for parts in channels], found)
        scores = {i: _disagreement(samples[i], lines[i], pooled) for i in members}
        if np.median(list(scores.values())) > _TYPICAL_DISAGREEMENT:
            break
        outliers = {i for i in members if scores[i] > _OUTLIER}
        if not outliers:
            return members, pooled
        members -= outliers
    return set(), pooled


def _disagreement(file: Sample, own: Lines, pooled: Lines) -> float:
    """How many standard errors a file's variance is from the pooled one, at its own levels."""
    scores = [0.0]
    for blocks, line, shared in zip(file.channels, own, pooled, strict=True):
        if line and shared:
            excess = line.at(blocks.level).mean() > shared.at(blocks.level).mean()
            if excess and line.noise_share < _CLEAR_NOISE_SHARE:
                continue  # In a file that is textured all over, the excess is most likely texture.
            # A flat line says nothing about the slope, so it is compared only on average.
            parts = np.array_split(np.sort(blocks.level), 2 if line.gain else 1)
            ratios = [line.at(part).mean() / shared.at(part).mean() for part in parts]
            error = np.hypot(line.uncertainty * len(parts) ** 0.5, shared.uncertainty)
            scores.append(np.sqrt(np.mean(np.log(ratios) ** 2)) / error)
    return float(np.mean(scores[1:] or scores))


def _result(
    file: Sample, lines: Lines, found: Correlation, sigma: float | None, files: int
) -> NoiseFit:
    noise: Noise
    if sigma is None:
        noise, words, as_recorded = _model(file, lines, found)
        pooled = f" from {files} files together" if files > 1 else ""
        words += f", its variance estimated{pooled} to within {noise.uncertainty:.1%}"
    else:
        noise = Gaussian(np.full(len(lines), sigma, np.float32))
        words, as_recorded = f"Gaussian noise with the given sigma of {sigma:.3g}", False
    if found.kernel is not None:
        noise = Correlated(noise, jnp.asarray(found.kernel), uncertainty=noise.uncertainty)
    if file.clipped_fraction and not as_recorded:
        low, high = (
            np.float32(far if end is None else end)
            for end, far in zip(file.clip_range, (-FAR, FAR), strict=True)
        )
        noise = Clipped(noise, low, high, uncertainty=noise.uncertainty)
    words += f"; {found.words}"
    if file.clipped_fraction:
        words += f"; {file.clipped_fraction:.2%} of the values are clipped"

    bins = max((len(line.levels) for line in lines if line), default=0)
    levels, variances = np.full((2, bins, len(lines)), np.nan)
    for c, line in enumerate(lines):
        if line:
            levels[: len(line.levels), c] = line.levels
            variances[: len(line.levels), c] = line.variances
    clipping = file.clip_range, file.clipped_fraction
    return NoiseFit(noise, words + ".", levels, variances, found.autocorrelation, *clipping)


def _model(file: Sample, lines: Lines, found: Correlation) -> tuple[Noise, str, bool]:
    """The independent noise that was fitted, its name, and whether it allows for clipping."""
    fitted = [line for line in lines if line and _is_noise(line)]
    if not fitted:
        raise InputError(
            "Found no noise to measure: the images are constant, noise-free or smaller than "
            f"{MIN_BLOCKS} blocks of {SIDE} × {SIDE} pixels. Give sigma if it is known."
        )
    # A channel without noise, such as alpha, gets a variance that is negligible but can divide.
    silent = Line(0.0, 1e-6 * min(line.variances.mean() for line in fitted))
    gain, intercept = np.array(
        [(line.gain, line.intercept) for line in (l or silent for l in lines)]
    ).T
    uncertainty = np.hypot(np.mean([line.uncertainty for line in fitted]), found.uncertainty)

    retained = np.array(
        [
            np.average(blocks.retained, weights=line.at(blocks.level))
            if line and len(blocks)
            else 1.0
            for blocks, line in zip(file.channels, lines, strict=True)
        ]
    )
    # `Clipped` assumes Gaussian tails, which a few photons do not have. If little is clipped,
    # such noise is better described as it was recorded, less the variance of its lost tails.
    is_skewed = any(line.variances.max() < _GAUSSIAN_COUNT * line.gain**2 for line in fitted)
    as_recorded = is_skewed and file.clipped_fraction < _LIGHT_CLIPPING
    if as_recorded:
        gain, intercept = gain * retained, intercept * retained
    else:
        uncertainty = np.hypot(uncertainty, (1 - retained.mean()) / 10)

    sigma = np.sqrt(np.maximum(intercept, 0)).astype(np.float32)
    if not gain.any():
        noise = Gaussian(sigma, uncertainty=float(uncertainty))
        return noise, f"Gaussian noise with sigma {_listed(sigma)}", as_recorded
    offset = np.maximum(-intercept, 0) / np.where(gain, gain, 1)
    words = f"Poisson-Gaussian noise with gain {_listed(gain)} and "
    words += f"offset {_listed(offset)}" if offset.all() else f"sigma {_listed(sigma)}"
    parameters = gain.astype(np.float32), sigma, offset.astype(np.float32)
    return PoissonGaussian(*parameters, uncertainty=float(uncertainty)), words, as_recorded


def _is_noise(line: Line) -> bool:
    """Whether what was measured is more than leftover texture or rounding."""
    resolved = line.variances.mean() > (1e-5 * np.ptp(line.levels)) ** 2
    return bool(resolved and line.noise_share > _MIN_NOISE_SHARE)


def _listed(values: np.ndarray) -> str:
    low, high = f"{values.min():.3g}", f"{values.max():.3g}"
    return low if low == high else f"{low} to {high} by channel"
