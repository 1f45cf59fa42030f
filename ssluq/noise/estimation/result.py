"""Turns the fits of a file's channels into one noise model, and says it in words."""

import dataclasses
import itertools

import numpy as np
from numpy.polynomial import legendre

from ssluq.errors import InputError
from ssluq.noise.clipping import FAR, Clipped
from ssluq.noise.correlation import Correlated, Mixed, Striped
from ssluq.noise.estimation import kernels, skew
from ssluq.noise.estimation.blocks import MIN_BLOCKS, SIDE, Blocks, ClipRange, Sample
from ssluq.noise.estimation.channel import ChannelFit
from ssluq.noise.estimation.defects import Defects
from ssluq.noise.estimation.given import Given, checked
from ssluq.noise.estimation.mixture import Mixture, Readings
from ssluq.noise.estimation.surface import Surface
from ssluq.noise.models import Gaussian, Noise, PoissonGaussian, Quadratic
from ssluq.noise.rician import Rician
from ssluq.noise.varying import Varying

_LIGHT_CLIPPING = 0.01
_GAUSSIAN_COUNT = 25
_BINS, _KNOTS = 16, 25

Fits = list[ChannelFit | None]  # One a channel; None where it has no noise to measure.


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
      defects: The pixels that hold no measurement.
      refusal: Why the given sigma, gain or offset was not used, or "".
    """

    noise: Noise
    description: str
    levels: np.ndarray
    variances: np.ndarray
    autocorrelation: np.ndarray
    clip_range: ClipRange
    clipped_fraction: float
    defects: Defects
    refusal: str = ""


def assemble(file: Sample, fits: Fits, given: Given, files: int) -> NoiseFit:
    """The noise of `file`, from `fits` that come from this many `files`."""
    if not any(fits) and given.sigma is None:
        raise InputError(
            "Found no noise to measure: the images are constant, noise-free or smaller than "
            f"{MIN_BLOCKS} blocks of {SIDE} × {SIDE} pixels. Give sigma if it is known."
        )
    pairs = list(zip(fits, file.channels, strict=True))
    readings = [fit.read(blocks) if fit and len(blocks) else None for fit, blocks in pairs]
    levels, variances = _curves(file, fits, readings)
    used, is_given = _with_given(file, fits, given)
    uncertainty = float(np.mean([fit.uncertainty for fit in fits if fit] or 0))
    surfaces, as_recorded, doubt = _allow_for_clipping(file, used, is_given)
    uncertainty = 0.0 if is_given and given.is_whole else float(np.hypot(uncertainty, doubt))

    noise, words = _by_intensity(surfaces, file.unit)
    if isinstance(noise, PoissonGaussian):
        skews, pedestals = np.transpose([*map(skew.of_photons, file.channels, surfaces, readings)])
        noise = noise.replace(skew=np.float32(skews), pedestal=np.float32(pedestals * file.unit))
    if is_given:
        words += f", from the given {given}"
    else:
        words += f", its variance estimated{f' from {files} files together' * (files > 1)}"
        words += f" to within {uncertainty:.1%}"
    noise, clauses = _layers(noise, file, used, surfaces, readings, as_recorded)
    if not any(fit.is_correlated for fit in used):
        clauses.append("no spatial correlation was found")
    if file.clipped_fraction:
        clauses.append(f"{file.clipped_fraction:.2%} of the values are clipped")
    for mask, name in zip(file.defects, ("missing or padding", "dead or hot"), strict=True):
        if mask.any():
            clauses.append(f"{mask.sum():,} pixel{'s are' if mask.sum() > 1 else ' is'} {name}")
    return NoiseFit(
        noise.replace(uncertainty=uncertainty),
        "; ".join([words, *clauses]) + ".",
        levels,
        variances,
        _autocorrelation(fits, readings),
        file.clip_range,
        file.clipped_fraction,
        file.defects,
        given.refusal if given and not is_given else "",
    )


def _with_given(file: Sample, fits: Fits, given: Given) -> tuple[list[ChannelFit], bool]:
    """A fit for every channel, and whether they follow what was given."""
    if given:
        stated = []
        for fit, blocks in zip(fits, file.channels, strict=True):
            fit = fit if len(blocks) else None
            line = given.completed(fit, blocks, file.unit)
            stated.append(checked(line, fit, blocks) if fit else ChannelFit(Mixture(), line))
        if all(stated):
            return stated, True  # type: ignore[return-value]
    # A channel without noise, such as alpha, gets a variance that is negligible but can divide.
    silent = Surface(np.array([1e-6 * min(fit.surface.curve[0] for fit in fits if fit)]))
    return [fit or ChannelFit(Mixture(), silent) for fit in fits], False


def _allow_for_clipping(
    file: Sample, fits: list[ChannelFit], is_given: bool
) -> tuple[list[Surface], bool, float]:
    """The surfaces, whether they are of the clipped values, and the error that clipping adds."""
    surfaces, retained, is_skewed = [fit.surface for fit in fits], np.ones(len(fits)), False
    for c, (surface, blocks) in enumerate(zip(surfaces, file.channels, strict=True)):
        if len(blocks):
            variance = surface.at(blocks)
            retained[c] = np.average(blocks.retained, weights=variance + 1e-300)
            is_skewed |= np.quantile(variance, 0.97) < _GAUSSIAN_COUNT * surface.gain**2
    # `Clipped` assumes Gaussian tails, which a few photons do not have. If little is clipped,
    # such noise is better described as it was recorded, less the variance of its lost tails.
    if is_skewed and not is_given and file.clipped_fraction < _LIGHT_CLIPPING:
        pairs = zip(surfaces, retained, strict=True)
        return [dataclasses.replace(s, curve=s.curve * share) for s, share in pairs], True, 0.0
    return surfaces, False, (1 - retained.mean()) / 10


def _by_intensity(surfaces: list[Surface], unit: float) -> tuple[Noise, str]:
    constant, slope, curvature = np.transpose([np.append(s.curve, [0, 0])[:3] for s in surfaces])
    centre = np.array([surface.centre for surface in surfaces])

    def scaled(values: np.ndarray) -> np.ndarray:
        return (values * unit).astype(np.float32)

    if curvature.any():
        sigma, bend = scaled(np.sqrt(constant)), curvature.astype(np.float32)
        words = f"Noise whose variance is quadratic in the intensity, with sigma {_listed(sigma)} "
        words += f"at {_listed(scaled(centre))} and a curvature of {_listed(bend)}"
        return Quadratic(sigma, scaled(slope), bend, scaled(centre)), words
    intercept = constant - slope * centre
    sigma = scaled(np.sqrt(np.maximum(intercept, 0)))
    if not slope.any():
        return Gaussian(sigma), f"Gaussian noise with sigma {_listed(sigma)}"
    gain, offset = scaled(slope), scaled(np.maximum(-intercept, 0) / np.where(slope, slope, 1))
    words = f"Poisson-Gaussian noise with gain {_listed(gain)} and "
    words += f"offset {_listed(offset)}" if offset.all() else f"sigma {_listed(sigma)}"
    return PoissonGaussian(gain, sigma, offset), words


def _layers(
    noise: Noise,
    file: Sample,
    fits: list[ChannelFit],
    surfaces: list[Surface],
    readings: list[Readings | None],
    as_recorded: bool,
) -> tuple[Noise, list[str]]:
    """The noise inside each wrapper that it needs, and a clause for each."""
    clauses = []
    if any(surface.places.size > 1 or surface.frames.size > 1 for surface in surfaces):
        knots = np.linspace(-1, 1, _KNOTS)
        places = np.dstack([np.exp(legendre.leggrid2d(knots, knots, s.places)) for s in surfaces])
        frames = np.stack([np.resize(surface.frames, file.frames) for surface in surfaces], 1)
        noise = Varying(noise, places.astype(np.float32), frames.astype(np.float32))
        for factors, where in ((places, "over the field"), (frames, "between frames")):
            if (ratio := np.sqrt(np.divide(*np.quantile(factors, [0.98, 0.02])))) > 1:
                clauses.append(f"its level varies by {ratio:.2f}× {where}")
    if any(fit.is_correlated for fit in fits):
        kernel = np.dstack([kernels.kernel(fit.mixture.taps) for fit in fits]).astype(np.float32)
        noise = Correlated(noise, kernel if len(fits) > 1 else kernel[..., 0])  # type: ignore[arg-type]
        lags = np.mean([kernels.correlation(fit.mixture.taps) for fit in fits], axis=0)
        clauses.append(
            f"adjacent pixels correlate by {lags[0, 1]:.2f} across and {lags[1, 0]:.2f} down"
        )
    if (between := _channel_correlation(file.channels, readings)) is not None:
        values, vectors = np.linalg.eigh(between)
        root = vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T
        noise = Mixed(noise, np.float32(root / np.linalg.norm(root, axis=1, keepdims=True)))  # type: ignore[arg-type]
        clauses.append(
            f"channels correlate by up to {np.abs(between - np.eye(len(between))).max():.2f}"
        )
    if any(surface.is_rician for surface in surfaces):
        noise = Rician(noise, np.float32([0 if s.is_rician else -FAR for s in surfaces]))  # type: ignore[arg-type]
        clauses.append("the values are magnitudes, so it is Rician")
    if file.clipped_fraction and not as_recorded:
        ends = zip(file.clip_range, (-FAR, FAR), strict=True)
        noise = Clipped(noise, *(np.float32(far if end is None else end) for end, far in ends))
    if file.stripes.any():
        stds = (np.sqrt(file.stripes) * file.unit).astype(np.float32)
        noise = Striped(noise, *stds)
        named = zip(stds, ("rows", "columns"), strict=True)
        clauses += [f"{lines} have offsets of {_listed(std)}" for std, lines in named if std.any()]
    return noise, clauses


def _channel_correlation(
    channels: list[Blocks], readings: list[Readings | None]
) -> np.ndarray | None:
    """The channels' correlation matrix, if it is more than their shared texture explains."""
    matrix, is_needed = np.eye(len(channels)), False
    read = [(c, channels[c], each) for c, each in enumerate(readings) if each]
    for (c, a, of_a), (d, b, of_b) in itertools.combinations(read, 2):
        _, i, j = np.intersect1d(a.number, b.number, return_indices=True)
        weights = of_a.weights[i] * of_b.weights[j]
        u, v = (
            np.sign(blocks.coefficients[k]) * np.sqrt(np.maximum(each.ratios[k], 0) * weights)
            for blocks, each, k in ((a, of_a, i), (b, of_b, j))
        )
        if weights.sum() > 1:
            matrix[c, d] = matrix[d, c] = np.vdot(u, v) / np.linalg.norm(u) / np.linalg.norm(v)
            texture = np.average(of_a.texture[i] + of_b.texture[j], weights=weights.sum(1))
            is_needed |= abs(matrix[c, d]) > 0.02 + 4 / np.sqrt(weights.sum()) + min(texture, 0.8)
    return matrix if is_needed else None


