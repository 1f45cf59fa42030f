"""Fits the noise of one channel: its correlation and its variance, in turns."""

import dataclasses
import functools

import numpy as np
from scipy import optimize

from ssluq.noise.estimation import kernels, mixture, surface
from ssluq.noise.estimation.blocks import MIN_BLOCKS, Blocks, some
from ssluq.noise.estimation.mixture import Mixture, Readings
from ssluq.noise.estimation.surface import Surface

# Models are chosen on a sample of the blocks, and then fitted to more.
_CHOOSING, _FITTING = 1024, 8192
_MIN_WHOLE_BLOCKS, _COST_OF_ALL_TAPS = 32, 30
_MOST_TEXTURE, _LINE_SHARE = 0.9, 0.85
# The error of the variance that remains on large real images.
_LEAST_ERROR = 0.006

# The taps that are free: none, the nearest, those along a scanned line as well, and all.
_WHITE, _NEAREST, _ANY = kernels.REACH < 0, kernels.REACH == 1, kernels.REACH > 0
_SCANNED = _ANY & (np.arange(kernels.QUADRANT)[:, None] == 0)
_ACROSS, _DOWN = _NEAREST & _SCANNED, _NEAREST & ~_SCANNED
_BELL = np.array([1, 0.5, 0.04, 0])
_SMOOTH = Mixture(np.array(np.log(3)), np.outer(_BELL, _BELL))
# Grain passes for noise that is uneven or correlated. So for each block, a richer model must gain
# this much log-likelihood times the share of texture. These are set on natural images.
SHORT_GRAIN, _WIDE_GRAIN, _UNEVEN_GRAIN = 1.0, 1.0, 1.5
# A short filter that changes the log variance by more than a little needs clear evidence. A wide
# one can also mimic a faint, smooth image, which has no texture.
_SMALL_CHANGE, _CLEAR_GRAIN, _WIDE_GAIN = 0.15, 2.5, 0.55
# What faint texture gains a free filter over a Gaussian blur, for each block.
_BLUR_ALLOWANCE = 0.15
# The noise would absorb the texture of the quieter blocks, unless that is tied closer to the rest.
_NARROW_SPREAD = np.array(1.8)


@dataclasses.dataclass(frozen=True)
class ChannelFit:
    """The noise of one channel.

    Attributes:
      sampling_error: The relative standard error of the mean variance that is due to chance.
      texture_error: That due to texture, which can only raise the estimate.
      lenient: The fit before flat texture had a class, to which a louder file is noisier.
    """

    mixture: Mixture
    surface: Surface
    sampling_error: float = 0.0
    texture_error: float = 0.0
    lenient: "ChannelFit | None" = None

    @property
    def uncertainty(self) -> float:
        return float(np.hypot(self.sampling_error, self.texture_error))

    @property
    def is_correlated(self) -> bool:
        return bool(self.mixture.taps[_ANY].any())

    def read(self, blocks: Blocks) -> Readings:
        return mixture.read(self.mixture, blocks, self.surface.at(blocks))


def fit(
    blocks: Blocks, *, is_positive: bool, is_one_file: bool, rayleigh: float = 0.0
) -> ChannelFit | None:
    """The fit, or None if there is no noise to measure.

    A `rayleigh` σ settles the variances. See `surface.choose` for the other options.
    """
    if len(blocks) < MIN_BLOCKS:
        return None
    few, many = (blocks[some(len(blocks), most)] for most in (_CHOOSING, _FITTING))

    def resurfaced(mix: Mixture, last: Surface, blocks: Blocks) -> tuple[Mixture, Surface]:
        if rayleigh:
            return mix, last
        readings = mixture.read(mix, blocks, last.at(blocks))
        found = surface.choose(
            blocks, readings, last, is_positive=is_positive, is_one_file=is_one_file
        )
        return mix._replace(log_scale=np.zeros(())), found

    # A strong correlation would mislead a fit of white noise, so the first variances allow for one.
    variances = (
        Surface(np.array([rayleigh**2]), is_rician=True)
        if rayleigh
        else surface.first_guess(blocks)
    )
    mix, _ = _choose_correlation(Mixture(), few, variances)
    for part in (few, many):
        mix, variances = resurfaced(mix, variances, part)
        mix, _ = mixture.fit(mix, few, variances.at(few), _ANY & (mix.taps != 0), 10)
    mix, variances = resurfaced(mix, variances, many)
    mix, lenient = mix._replace(strictness=np.ones(())), ChannelFit(mix, variances)
    if not rayleigh:
        mix, variances = _constant_if_as_good(mix, few, variances)
    mix, doubt = _choose_correlation(mix, many, variances)
    mix, whole = mix._replace(spread=_NARROW_SPREAD), many[many.whole]
    mix, free, more_doubt = _restarted_as_blur(mix, whole, variances)
    doubt += more_doubt
    last = whole if mix.taps[_ANY].any() else many
    mix, _ = mixture.fit(mix, last, variances.at(last), free, 30)
    mix, variances = resurfaced(mix, variances, blocks)

    variance = variances.at(blocks)
    readings = mixture.read(mix, blocks, variance)
    weight = readings.quiet_weight / (readings.quiet_weight @ variance)
    texture = np.sum(weight * variance * readings.texture)
    if texture > _MOST_TEXTURE or variance.mean() < (1e-5 * np.ptp(blocks.level)) ** 2:
        return None
    # Texture as flat as the noise cannot be seen, but it grows with the texture that can, and
    # missing pixels alias more of it. The constants are set on natural images.
    seen = (not rayleigh) * texture * blocks.present[:, 1:].mean() ** -0.5
    # What only the strict model calls texture could still be noise.
    doubt += max(np.log(lenient.surface.at(blocks).mean() / variance.mean()), 0) / 4
    sampling = np.linalg.norm(weight * (readings.variance - variance))
    return ChannelFit(
        mix,
        variances,
        float(sampling),
        float(np.hypot(_LEAST_ERROR, 0.15 * seen + seen**2 + doubt)),
        lenient,
    )


