"""Reconstructs frames tile by tile, with their errors, in the input's units."""

import dataclasses
from statistics import NormalDist
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ssluq import jacobian, uq
from ssluq.compiling import quick_jit
from ssluq.noise import Clipped
from ssluq.observation import Observation
from ssluq.reconstruction.model import Blend, TrainedModel
from ssluq.reconstruction.scans import Scan

TILE = 512
# Two probes leave less error in a whole image's trace than the noise itself puts in SURE.
_PROBES = jacobian.Probes(period=1, per_channel=False)
# An estimator that removes less than this share of the noise has learned to copy its input.
_COLLAPSE = 0.1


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


class _Sums(NamedTuple):
    """A tile's totals over its counted measurements. `trace` is SURE's part that scales with σ²."""

    sure: Any
    variance: Any
    trace: Any
    misfit: Any
    noise: Any
    entries: Any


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
    (scale, offset), pieces = scan.units, scan.tiles(tile)
    maps, totals = np.empty((4, *scan.image_shape), np.float32), []
    residual = np.empty(scan.ys.shape[1:], np.float32)
    # Squares of the input's units could overflow in float32, so tiles use relative scales.
    unit = float(np.max(scale))
    for index, (window, core, inner) in enumerate(pieces, frame * len(pieces)):
        observation = scan.observation(frame, window)
        weights = np.zeros_like(observation.y)
        weights[inner] = (scale / unit) ** 2
        weights *= model.holdout.withheld(scan, frame)
        estimator = model.blend(model.holdout.weights(scan, frame, window))
        images, standardised, sums = jax.device_get(
            _process(seed, index, estimator, calibration, observation, weights, level)
        )
        for whole, part in zip(maps, images, strict=True):
            whole[scan.finer(core)] = part[scan.finer(inner)] * scale
        residual[core] = standardised[inner]
        totals.append(sums)
    maps[:3] += offset
    image, lower, upper, error = (whole[scan.finer(scan.interior)] for whole in maps)

    total = _Sums(*np.sum(totals, axis=0, dtype=float))
    per_entry = unit**2 / max(total.entries, 1)
    sure, scatter = per_entry * total.sure, per_entry * np.sqrt(total.variance)
    # With every pixel measured, SURE estimates the image's own error from its own pixels. Where
    # that is lost in noise, as on a small frame, the calibration knows more.
    if scan.kind == "identity" and sure > 2 * scatter:
        mse, stderr = sure, np.hypot(scatter, per_entry * scan.noise.uncertainty * total.trace)
        bound = max(mse + NormalDist().inv_cdf(level) * stderr, mse)
    else:
        mse = np.mean(np.square(error, dtype=float))
        stderr, bound = (
            mse * float(calibration.doubt),
            mse * float(calibration.mse_bound(1.0, level)),
        )
    collapsed = scan.kind == "identity" and total.misfit < _COLLAPSE * total.noise
    return Result(
        image,
        lower,
        upper,
        error,
        residual[scan.interior],
        mse,
        stderr,
        bound,
        sure,
        bool(collapsed),
    )


@quick_jit
def _process(
    seed: int,
    index: int,
    estimator: Blend,
    calibration: uq.Calibration,
    observation: Observation,
    weights: jax.Array,
    level: float,
) -> tuple[tuple[jax.Array, ...], jax.Array, _Sums]:
    """One tile's four maps, its standardised residual, and its sums under `weights`."""
    key, noise = jax.random.fold_in(jax.random.key(seed), index), observation.noise
    bars = calibration.error_bars(observation, estimator(key, observation))
    image, (lower, upper), stretch = bars.estimate, bars.interval(level), jnp.ones(())
    predicted = observation.operator(image)
    if isinstance(noise, Clipped):
        (image, lower, upper), slopes = jax.vmap(noise.unclip)(jnp.stack([image, lower, upper]))
        image, stretch = jnp.clip(image, noise.low, noise.high), 1 / jnp.maximum(slopes[0], 0.5)
        lower, upper = jnp.minimum(lower, image), jnp.maximum(upper, image)

    # The noise level's uncertainty is common to all tiles, so it is added after they are summed.
    certain = observation.replace(noise=noise.replace(uncertainty=0.0))
    risk = uq.sure(key, estimator, certain, where=weights > 0, probes=_PROBES)
    residual, weights = observation.y - predicted, weights * observation.operator.support
    stretched = weights * stretch**2
    sums = _Sums(
        sure=jnp.sum(stretched * risk.terms),
        variance=(risk.stderr * stretched.sum()) ** 2,
        trace=jnp.sum(stretched * (risk.terms - residual**2)),
        misfit=jnp.sum(weights * residual**2),
        noise=jnp.sum(weights * noise.variance(observation.y)),
        entries=jnp.sum(weights > 0),
    )
    sigma = jnp.maximum(noise.std(predicted), 0.1 * jnp.sqrt(observation.noise_variance))
    return (image, lower, upper, bars.spread * stretch), residual / sigma, sums