def _curves(file: Sample, fits: Fits, readings: list[Readings | None]) -> np.ndarray:
    """The intensity and the measured variance in bins of blocks, less place and frame."""
    count = np.clip(max(map(len, file.channels)) // 32, 1, _BINS)
    curves = np.full((2, count, len(fits)), np.nan)
    for c, (fit, blocks, each) in enumerate(zip(fits, file.channels, readings, strict=True)):
        if fit and each:
            variance = each.variance / fit.surface.factor(blocks)
            points = np.array([blocks.level * file.unit, variance * file.unit**2])
            for k, rows in enumerate(
                np.array_split(np.argsort(blocks.level), min(count, len(blocks)))
            ):
                curves[:, k, c] = np.average(points[:, rows], 1, each.weight[rows])
    return curves


def _autocorrelation(fits: Fits, readings: list[Readings | None]) -> np.ndarray:
    """As the flat blocks show it, with their texture taken out."""
    spectra = [
        kernels.dct_spectrum(fit.mixture.taps)
        * ((each.weights * each.ratios).sum(0) + 1e-6)
        / (each.weights.sum(0) + 1e-6)
        for fit, each in zip(fits, readings, strict=True)
        if fit and each
    ]
    return kernels.autocorrelation(np.mean(spectra or [np.ones(SIDE**2)], axis=0))


def _listed(values: np.ndarray) -> str:
    low, high = f"{values.min():.3g}", f"{values.max():.3g}"
    return low if low == high else f"{low} to {high} by channel"
