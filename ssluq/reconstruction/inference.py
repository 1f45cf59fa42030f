"""Reconstructs frames tile by tile, with their errors, in the input's units."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ssluq import jacobian, uq
from ssluq.compiling import quick_jit
from ssluq.noise import Clipped
from ssluq.observation import Batch, Observation
from ssluq.reconstruction.fitting import sampler
from ssluq.reconstruction.model import Blend, TrainedModel
from ssluq.reconstruction.scans import WHOLE, LocalScan, Scan, Window
from ssluq.reconstruction.tiling import Tile, tiles
from ssluq.uq import calibration as calibrating
from ssluq.uq.rehearsal import Evidence, rehearse

TILE = 512
_HALO = 48
_CALIBRATION_SIDE, _CALIBRATION_ENTRIES, _CALIBRATION_COUNT = 128, 2**20, 512
# An estimator that removes less than this share of the noise has learned to copy its input.
_COLLAPSE = 0.1

_rehearse, _fit = quick_jit(rehearse), quick_jit(calibrating.fit)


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


def calibrate(model: TrainedModel, scans: Sequence[Scan], seed: int = 0) -> uq.Calibration:
    """Calibrates each network on pieces of the scans that it was not trained on."""
    scans, holdout = [model.adopt(scan) for scan in scans], model.holdout
    count = holdout.networks
    # What one network trains on is new to the next, and new scans are new to their mean.
    sources = [(None, np.full(count, 1 / count))]
    if all(scan.digest in holdout.first_frames for scan in scans):
        sources = [((k + 1) % count, np.eye(count)[k]) for k in range(count)]  # type: ignore[misc]
    samplers = [sampler(scans, holdout, source, _CALIBRATION_SIDE) for source, _ in sources]
    side = min(each.side or 0 for each in samplers if each)

    random, keys = np.random.default_rng(seed), jax.random.split(jax.random.key(seed), 3)
    observations, parts = [], []
    for (_, weights), pieces, key in zip(sources, samplers, keys, strict=False):
        assert pieces is not None
        drawn = pieces.sample(
            random, side, _CALIBRATION_ENTRIES // len(sources), _CALIBRATION_COUNT // len(sources)
        )
        withheld = np.stack(
            [
                np.broadcast_to(holdout.withheld(scan, frame), each.y.shape)
                for scan, frame, each in drawn
            ]
        )
        batch = [each for *_, each in drawn]
        observations += batch
        parts.append(
            _rehearse(key, model.blend(list(weights)), Batch.stack(batch), model.group, withheld)
        )
    return _fit(keys[2], Evidence.join(Batch.stack(observations), parts), model.group)


class _Sums(NamedTuple):
    """A tile's totals over its counted measurements. `trace` is SURE's part that scales with σ²."""

    sure: jax.Array
    variance: jax.Array
    trace: jax.Array
    misfit: jax.Array
    noise: jax.Array
    count: jax.Array


@quick_jit
def _process(
    seed: int,
    index: int,
    estimator: Blend,
    calibration: uq.Calibration,
    observation: Observation,
    counted: jax.Array,
    scale: jax.Array,
    level: float,
) -> tuple[tuple[jax.Array, ...], jax.Array, _Sums]:
    # One draw of the estimator's own randomness serves all tiles, so that they agree.
    def fixed(_: jax.Array, observation: Observation) -> jax.Array:
        return estimator(jax.random.key(seed), observation)

    key, noise = jax.random.fold_in(jax.random.key(seed), index), observation.noise
    image = fixed(key, observation)
    variances = calibration.variances(observation, image)
    margin = calibration.margin(variances, level)
    images, error = (image, image - margin, image + margin), jnp.sqrt(variances.sum(-1))
    predicted = observation.operator(image)
    residual = observation.y - predicted

    certain = observation.replace(noise=noise.replace(uncertainty=0.0))
    risk = uq.sure(key, fixed, certain, where=counted, probes=jacobian.Probes(period=1))
    weights = (counted & observation.operator.support) * jnp.square(scale)
    stretch = 1.0
    if isinstance(noise, Clipped):
        (image, lower, upper), slopes = jax.vmap(noise.unclip)(jnp.stack(images))
        images, stretch = (
            (jnp.clip(image, noise.low, noise.high), lower, upper),
            1 / jnp.maximum(slopes[0], 0.5),
        )
        images = images[0], jnp.minimum(lower, images[0]), jnp.maximum(upper, images[0])
    count = jnp.sum(weights > 0)
    sums = _Sums(
        sure=jnp.sum(weights * stretch**2 * risk.terms),
        variance=(risk.stderr * jnp.sum(weights * stretch**2)) ** 2,
        trace=jnp.sum(weights * stretch**2 * (risk.terms - residual**2)),
        misfit=jnp.sum(weights * residual**2),
        noise=jnp.sum(weights * noise.variance(observation.y)),
        count=count,
    )
    standard = residual / jnp.maximum(
        noise.std(predicted), 0.1 * jnp.sqrt(observation.noise_variance)
    )
    return (*images, error * stretch), standard, sums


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
    y_shape, (scale, offset) = scan.ys.shape[1:], scan.units
    if isinstance(scan, LocalScan):
        factor, border = scan.factor, scan.border
        pieces = tiles(y_shape, tile // factor, _HALO + 2 * border)
        x_shape = y_shape[0] * factor, y_shape[1] * factor, y_shape[2]
    else:
        factor, border, x_shape = 1, 0, scan.observation(frame).operator.shape
        pieces = [Tile(*[WHOLE[: min(len(y_shape), len(x_shape))]] * 3)]  # type: ignore[list-item]

    def finer(window: Window) -> tuple[slice, ...]:
        return (
            window
            if factor == 1
            else tuple(slice(s.start * factor, s.stop * factor) for s in window)
        )

    maps, residual, totals = np.empty((4, *x_shape), np.float32), np.empty(y_shape, np.float32), []
    # Squares of the input's units could overflow in float32, so tiles use relative scales.
    unit = float(np.max(scale))
    for index, (window, core, inner) in enumerate(pieces):
        observation = scan.observation(frame, window)
        counted = np.zeros(observation.y.shape, bool)
        counted[inner] = True
        counted &= model.holdout.withheld(scan, frame)
        estimator = model.blend(model.holdout.weights(scan, frame, window))
        images, standard, sums = jax.device_get(
            _process(
                seed,
                frame * len(pieces) + index,
                estimator,
                calibration,
                observation,
                counted,
                scale / unit,
                level,
            )
        )
        for whole, part in zip(maps, images, strict=True):
            whole[finer(core)] = part[finer(inner)] * scale
        residual[core] = standard[inner]
        totals.append(sums)
    maps[:3] += offset
    if border:
        maps, residual = (
            maps[:, border * factor : -border * factor, border * factor : -border * factor],
            residual[border:-border, border:-border],
        )

    total = _Sums(*np.sum(totals, axis=0, dtype=float))
    per_entry = unit**2 / max(total.count, 1)
    sure = float(total.sure * per_entry)
    mse = float(np.mean(np.square(maps[3], dtype=float)))
    stderr, bound = mse * float(calibration.doubt), float(calibration.mse_bound(1.0, level)) * mse
    if scan.kind == "identity":
        # Here SURE estimates the image's error itself, from this frame's own pixels.
        sure_stderr = float(
            np.hypot(np.sqrt(total.variance), scan.noise.uncertainty * total.trace) * per_entry
        )
        # Where SURE is lost in its own noise, as on a small frame, the calibration knows more.
        if sure > 2 * sure_stderr:
            mse, stderr = sure, sure_stderr
            bound = mse + float(jax.scipy.special.ndtri(level)) * stderr
    collapsed = scan.kind == "identity" and total.misfit < _COLLAPSE * total.noise
    return Result(*maps, residual, mse, stderr, bound, sure, bool(collapsed))