def _restarted_as_blur(
    found: Mixture, blocks: Blocks, variances: Surface
) -> tuple[Mixture, np.ndarray, float]:
    """This fit or one that starts from a Gaussian blur, its free taps, and the doubt that adds.

    A filter that grew from its nearest taps gets stuck with a zero in its response, and a denoiser
    keeps the noise there. A free filter takes faint texture for noise and a pure blur errs the
    other way, so where texture could explain its lead their mean is used.
    """
    nearest, free = kernels.correlation(found.taps)[[1, 0], [0, 1]], _ANY & (found.taps != 0)
    if nearest.min() <= 0 or not (free[1:].any() and free[:, 1:].any()):
        return found, free, 0.0
    blocks = blocks[some(len(blocks), _CHOOSING)]
    variance = variances.at(blocks)

    @functools.cache
    def blurred(factor: float) -> tuple[Mixture, float]:
        taps = np.outer(*map(kernels.bell, factor * nearest))
        start = Mixture(taps=taps, strictness=found.strictness, spread=found.spread)
        return mixture.fit(start, blocks, variance, _WHITE, 30)

    best = optimize.minimize_scalar(
        lambda factor: blurred(factor)[1], bounds=(0.8, 1.4), options={"xatol": 0.005}
    )
    blur, cost = blurred(best.x)
    grown, lower = mixture.fit(blur, blocks, variance, _ANY, 40)
    if mixture.fit(found, blocks, variance, free, 30)[1] < lower + _COST_OF_ALL_TAPS:
        return found, free, 0.0
    if cost - lower < _COST_OF_ALL_TAPS:
        return blur, _WHITE, 0.0
    if cost - lower > _BLUR_ALLOWANCE * len(blocks):
        return grown, _ANY, 0.0
    doubt = abs(float(grown.log_scale - blur.log_scale)) / 2
    return grown._replace(taps=(grown.taps + blur.taps) / 2), _WHITE, doubt


def _constant_if_as_good(mix: Mixture, blocks: Blocks, found: Surface) -> tuple[Mixture, Surface]:
    """Texture with a flat spectrum passes for uneven noise, until it has a class of its own."""
    constant = Surface(np.quantile(found.at(blocks), [0.2]))
    (plain, cost), (uneven, lower) = (
        mixture.fit(mix, blocks, each.at(blocks), _WHITE, 30) for each in (constant, found)
    )
    texture = mixture.read(plain, blocks, constant.at(blocks)).texture.mean()
    is_uneven = cost - lower > _UNEVEN_GRAIN * texture * len(blocks)
    return (uneven, found) if is_uneven else (plain, constant)


def _choose_correlation(last: Mixture, blocks: Blocks, variances: Surface) -> tuple[Mixture, float]:
    """The mixture with the fewest taps that the blocks call for, and the doubt that is left."""

    def fitted(
        start: Mixture, free: np.ndarray, part: Blocks, most: int = 25
    ) -> tuple[Mixture, float]:
        return mixture.fit(
            start._replace(strictness=last.strictness), part, variances.at(part), free, most
        )

    if blocks.whole.sum() < _MIN_WHOLE_BLOCKS:
        return fitted(last, _WHITE, blocks)[0], 0.0
    blocks = blocks[blocks.whole]
    few = blocks[some(len(blocks), _CHOOSING)]

    def texture(mix: Mixture) -> float:
        return float(mixture.read(mix, few, variances.at(few)).texture.mean())

    was_wide, doubt = last.taps[1:, 1:].any(), 0.0
    best, cost = fitted(
        Mixture() if was_wide else last._replace(taps=kernels.WHITE), _WHITE, blocks
    )
    for stage in ((_ACROSS, _DOWN, _NEAREST), (_SCANNED,)):
        *lines, both = (fitted(best, free | _ANY & (best.taps != 0), blocks) for free in stage)
        line = min(lines, key=lambda each: each[1], default=both)
        # Electronics correlate along one axis. A little correlation along both is mostly grain.
        is_line = cost - line[1] > _LINE_SHARE * (cost - both[1])
        richer, lower = line if is_line else both
        evidence = (cost - lower - 12) / (texture(best) * len(blocks))
        change = abs(float(richer.log_scale - best.log_scale))
        if evidence < (SHORT_GRAIN if is_line and change < _SMALL_CHANGE else _CLEAR_GRAIN):
            doubt = change / 2 * (evidence > SHORT_GRAIN)
            break
        best, cost = richer, lower
    if not (was_wide or best.taps[_ANY].any() or doubt or texture(best) > 0.3):
        return best, doubt
    wide, lower = fitted(last if was_wide else _SMOOTH, _ANY, few, 60)
    gain = (fitted(best, _WHITE, few)[1] - lower - _COST_OF_ALL_TAPS) / len(few)
    if gain < _WIDE_GAIN + _WIDE_GRAIN * texture(wide):
        return best, doubt
    return fitted(wide, _ANY, blocks)[0], 0.7 * texture(wide)
