"""Runs an estimator over a frame, tile by tile, for its image, error bars and SURE."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ssluq import jacobian, uq
from ssluq.compiling import quick_jit
from ssluq.observation import Estimator, Observation
from ssluq.problems.scans import Scan
from ssluq.problems.tiling import Tile, Window

# Two probes leave less error in a whole image's trace than the noise itself puts in SURE.
_PROBES = jacobian.Probes(period=1, per_channel=False)


@dataclasses.dataclass(frozen=True)
class Frame:
    """One frame of a scan, and how to go over it.

    Attributes:
      counted: The measurements that its networks were not trained on.
    """

    scan: Scan
    index: int
    tiles: list[Tile]
    counted: np.ndarray
    level: float
    seed: int

    @property
    def unit(self) -> float:
        """Squares of the input's units could overflow, so totals are in squares of this."""
        return float(np.max(self.scan.units.scale))

    @property
    def weights(self) -> np.ndarray:
        """For each channel, what turns a square in the network's units into one in `unit`."""
        return np.float32(self.scan.units.scale / self.unit) ** 2  # type: ignore[return-value]

    def observation(self, window: Window) -> Observation:
        return self.scan.observation(self.index, window)


class Risks(NamedTuple):
    """Means over the counted measurements, in squares of the frame's unit.

    Attributes:
      sure: misfit − noise + 2 · stein.
      scatter: Its standard error, if the noise model is right.
    """

    sure: float
    scatter: float
    misfit: float
    noise: float

    @property
    def stein(self) -> float:
        """tr(JΣ)/m. By Tweedie's formula, it is also the error of a posterior mean."""
        return (self.sure - self.misfit + self.noise) / 2

    def stderr(self, uncertainty: float) -> float:
        """That of `sure`, with this relative standard error in the noise variance."""
        return float(np.hypot(self.scatter, uncertainty * (self.sure - self.misfit)))


class Pass(NamedTuple):
    """An estimator's result on a frame, in the network's units.

    Attributes:
      spread, margin: Each pixel's calibrated root-mean-square error, and half its interval.
      residual: y − Ax̂, in standard deviations of the noise.
    """

    image: np.ndarray
    spread: np.ndarray
    margin: np.ndarray
    residual: np.ndarray
    risks: Risks


def run(
    frame: Frame, estimator_at: Callable[[Window], Estimator], calibration: uq.Calibration
) -> Pass:
    """`estimator_at` gives a pytree, so that every tile shares one compiled program."""
    scan, totals = frame.scan, np.zeros(5)
    maps = np.empty((3, *scan.image_shape), np.float32)
    residual = np.empty(scan.ys.shape[1:], np.float32)
    for number, (window, core, inner) in enumerate(frame.tiles, frame.index * len(frame.tiles)):
        observation = frame.observation(window)
        weights = np.zeros_like(observation.y)
        weights[inner] = frame.weights
        images, standardised, sums = jax.device_get(
            _process(
                frame.seed,
                number,
                estimator_at(window),
                calibration,
                observation,
                weights * frame.counted,
                frame.level,
            )
        )
        for whole, part in zip(maps, images, strict=True):
            whole[scan.finer(core)] = part[scan.finer(inner)]
        residual[core] = standardised[inner]
        totals += sums
    sure, variance, misfit, noise, entries = totals
    risks = np.array([sure, np.sqrt(variance), misfit, noise]) / max(entries, 1)
    return Pass(maps[0], maps[1], maps[2], residual, Risks(*risks))


@quick_jit
def _process(
    seed: int,
    index: int,
    estimator: Estimator,
    calibration: uq.Calibration,
    observation: Observation,
    weights: jax.Array,
    level: float,
) -> tuple[tuple[jax.Array, ...], jax.Array, jax.Array]:
    """One tile's three maps, its standardised residual, and its sums under `weights`."""
    key, noise = jax.random.fold_in(jax.random.key(seed), index), observation.noise
    bars = calibration.error_bars(observation, estimator(key, observation))
    predicted = observation.operator(bars.estimate)
    # The noise level's uncertainty is common to all tiles, so it is added after they are summed.
    certain = observation.replace(noise=noise.replace(uncertainty=0.0))
    risk = uq.sure(key, estimator, certain, where=weights > 0, probes=_PROBES, mean=predicted)
    residual, weights = observation.y - predicted, weights * observation.operator.support
    sums = (
        jnp.sum(weights * risk.terms),
        (risk.stderr * weights.sum()) ** 2,
        jnp.sum(weights * residual**2),
        jnp.sum(weights * noise.variance(observation.y)),
        jnp.sum(weights > 0),
    )
    sigma = jnp.maximum(noise.std(predicted), 0.1 * jnp.sqrt(observation.noise_variance))
    maps = bars.estimate, bars.spread, calibration.margin(bars.variances, level)
    return maps, residual / sigma, jnp.stack(sums)
