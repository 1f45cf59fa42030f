"""Cuts images into 8 × 8 blocks and keeps what noise estimation needs: their DCT energies."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy import fft, ndimage

from ssluq.errors import InputError

SIDE = 8
DCT = fft.dct(np.eye(SIDE), norm="ortho", axis=0)
DOWN, ACROSS = np.indices((SIDE, SIDE)).reshape(2, -1)  # The frequencies of each coefficient.

_TILE = 256
_MAX_PIXELS = 2**23  # Enough for a standard error under 0.1%.
_MAX_MASKED_PIXELS = 2**20  # Each masked block costs a QR factorisation.

ClipRange = tuple[float | None, float | None]


@dataclasses.dataclass(frozen=True)
class Blocks:
    """The blocks of one channel, one a row.

    Attributes:
      energy: Squared DCT coefficients (B, 64). For white noise each estimates the variance.
      present: Which of those exist (B, 64): not the mean, and fewer where pixels are missing.
      around: Mean energy of the adjacent blocks (B, 64).
      level: Mean intensity.
      clipped: Share of the pixels that are clipped.
    """

    energy: np.ndarray
    present: np.ndarray
    around: np.ndarray
    level: np.ndarray
    clipped: np.ndarray

    def __len__(self) -> int:
        return len(self.level)

    def __getitem__(self, rows: np.ndarray) -> "Blocks":
        return Blocks(*(field[rows] for field in vars(self).values()))

    def scaled(self, variance: np.ndarray) -> "Blocks":
        """These blocks in units of each one's `variance`."""
        unit = variance[:, None].astype(np.float32)
        return dataclasses.replace(self, energy=self.energy / unit, around=self.around / unit)

    @property
    def retained(self) -> np.ndarray:
        """The share of the variance that survives clipping: a fit to the censored normal's."""
        return np.maximum(1 - self.clipped, 0.05) ** 1.6


def pool(parts: Sequence[Blocks]) -> Blocks:
    """All the blocks together, thinned at random if there are very many."""
    share = _MAX_PIXELS / SIDE**2 / max(sum(map(len, parts)), 1)
    rng = np.random.default_rng(0)
    fields = (vars(part[rng.random(len(part)) < share]).values() for part in parts)
    return Blocks(*map(np.concatenate, zip(*fields, strict=True)))


@dataclasses.dataclass(frozen=True)
class Sample:
    """The blocks of each channel of one file, and how the file is clipped."""

    channels: list[Blocks]
    clip_range: ClipRange
    clipped_fraction: float


def sample(images: np.ndarray, support: np.ndarray | None) -> Sample:
    """Reduces `images` (N, H, W, C), measured on `support`, to a bounded number of blocks."""
    if images.ndim != 4 or not images.size:
        raise InputError(f"Noise estimation takes images shaped (N, H, W, C), not {images.shape}.")
    measured = np.asarray(True if support is None else support, bool)
    budget = _MAX_PIXELS if measured.mean() > 0.99 else _MAX_MASKED_PIXELS
    try:
        measured = np.broadcast_to(
            measured[..., None] if measured.ndim == 2 else measured, images.shape
        )
    except ValueError:
        raise InputError(f"A mask shaped {measured.shape} does not fit {images.shape}.") from None
    images, measured = _tiles(images, budget), _tiles(measured, budget)
    if not np.isfinite(images[measured]).all():
        raise InputError("The images hold NaN or infinite values.")
    # A constant channel, such as alpha, is not a clipped one.
    varying = [np.any(np.diff(images[..., c][measured[..., c]])) for c in range(images.shape[-1])]
    measured = measured & varying
    low, high = _pile_up(images, measured, side=1), _pile_up(images, measured, side=-1)
    clipped = measured & np.isin(images, [end for end in (low, high) if end is not None])
    channels = [
        _blocks(images[..., c], measured[..., c], clipped[..., c]) for c in range(images.shape[-1])
    ]
    return Sample(channels, (low, high), float(clipped.sum() / max(measured.sum(), 1)))


