"""One frame's reconstruction, with its errors and its verdict, in the input's units."""

import dataclasses
import functools
from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ssluq import problems, uq
from ssluq.compiling import quick_jit
from ssluq.errors import InputError
from ssluq.noise import Clipped, Noise, PoissonGaussian, Rician
from ssluq.noise.models import layer
from ssluq.observation import Estimator, Observation
from ssluq.problems.scans import LocalScan, Scan, guard_of
from ssluq.problems.tiling import Window
from ssluq.reconstruction import debiasing, passes, race, referee, verdict
from ssluq.reconstruction.model import TrainedModel
from ssluq.reconstruction.passes import Frame, Pass
from ssluq.reconstruction.readout import Readout
from ssluq.uq.calibration import Foresight
from ssluq.uq.calibration.draws import ErrorField

TILE = 512
# An estimator that removes less than this share of the noise has learned to copy its input.
_COLLAPSE = 0.1
_REASONS = {
    "network": "Hidden pixels bear out the noise level, and the network beat a filter.",
    "start": "Hidden pixels bear out the noise level, and the network did best unadapted.",
    "blend": "Hidden pixels bear out the noise level, and part of the input is worth keeping.",
    "filter": "Hidden pixels bear out the noise level, and a filter beat the network.",
    "operator": "The result's residuals agree with the noise model.",
}


@dataclasses.dataclass(frozen=True)
class Result:
    """One frame's reconstruction. Everything is in the input's units.

    Attributes:
      image: x̂, real; complex values are pairs of channels.
      lower, upper: The calibrated interval for each pixel.
      error: Each pixel's root-mean-square error.
      residual: y − Ax̂, in units of the noise's standard deviation.
      mse, mse_stderr: The estimate of ‖x̂ − x‖²/n, and its standard error.
      mse_bound: A bound on that error, at the level of the intervals.
      measurement_mse: SURE's estimate of ‖A(x̂ − x)‖²/m.
      collapsed: Whether a denoiser returned its input nearly unchanged.
      input_mse: The estimated error of the input, or of the linear reconstruction.
      trusted: Whether the evidence supports the errors. If not, all of them are NaN.
      reason: Why, in one sentence.
    """

    image: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    error: np.ndarray
    residual: np.ndarray
    mse: float
    mse_stderr: float
    mse_bound: float
    measurement_mse: float
    collapsed: bool
    input_mse: float
    trusted: bool
    reason: str
    readout: Readout = dataclasses.field(repr=False, compare=False)

    @functools.cached_property
    def contradictions(self) -> uq.Contradictions:
        """Where the result disagrees with its measurements, at a false-alarm rate of 1 − level."""
        return self.readout.contradictions(self.readout.estimate)

    def measure(self, functionals: uq.Functionals) -> uq.Measurements:
        """Linear functionals of the true image, such as regions' means, with their errors."""
        functionals = self._own(functionals)
        found = self.readout.measure(functionals, self.image)
        if self.trusted:
            return found
        return found._replace(value=functionals(self.image), stderr=np.nan * found.stderr)

    def recovery(self, functionals: uq.Functionals) -> np.ndarray:
        """The share of a faint new structure, shaped like each, that the result would keep."""
        return self.readout.recovery(self._own(functionals))

    def _own(self, functionals: uq.Functionals) -> uq.Functionals:
        if functionals.shape != self.image.shape[: len(functionals.shape)]:
            raise InputError(
                f"functionals of shape {functionals.shape} do not fit {self.image.shape}"
            )
        return functionals.by_channel(self.image.shape)


class _Maps(NamedTuple):
    """The image, how far its interval reaches below and above it, and its error."""

    image: np.ndarray
    below: np.ndarray
    above: np.ndarray
    error: np.ndarray


def reconstruct(
    model: TrainedModel,
    calibration: uq.Calibration,
    scan: Scan,
    frame: int = 0,
    *,
    level: float = 0.9,
    seed: int = 0,
    tile: int = TILE,
) -> Result:
    """Reconstructs one frame of a scan, with intervals at `level`. `tile` bounds the memory."""
    scan = model.adopt(scan)
    view = Frame(scan, frame, scan.tiles(tile), model.holdout.withheld(scan, frame), level, seed)

    def network_at(window: Window) -> Estimator:
        if model.is_unadapted and isinstance(calibration, Foresight):
            return passes.Unadapted(model.nets[0])
        return model.blend(model.holdout.weights(scan, frame, window))

    if problems.BY_NAME[scan.kind].denoises:
        is_blind = model.method.needs.independent_noise
        return _denoised(view, race.run(view, network_at, calibration, is_blind), calibration)
    return _inverted(view, network_at, calibration)


