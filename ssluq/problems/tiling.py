"""Overlapping windows of one shape, whose cores cover a frame exactly once."""

import itertools
from typing import NamedTuple

Window = tuple[slice, ...]
WHOLE: Window = ()

# Offsets that are multiples of every network's stride keep neighbouring tiles in step.
_STRIDE = 8


class Tile(NamedTuple):
    """A `window` of the frame, and the part that is kept: `core` in the frame, `inner` in it."""

    window: Window
    core: Window
    inner: Window


def tiles(shape: tuple[int, ...], side: int, halo: int) -> list[Tile]:
    """Tiles of about `side` pixels. Their cores are `halo` or more from any edge inside the frame.

    Where the halo exceeds the network's radius, the result is that of the whole frame.
    """
    rows, columns = (_spans(size, max(side, 4 * halo), halo) for size in shape[:2])
    return [Tile(*zip(*pair, strict=True)) for pair in itertools.product(rows, columns)]


def _spans(size: int, side: int, halo: int) -> list[tuple[slice, slice, slice]]:
    if size <= 1.25 * side:
        return [(slice(0, size),) * 3]
    side += (size - side) % _STRIDE
    starts = [*range(0, size - side, (side - 2 * halo) // _STRIDE * _STRIDE), size - side]
    cuts = [0, *((a + side + b) // 2 for a, b in itertools.pairwise(starts)), size]
    return [
        (slice(start, start + side), slice(a, b), slice(a - start, b - start))
        for start, (a, b) in zip(starts, itertools.pairwise(cuts), strict=True)
    ]