def _tiles(images: np.ndarray, budget: int) -> np.ndarray:
    """The images, or a fixed random choice of tiles from them with `budget` entries in all."""
    if images.size <= budget:
        return images
    frames, height, width, channels = images.shape
    down, across = min(height, _TILE), min(width, _TILE)
    grid = (frames, height // down, width // across)
    count = np.clip(budget // (down * across * channels), 1, np.prod(grid))
    chosen = np.random.default_rng(0).choice(np.prod(grid), count, replace=False)
    corners = zip(*np.unravel_index(chosen, grid), strict=True)
    return np.stack([images[n, i * down :, j * across :][:down, :across] for n, i, j in corners])


def _pile_up(images: np.ndarray, measured: np.ndarray, side: int) -> float | None:
    """The lowest (`side` 1) or highest (−1) value, if clipping has piled values up there."""
    values = side * images[measured].astype(np.float32)
    end = values.min(initial=np.inf)
    rest = values[values > end]
    if not rest.size:
        return None
    step = rest.min() - end
    if values.size - rest.size < 8 + 1.5 * np.sum(rest == rest.min()):
        return None
    if side == 1:
        # Photon counts pile up at zero too, but there most neighbours of a zero are within a
        # count or two of it. Beside a clipped pixel they are spread over the noise's width.
        pairs = (images[:, :, :-1] == end) & measured[:, :, :-1] & measured[:, :, 1:]
        beside = images[:, :, 1:][pairs] - end
        if np.any(beside > 0) and np.median(beside[beside > 0]) < 2.5 * step:
            return None
    return float(side * end)


def _blocks(images: np.ndarray, measured: np.ndarray, clipped: np.ndarray) -> Blocks:
    frames, height, width = images.shape
    grid = (frames, height // SIDE, width // SIDE)

    def cut(array: np.ndarray) -> np.ndarray:
        array = array[:, : grid[1] * SIDE, : grid[2] * SIDE]
        return array.reshape(*grid[:2], SIDE, grid[2], SIDE).swapaxes(2, 3).reshape(-1, SIDE**2)

    def adjacent(array: np.ndarray) -> np.ndarray:
        """The sum over each block's eight neighbours."""
        gridded = array.reshape(*grid, *array.shape[1:]).astype(np.float32)
        ring = np.pad([[0.0]], 1, constant_values=1).reshape(1, 3, 3, *[1] * (array.ndim - 1))
        return ndimage.correlate(gridded, ring, mode="constant").reshape(array.shape)

    measured = cut(measured)
    pixels = np.where(measured, cut(images), 0).astype(np.float64)
    count = measured.sum(axis=1)
    level = pixels.sum(axis=1) / np.maximum(count, 1)
    energy, present = _energies((pixels - level[:, None]) * measured, measured)
    around = adjacent(energy) / np.maximum(adjacent(present), 1)
    # Padding, saturation, ramps and drawings hold no noise, and reach into adjacent blocks.
    blank = (count >= SIDE) & (energy[:, DOWN * ACROSS > 0].sum(axis=1) <= (1e-6 * level) ** 2)
    usable = (count >= SIDE) & ~blank & (adjacent(blank) == 0)
    share = cut(clipped).sum(axis=1) / np.maximum(count, 1)
    return Blocks(energy, present, around, level, share)[usable]


def _energies(pixels: np.ndarray, measured: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Squared coefficients of each block, in a basis that is orthonormal on its measured pixels."""
    basis = np.kron(DCT, DCT).T
    energy, present = np.square(pixels @ basis), measured.copy()
    # Where pixels are missing, orthonormalise the cosines from low to high frequency. The n
    # coefficients stay independent, and are spread over the 64 slots in that order.
    order = np.argsort(np.hypot(DOWN, ACROSS), kind="stable")
    count = measured.sum(axis=1)
    for n in np.unique(count[(count >= SIDE) & (count < SIDE**2)]):
        rows = np.flatnonzero(count == n)
        kept = np.nonzero(measured[rows])[1].reshape(-1, n)
        columns = np.dstack([basis[:, order[:n]][kept], pixels[rows[:, None], kept]])
        slots = rows[:, None], order[np.linspace(0, SIDE**2 - 1, n).round().astype(int)]
        present[rows] = False
        energy[slots] = np.square(np.linalg.qr(columns, mode="r"))[..., -1]
        present[slots] = True
    present[:, 0] = False
    return (energy * present).astype(np.float32), present