def _denoised(frame: Frame, outcome: race.Outcome, calibration: uq.Calibration) -> Result:
    """The calibration says where the error lies, and the frame's own SURE how large it is."""
    scan, (result, risks) = frame.scan, (outcome.result, outcome.result.risks)
    assert isinstance(scan, LocalScan)
    measured = True if scan.mask is None else scan.mask[frame.index]
    calibrated = _mean_square(result.spread * np.sqrt(frame.weights), measured)
    for each in (result.spread, result.margin):
        each *= np.sqrt(outcome.mse / (calibrated + 1e-300))
    maps, given = _unbiased(frame, result), scan.images[frame.index]
    readout = _readout(frame, outcome.estimator_at, result, calibration, maps)
    # The input also errs by its bias, as magnitudes do.
    bias = _mean_square((maps.image - result.image) * np.sqrt(frame.weights), measured)
    input_mse = (risks.noise + bias) * frame.unit**2
    maps = _in_own_units(scan, maps)
    if scan.resampling:
        maps, measured, input_mse = _resampled(frame, outcome, maps, input_mse)
    else:
        blank = scan.blank(frame.index)
        for each, value in zip(maps, (given[blank], *[0 * given[blank]] * 3), strict=True):
            each[blank] = value
    mse = _mean_square(maps.error, measured)
    stderr = mse * outcome.stderr / outcome.mse
    bound = mse + max(NormalDist().inv_cdf(frame.level), 0) * stderr
    collapsed = risks.misfit < _COLLAPSE * risks.noise
    figures = mse, stderr, bound, risks.sure * frame.unit**2, input_mse
    return _result(
        maps, result.residual, figures, collapsed, outcome.reason, outcome.winner, readout
    )


def _inverted(
    frame: Frame, network_at: Callable[[Window], Estimator], calibration: uq.Calibration
) -> Result:
    result = passes.run(frame, network_at, calibration)
    scan, uncertainty = frame.scan, float(frame.scan.noise.uncertainty)  # type: ignore[arg-type]
    reason = verdict.impossible(result.risks, uncertainty)
    problem = problems.BY_NAME[scan.kind]
    if problem.footprint != "image":
        held_out = verdict.HeldOut(frame, referee.GaussianFilter(1.0), guard_of(scan.noise))
        reason = held_out.rippled() or held_out.overstated(result.risks.noise) or reason
    start = problem.baseline(scan, frame.index)
    maps = _unbiased(frame, result)
    readout = _readout(frame, network_at, result, calibration, maps)
    maps = _Maps(*(each[scan.finer(scan.interior)] for each in _in_own_units(scan, maps)))
    if not np.isfinite(maps.image).all():
        maps = maps._replace(image=start)
    maps = maps._replace(above=maps.above + _below_black(scan.noise, maps.image))
    mse = _mean_square(maps.error)
    # A posterior mean's error is orthogonal to its distance from any other estimate.
    input_mse = mse + _mean_square(maps.image - start)
    stderr, bound = (
        mse * float(calibration.doubt),
        mse * float(calibration.mse_bound(1.0, frame.level)),
    )
    figures = mse, stderr, bound, result.risks.sure * frame.unit**2, input_mse
    residual = result.residual[scan.interior]
    return _result(maps, residual, figures, False, reason, "operator", readout)


def _below_black(noise: Noise, image: np.ndarray) -> np.ndarray:
    """How far each pixel lies under the level of no photons. The truth cannot, so it is higher."""
    camera = layer(noise, PoissonGaussian)
    if camera is None:
        return np.zeros_like(image)
    gain, sigma, offset = (np.asarray(a, float) for a in (camera.gain, camera.sigma, camera.offset))
    black = np.where(gain > 0, offset - sigma**2 / np.maximum(gain, 1e-30), -np.inf)
    return np.maximum(black - image, 0).astype(image.dtype)


