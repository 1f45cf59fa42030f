"""Finds the pixels that hold no measurement: missing, padded, stuck or far out of line."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

_SQUARE = 5
_RING = np.array([(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j])
_SAMPLED = 2**17
# In standard deviations of the noise: for a value that many pixels share, and for a lone pixel.
_STUCK, _OUTLYING = 4.0, 6.0


class Defects(NamedTuple):
    """Both are (N, H, W).

    Attributes:
      blank: Missing or padded, so that nothing is there to reconstruct.
      faulty: Dead or hot, to be filled in from their neighbours.
    """

    blank: np.ndarray
    faulty: np.ndarray

    @property
    def measured(self) -> np.ndarray:
        return ~(self.blank | self.faulty)


def find(images: np.ndarray, support: np.ndarray) -> Defects:
    """The defects of `images` (N, H, W, C) among the pixels of `support` (N, H, W)."""
    blank = np.stack([~np.isfinite(frame).all(-1) for frame in images]) & support
    padded = np.stack([_padding(frame) for frame in images]) & support
    # An image that is flat all over is a drawing, and has no inside to pad.
    if (support & ~blank & ~padded).mean() > 0.02 * support.mean():
        blank |= padded
    faulty, usable = np.zeros_like(blank), support & ~blank
    if min(images.shape[1:3]) >= _SQUARE:
        for channel in np.moveaxis(images, -1, 0):
            faulty |= _stuck(channel, usable & ~faulty)
            faulty |= _outlying(channel, usable & ~faulty)
    return Defects(blank, faulty)


def _padding(frame: np.ndarray) -> np.ndarray:
    """Constant areas and lines that end abruptly. The zeros of sparse photons fade out instead."""
    across, down = (frame[:, 1:] == frame[:, :-1]).all(-1), (frame[1:] == frame[:-1]).all(-1)
    seeds = across.all(1)[:, None] | down.all(0)
    flat = across[1:] & across[:-1] & down[:, 1:]
    if flat.sum() >= (_SQUARE - 1) ** 2:
        centres = ndimage.minimum_filter(np.pad(flat, (0, 1)), _SQUARE - 1, mode="constant")
        seeds |= ndimage.maximum_filter(centres, _SQUARE)
    found = np.zeros_like(seeds)
    values, counts = np.unique(frame[..., 0][seeds], return_counts=True)
    for value in values[np.argsort(-counts)[:4]]:
        equal = frame[..., 0] == value
        rim = ndimage.binary_dilation(seeds & equal) & ~seeds
        # Beside a straight edge, the value fills two fifths of a square, and stops at the rim.
        filled = ndimage.uniform_filter(equal * 1.0, _SQUARE)
        if rim.any() and filled[rim].mean() < 0.55 and equal[rim].mean() < 0.15:
            found |= ndimage.binary_propagation(seeds & equal, mask=equal)
    return found


def _neighbours(channel: np.ndarray, usable: np.ndarray, at: tuple[np.ndarray, ...]) -> np.ndarray:
    """The eight pixels around each of these, sorted. Their median stands in for unusable ones."""
    frames, *place = (index[:, None] for index in at)
    rows, columns = (
        np.where((index + step < 0) | (index + step >= size), index - step, index + step)
        for index, step, size in zip(place, _RING.T, channel.shape[1:], strict=True)
    )
    good = usable[frames, rows, columns]
    values = np.sort(np.where(good, channel[frames, rows, columns], np.inf).astype(float), 1)
    median = np.take_along_axis(values, good.sum(1, keepdims=True) // 2, 1)
    values = np.where(np.isfinite(values), values, median)
    return np.sort(np.where(np.isfinite(values), values, channel[at][:, None]), 1)


def _sample(usable: np.ndarray, count: int = _SAMPLED) -> tuple[np.ndarray, ...]:
    """Up to about `count` of the usable pixels."""
    step = int(usable.sum()) // count | 1
    return np.unravel_index(np.flatnonzero(usable.ravel()[::step]) * step, usable.shape)


def _quantum(values: np.ndarray) -> float:
    """The least step between values: one count, in an integer image."""
    return float(np.diff(np.unique(values).astype(float)).min(initial=np.inf))


def _stuck(channel: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """The pixels of any common or extreme value that ignores the pixels around it."""
    found, sampled = np.zeros_like(usable), channel[_sample(usable)]
    values, counts = np.unique(sampled, return_counts=True)
    if len(values) < 3:
        return found
    for index in {0, len(values) - 1, *np.argsort(-counts)[:3]}:
        if counts[index] >= 4:
            equal = (channel == values[index]) & usable
            around = _neighbours(channel, usable, _sample(equal, 1024))
            spread = np.maximum((around[:, 6] - around[:, 1]) / 1.7, _quantum(values))
            if np.median(np.abs(values[index] - around[:, 3:5].mean(1)) / spread) > _STUCK:
                found |= equal
    return found


def _outlying(channel: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """Lone pixels further from their neighbours than noise, shot noise or detail would put them."""
    found, at = np.zeros_like(usable), _sample(usable, _SAMPLED // 4)
    sampled = channel[at].astype(float)
    if len(sampled) < 1024 or not np.ptp(sampled):
        return found
    levels = _neighbours(channel, usable, at)[:, 1:-1].mean(1)
    bins, squares = np.array_split(np.argsort(levels), 8), (sampled - levels) ** 2
    variances = np.array(
        [np.minimum(squares[b], np.quantile(squares[b], 0.98)).mean() for b in bins]
    )
    centres = np.array([levels[b].mean() for b in bins])
    rise = max(variances[-2:].mean() - variances[:2].mean(), 0)
    gain = rise / max(centres[-2:].mean() - centres[:2].mean(), np.sqrt(variances.mean()), 1e-300)
    least, excess = max(variances.mean(), _quantum(sampled) ** 2), 0.0

    for number, frame in enumerate(channel):
        steps = np.abs(np.diff(frame, axis=1, prepend=frame[:, 1:2]))
        rows, columns = np.nonzero((steps > _OUTLYING * np.sqrt(least)) & usable[number])
        at = np.full_like(rows, number), rows, columns
        around, value = _neighbours(channel, usable, at), channel[at].astype(float)
        # The second largest and smallest, since two faults may touch.
        low, high = around[:, 1], around[:, -2]
        gap = np.maximum(value - high, low - value)
        variance = least + gain * np.maximum(np.maximum(value, low) - centres.mean(), 0)
        found[at] = gap > np.maximum(_OUTLYING * np.sqrt(variance), 3 * (high - low))
        excess += gap[found[at]].sum()
    # Lone events that hold most of the light are photons.
    return found & (excess < np.mean(sampled - sampled.min()) * usable.sum() / 2)
