"""Keeps some data from each network, so that errors can be estimated on the training images.

SURE and calibration hold only where the network was not trained. With many frames, two networks
each train on every other frame and reconstruct the rest. With few, they divide each frame like a
chessboard. Where frames cannot be cut up, one network trains without some measured entries.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from ssluq import problems
from ssluq.errors import InputError
from ssluq.observation import Observation
from ssluq.problems.scans import Scan
from ssluq.problems.tiling import WHOLE, Window

WITHHELD_SHARE = 0.1
_MANY_FRAMES = 8
_SQUARE = 256
_ALL = slice(None), slice(None)


def has_windows(scan: Scan) -> bool:
    """Whether any window of a frame is a problem of its own."""
    return problems.BY_NAME[scan.kind].footprint != "image"


class Piece(NamedTuple):
    """A window of a scan's frame."""

    scan: Scan
    frame: int
    window: Window

    @property
    def observation(self) -> Observation:
        return self.scan.observation(self.frame, self.window)

    @property
    def second(self) -> Observation:
        return self.scan.second_observation(self.frame, self.window)


@dataclasses.dataclass(frozen=True)
class Holdout:
    """How the data were divided.

    Attributes:
      by: "frames", "squares" or "entries"; or "all" if nothing was trained on.
      first_frames: For each training scan's digest, how many frames came before it.
    """

    by: str
    first_frames: dict[str, int]

    @classmethod
    def choose(cls, scans: Sequence[Scan]) -> "Holdout":
        # A copy of a file takes the same folds as the original, or it would leak its noise.
        first_frames, frames = {}, 0
        for scan in scans:
            if scan.digest not in first_frames:
                first_frames[scan.digest], frames = frames, frames + len(scan.ys)
        few = "squares" if has_windows(scans[0]) else "entries"
        return cls("frames" if frames >= _MANY_FRAMES else few, first_frames)

    @property
    def networks(self) -> int:
        return 1 if self.by in ("entries", "all") else 2

    def weights(self, scan: Scan, frame: int, window: Window = WHOLE) -> list[np.ndarray]:
        """Each network's share of the result. It is zero wherever that network was trained."""
        if self.by == "entries" or scan.digest not in self.first_frames:
            return [np.array(1 / self.networks)] * self.networks
        first = np.array((self.first_frames[scan.digest] + frame) % 2.0)
        if self.by == "squares":
            down, across = (
                _stripes(size)[part].repeat(scan.factor)
                for size, part in zip(scan.ys.shape[1:3], window or _ALL, strict=True)
            )
            first = np.abs(first - np.outer(down, across) - np.outer(1 - down, 1 - across))[
                ..., None
            ]
        return [first, 1 - first]

    def regions(self, scan: Scan, network: int | None) -> list[tuple[int, Window]]:
        """The frames and windows on which `network` trains; with None, those of a new scan."""
        frames = range(len(scan.ys))
        if scan.digest not in self.first_frames or network is None:
            unseen = scan.digest not in self.first_frames and network is None
            return [(frame, WHOLE) for frame in frames if unseen]
        if self.by == "entries":
            return [(frame, WHOLE) for frame in frames]
        first = self.first_frames[scan.digest] + network
        if self.by == "frames":
            return [(frame, WHOLE) for frame in frames if (first + frame) % 2 == 0]
        rows, columns = map(_cores, scan.ys.shape[1:3])
        return [
            (frame, (down, across))
            for frame in frames
            for i, down in enumerate(rows)
            for j, across in enumerate(columns)
            if (first + frame + i + j) % 2 == 1
        ]

    def withheld(self, scan: Scan, frame: int) -> np.ndarray:
        """The measured entries of a frame that its network never trained on."""
        if self.by != "entries" or scan.digest not in self.first_frames:
            return np.array(True)
        key = jax.random.key(self.first_frames[scan.digest] + frame)
        return np.asarray(scan.observation(frame).operator.split(key, WITHHELD_SHARE))


UNSEEN = Holdout("all", {})


def _cores(size: int) -> list[slice]:
    """An even number of stripes along one axis, with gaps in which the two networks blend."""
    count = 2 * max(round(size / _SQUARE / 2), 1)
    gap = min(max(size // 64, 1), 4)
    edges = np.linspace(0, size, count + 1).astype(int)
    return [slice(a + gap * (a > 0), b - gap * (b < size)) for a, b in itertools.pairwise(edges)]


def _stripes(size: int) -> np.ndarray:
    """0 on the even stripes and 1 on the odd ones, with ramps between them."""
    ends = [end for core in _cores(size) for end in (core.start, core.stop - 1)]
    return np.interp(np.arange(size), ends, np.arange(len(ends)) // 2 % 2)


class Sampler:
    """Draws observations of one shape at random from regions of scans."""

    def __init__(self, regions: Sequence[tuple[Scan, int, Window]], side: int) -> None:
        self.regions = regions
        bounds = [
            [
                part.indices(size)[:2]
                for part, size in zip(window or _ALL, scan.ys.shape[1:], strict=False)
            ]
            for scan, _, window in regions
        ]
        self.starts, self.stops = np.moveaxis(np.array(bounds), -1, 0)
        areas = np.prod(self.stops - self.starts, axis=1)
        self.area, self._cumulative = areas.sum(), np.cumsum(areas) / areas.sum()
        first = regions[0][0]
        self.side = 0
        if has_windows(first):
            self.side = min(side + 2 * first.border, self.largest_side)
            if self.side < 2 * first.border + 6:
                raise InputError(f"{first.name}: is too small for its kernel to hold any of it out")

    @property
    def largest_side(self) -> int:
        """That of the largest square that fits in every region."""
        return int((self.stops - self.starts).min())

    def draw(self, random: np.random.Generator, side: int = 0) -> Piece:
        index = np.searchsorted(self._cumulative, random.random() * self._cumulative[-1])
        scan, frame, window = self.regions[index]
        if side := side or self.side:
            top, left = random.integers(self.starts[index], self.stops[index] - side + 1)
            window = slice(top, top + side), slice(left, left + side)
        return Piece(scan, frame, window)

    def sample(
        self, random: np.random.Generator, side: int, entries: int, most: int
    ) -> list[Piece]:
        """Up to `most` pieces of one shape, with about `entries` measurements in all."""
        first = self.draw(random, side).observation
        count = min(max(entries // first.y.size, 1), most)
        if side and side**2 * len(self.regions) < self.area:
            return [self.draw(random, side) for _ in range(min(count, 2 * self.area // side**2))]
        alike = [each for each in self.regions if side or each[0].ys.shape[1:] == first.y.shape]
        return [Piece(*alike[index]) for index in random.permutation(len(alike))[:count]]


def sampler(scans: Sequence[Scan], holdout: Holdout, network: int | None, side: int) -> Sampler:
    """Draws from where `network` trains; with None, from the scans that are new."""
    regions = [(scan, *region) for scan in scans for region in holdout.regions(scan, network)]
    return Sampler(regions, side)