def _readout(
    frame: Frame,
    estimator_at: Callable[[Window], Estimator],
    result: Pass,
    calibration: uq.Calibration,
    maps: _Maps,
) -> Readout:
    """`maps` are the pass's, once unbiased."""
    slope = np.asarray(frame.scan.units.scale)
    if maps.error is not result.spread:
        slope = slope * np.fmax(maps.error / (result.spread + 1e-30), 1)
    errors = ErrorField(result.spread, calibration.spectrum, calibration.doubt)
    return Readout(frame, estimator_at, result.image, errors, slope)


def _result(
    maps: _Maps,
    residual: np.ndarray,
    figures: tuple[float, ...],
    collapsed: bool,
    fault: str,
    winner: str,
    readout: Readout,
) -> Result:
    image, below, above, error = maps
    if fault:
        below = above = error = np.full_like(image, np.nan)
    mse, mse_stderr, mse_bound, measurement_mse, input_mse = (
        np.nan if fault else float(figure) for figure in figures
    )
    return Result(
        image=image,
        lower=image - below,
        upper=image + above,
        error=error,
        residual=residual,
        mse=mse,
        mse_stderr=mse_stderr,
        mse_bound=mse_bound,
        measurement_mse=measurement_mse,
        collapsed=bool(collapsed),
        input_mse=input_mse,
        trusted=not fault,
        reason=fault or _REASONS[winner],
        readout=readout,
    )


def _mean_square(values: np.ndarray, where: np.ndarray | bool = True) -> float:
    where = np.broadcast_to(where, values.shape)
    return float(np.sum(np.square(values, dtype=float), where=where) / max(where.sum(), 1))


def _in_own_units(scan: Scan, maps: _Maps) -> _Maps:
    scale, offset = scan.units
    return _Maps(maps.image * scale + offset, *(each * scale for each in maps[1:]))


def _unbiased(frame: Frame, result: Pass) -> _Maps:
    scan, maps = frame.scan, _Maps(result.image, result.margin, result.margin, result.spread)
    is_biased = layer(scan.noise, Clipped) or layer(scan.noise, Rician)
    if not is_biased or problems.BY_NAME[scan.kind].footprint != "pixel":
        return maps
    moved = np.empty((4, *result.image.shape), np.float32)
    one_sided = NormalDist().inv_cdf(frame.level) / NormalDist().inv_cdf((1 + frame.level) / 2)
    for window, core, inner in frame.tiles:
        noise = frame.observation(window).noise
        parts = debiasing.signal(noise, *(each[window] for each in result[:3]), max(one_sided, 0.0))
        moved[:, *core] = np.asarray(parts)[:, *inner]
    return _Maps(*moved)


def _resampled(
    frame: Frame, outcome: race.Outcome, maps: _Maps, input_mse: float
) -> tuple[_Maps, bool, float]:
    """From the original samples back to the image that was given."""
    scan, window = frame.scan, race.middle(frame)
    assert isinstance(scan, LocalScan) and scan.resampling
    interpolate, observation = scan.resampling, frame.observation(window)
    noise, error = (
        np.asarray(_probed(outcome.estimator_at(window), observation))
        * scan.units.scale
        / frame.unit
    )
    density = interpolate(np.ones_like(observation.y), window).sum() / observation.y.size

    def kept(first: np.ndarray, second: np.ndarray) -> float:
        """The share of the covariance of these fields that interpolation keeps."""
        pairs = zip(first, second, strict=True)
        moved = sum(np.vdot(interpolate(a, window), interpolate(b, window)) for a, b in pairs)
        return float(np.clip(moved / density / np.vdot(first, second), 0.1, 1.2))

    # By Tweedie's formula the error's covariance is JΣ, and interpolation averages some of it out.
    sizes = [np.abs(interpolate(each)) for each in maps[1:]]
    factor = np.sqrt(
        kept(noise, error) * _mean_square(maps.error) / (_mean_square(sizes[2]) + 1e-300)
    )
    image = scan.images[frame.index] - interpolate(scan.ys[frame.index] - maps.image)
    moved = (each.astype(np.float32) for each in (image, *(factor * size for size in sizes)))
    return _Maps(*moved), True, input_mse * kept(noise, noise)


@quick_jit
def _probed(estimator: Estimator, observation: Observation) -> jax.Array:
    """A few draws η of the noise, and Jη for each."""
    key, y = jax.random.key(0), observation.y
    _, change = jax.linearize(lambda y: estimator(key, observation.with_y(y)), y)
    draws = jax.vmap(observation.noise.gaussian, (0, None))(jax.random.split(key, 2), y)
    return jnp.stack([draws, jax.vmap(change)(draws)])
