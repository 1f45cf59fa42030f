"""Measurements in their own units, and the pieces of them that a network sees."""

import dataclasses
import functools
import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from scipy import signal

from ssluq.noise import Correlated, Noise, NoiseFit, Varying
from ssluq.noise.forms import alike
from ssluq.noise.models import layer, with_layer
from ssluq.observation import Observation
from ssluq.operators import Operator
from ssluq.operators.convolution import Blur
from ssluq.operators.pixels import Pixels
from ssluq.problems.resampling import Resampling
from ssluq.problems.tiling import WHOLE, Tile, Window, tiles

# It covers the radius of the networks, so tiles agree where they meet.
_HALO = 48
# A lag is guarded if it correlates this much, and by this share of the strongest lag.
_WEAKEST, _WEAKEST_SHARE = 0.03, 0.2

Guard = tuple[int, int]


class Units(NamedTuple):
    """Networks work on (y − offset) / scale."""

    scale: np.ndarray | np.float32
    offset: np.ndarray | np.float32


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Scan:
    """Frames that were measured alike, such as those of one file.

    Attributes:
      kind: The name of its `Problem`.
      ys: The measurements, real, with frames on the first axis.
      noise: Their noise, in their own units.
      noise_words: Where that model came from, in one sentence.
      noise_is_given: Whether the user stated its level.
      noise_fit: What it was read from, when it was estimated from images.
      second: Another measurement of the same images, or None.
      remarks: What was done to the input or to a setting that its user should know.
      factor: The image's pixels to one measured pixel, along each axis.
      border: The unmeasured pixels that were added around each frame.
    """

    name: str
    kind: str
    ys: np.ndarray
    noise: Noise
    units: Units
    noise_words: str
    noise_is_given: bool
    noise_fit: NoiseFit | None = None
    second: "Scan | None" = None
    remarks: tuple[str, ...] = ()
    factor: int = 1
    border: int = 0

    @functools.cached_property
    def digest(self) -> str:
        """Recognises the measurements that a model was trained on."""
        return hashlib.sha256(np.ascontiguousarray(self.ys).data).hexdigest()[:20]

    @functools.cached_property
    def _unit_noise(self) -> Noise:
        noise = self.noise.in_units(*self.units)
        return jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), noise)

    def observation(self, frame: int, window: Window = WHOLE) -> Observation:
        """A frame, or a window of one, in the network's units."""
        raise NotImplementedError

    def sigma(self, frame: int) -> float:
        """The root-mean-square noise of a frame, in its own units."""
        observation = self.observation(frame)
        variance = (
            np.float64(observation.noise.variance(observation.y))
            * np.float64(self.units.scale) ** 2
        )
        return float(np.sqrt(max(variance.mean(where=np.asarray(observation.operator.support)), 0)))

    def second_observation(self, frame: int, window: Window = WHOLE) -> Observation:
        """The same piece of the second measurement."""
        return self._second_alike.observation(frame, window)

    @functools.cached_property
    def _second_alike(self) -> "Scan":
        assert self.second is not None
        return dataclasses.replace(self.second, units=self.units)

    @property
    def image_shape(self) -> tuple[int, ...]:
        return self.observation(0).operator.shape

    @property
    def interior(self) -> Window:
        """The part of a frame that the input really holds."""
        return WHOLE

    @property
    def result_size(self) -> tuple[int, ...]:
        """The height and width of a frame's result, or a signal's length."""
        return self.image_shape[:2]

    def blank(self, frame: int) -> np.ndarray:
        """The pixels of the result that hold nothing, as the input was missing or padded there."""
        return np.zeros(self.result_size, bool)

    def tiles(self, side: int) -> list[Tile]:
        """Windows that give about `side` pixels of the image each, where frames can be cut up."""
        return [Tile(WHOLE, WHOLE, WHOLE)]

    def finer(self, window: Window) -> Window:
        """The part of the image under a window of the measurements."""
        return window

    def _observe(self, y: np.ndarray, operator: Operator, noise: Noise) -> Observation:
        y = (y - self.units.offset) / self.units.scale * np.asarray(operator.mask)
        return Observation(y.astype(np.float32), operator, noise)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class GlobalScan(Scan):
    """Each measurement depends on the whole image, so frames cannot be cut up."""

    operators: Sequence[Operator]

    def observation(self, frame: int, window: Window = WHOLE) -> Observation:
        return self._observe(self.ys[frame], self.operators[frame], self._unit_noise)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class LocalScan(Scan):
    """Pixels (N, H, W, C), perhaps masked, blurred or decimated. Any window is a problem too.

    Attributes:
      mask: The measured pixels, (N, H, W, 1) or None for all.
      kernel: The blur, or None. A blur gathers light from outside the frame, so `ys` and `mask`
        then include an unmeasured `border`, and no boundary rule is assumed.
      images: The frames as they were given, with their NaNs, and before `resampling` was undone.
      resampling: How those came from `ys`, if they were enlarged or demosaiced.
    """

    mask: np.ndarray | None = None
    kernel: np.ndarray | None = None
    images: np.ndarray
    resampling: Resampling | None = None

    @property
    def image_shape(self) -> tuple[int, ...]:
        _, height, width, channels = self.ys.shape
        return height * self.factor, width * self.factor, channels

    @property
    def interior(self) -> Window:
        return tuple(slice(self.border, size - self.border) for size in self.ys.shape[1:3])

    @property
    def result_size(self) -> tuple[int, ...]:
        return tuple(size * self.factor for size in self.images.shape[1:3])

    def blank(self, frame: int) -> np.ndarray:
        if self.kind != "identity" or self.resampling or not self.noise_fit:
            return super().blank(frame)
        return self.noise_fit.defects.blank[frame]

    def tiles(self, side: int) -> list[Tile]:
        return tiles(self.ys.shape[1:], side // self.factor, _HALO + 2 * self.border)

    def finer(self, window: Window) -> Window:
        return tuple(slice(part.start * self.factor, part.stop * self.factor) for part in window)

    def observation(self, frame: int, window: Window = WHOLE) -> Observation:
        y = self.ys[frame][window]
        mask = True if self.mask is None else self.mask[frame][window]
        noise = with_layer(
            self._unit_noise, Varying, lambda each: each.window(frame, window, self.ys.shape[1:])
        )
        if self.kernel is None:
            return self._observe(y, Pixels(shape=y.shape, mask=mask), noise)
        height, width, channels = y.shape
        # Near the window's edge the circular blur would wrap around.
        inside = np.pad(
            np.ones((height - 2 * self.border, width - 2 * self.border), bool), self.border
        )
        shape = height * self.factor, width * self.factor, channels
        operator = Blur(self.kernel, self.factor, shape=shape, mask=mask & inside[..., None])
        return self._observe(y, operator, noise)


def guard_of(noise: Noise) -> Guard:
    """How far down and across a pixel's noise is shared."""
    correlated = layer(noise, Correlated)
    if correlated is None:
        return 0, 0
    kernels = np.moveaxis(np.atleast_3d(correlated.kernel), -1, 0)
    lags = np.max([np.abs(signal.correlate2d(k, k)) / np.sum(k**2) for k in kernels], axis=0)
    centre = np.array(lags.shape) // 2
    strongest = np.sort(lags.ravel())[-2:][0]
    shared = np.argwhere(lags >= max(_WEAKEST, _WEAKEST_SHARE * strongest))
    down, across = np.abs(shared - centre).max(0)
    return int(down), int(across)


def widest_guard(scans: Sequence[Scan]) -> Guard:
    down, across = np.max([guard_of(scan.noise) for scan in scans], axis=0).tolist()
    return down, across


def in_one_form(scans: Sequence[Scan]) -> list[Scan]:
    """The scans with noise models and masks of one structure, so that they can share a batch."""
    if scans[0].second is not None:
        firsts = [dataclasses.replace(scan, second=None) for scan in scans]
        both = in_one_form(firsts + [scan.second for scan in scans if scan.second])
        return [
            dataclasses.replace(a, second=b) for a, b in zip(both, both[len(scans) :], strict=False)
        ]
    local = [scan for scan in scans if isinstance(scan, LocalScan)]
    if len(local) < 2:
        return list(scans)
    if any(scan.mask is not None for scan in local):
        masks = [
            np.broadcast_to(True if s.mask is None else s.mask, (*s.ys.shape[:3], 1)) for s in local
        ]
        local = [dataclasses.replace(s, mask=mask) for s, mask in zip(local, masks, strict=True)]
    noises = alike([scan.noise for scan in local], local[0].ys.shape[-1])
    return [dataclasses.replace(s, noise=noise) for s, noise in zip(local, noises, strict=True)]
