"""Runs an estimator over a frame, tile by tile, for its image, error bars and SURE."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from ssluq import uq
from ssluq.compiling import quick_jit
from ssluq.linalg import divide
from ssluq.networks import Net
from ssluq.observation import Estimator, Observation
from ssluq.problems.scans import Scan
from ssluq.problems.tiling import Tile, Window
from ssluq.uq.calibration import Foresight
from ssluq.uq.stein import probe_once


class Unadapted(struct.PyTreeNode):
    """The starting network as an `Estimator`. One pass gives its image and its `Foresight`."""

    net: Net

    def __call__(self, key: jax.Array, observation: Observation) -> jax.Array:
        return self.net(observation)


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
      terms: SURE's, for each measurement.
    """

    image: np.ndarray
    spread: np.ndarray
    margin: np.ndarray
    residual: np.ndarray
    terms: np.ndarray
    risks: Risks


def run(
    frame: Frame, estimator_at: Callable[[Window], Estimator], bars: uq.Calibration | Pass
) -> Pass:
    """`estimator_at` gives a pytree, so that every tile shares one compiled program.

    The error bars come from a calibration, or are those of an earlier pass.
    """
    scan, totals = frame.scan, np.zeros(5)
    calibration = None if isinstance(bars, Pass) else bars
    maps = np.empty((3 if calibration else 1, *scan.image_shape), np.float32)
    entries = np.empty((2, *scan.ys.shape[1:]), np.float32)
    for number, (window, core, inner) in enumerate(frame.tiles, frame.index * len(frame.tiles)):
        observation = frame.observation(window)
        weights = np.zeros_like(observation.y)
        weights[inner] = frame.weights
        images, own, sums = jax.device_get(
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
        entries[:, *core] = own[:, *inner]
        totals += sums
    sure, variance, misfit, noise, count = totals
    risks = np.array([sure, np.sqrt(variance), misfit, noise]) / max(count, 1)
    spread, margin = bars[1:3] if isinstance(bars, Pass) else maps[1:]
    return Pass(maps[0], spread, margin, entries[0], entries[1], Risks(*risks))


@quick_jit
def _process(
    seed: int,
    index: int,
    estimator: Estimator,
    calibration: uq.Calibration | None,
    observation: Observation,
    weights: jax.Array,
    level: float,
) -> tuple[list[jax.Array], jax.Array, jax.Array]:
    """One tile's maps, its standardised residual and terms, and its sums under `weights`."""
    key, noise = jax.random.fold_in(jax.random.key(seed), index), observation.noise

    def with_scale(key: jax.Array, observation: Observation) -> tuple[jax.Array, Any]:
        if isinstance(estimator, Unadapted) and isinstance(calibration, Foresight):
            image, spread = estimator.net.with_spread(observation)
            return image, calibration.joined(observation, image, spread)
        image = estimator(key, observation)
        return image, calibration and calibration.scale(observation, image)

    (image, scale), predicted, terms, variance = probe_once(
        key, with_scale, observation, weights > 0
    )
    maps = [image]
    if calibration:
        variances = calibration.variances_at(observation, scale)
        maps += [jnp.sqrt(variances.sum(-1)), calibration.margin(variances, level)]
    residual, weights = observation.y - predicted, weights * observation.operator.support
    count = jnp.sum(weights > 0)
    sums = (
        jnp.sum(weights * terms),
        variance * divide(weights.sum(), count) ** 2,
        jnp.sum(weights * residual**2),
        jnp.sum(weights * noise.variance(observation.y)),
        count,
    )
    sigma = jnp.maximum(noise.std(predicted), 0.1 * jnp.sqrt(observation.noise_variance))
    return maps, jnp.stack([residual / sigma, terms]), jnp.stack(sums)
