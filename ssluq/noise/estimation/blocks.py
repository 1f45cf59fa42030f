"""Cuts images into 8 × 8 blocks and keeps what noise estimation needs: their DCT coefficients."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy import fft

from ssluq.errors import InputError
from ssluq.noise.estimation import background, defects, stripes

SIDE = 8
DCT = fft.dct(np.eye(SIDE), norm="ortho", axis=0)
DOWN, ACROSS = np.indices((SIDE, SIDE)).reshape(2, -1)  # The frequencies of each coefficient.
MIN_BLOCKS = 8

_MAX_PIXELS = 2**23  # Enough for a standard error under 0.1%.
_MAX_MASKED_PIXELS = 2**20  # Each masked block costs a QR factorisation.
_RUN, _ROOMY_SIDE = 16, 128
_CLIPPING_LIMITS = 0.2, 0.65  # Shares of a block; the correction worsens from one to the other.

ClipRange = tuple[float | None, float | None]


@dataclasses.dataclass(frozen=True)
class Blocks:
    """The blocks of one channel, one a row.

    Attributes:
      coefficients: (B, 64). For white noise, each one's square estimates the variance.
      present: Which of those count (B, 64): not the mean or slopes; fewer if pixels are missing.
      level: Mean intensity.
      clipped: Share of the pixels that are clipped.
      frame: The frame that the block is in.
      place: Its centre (B, 2), from −1 to 1 down and across the frame.
      number: The same for the same block of another channel.
    """

    coefficients: np.ndarray
    present: np.ndarray
    level: np.ndarray
    clipped: np.ndarray
    frame: np.ndarray
    place: np.ndarray
    number: np.ndarray

    def __len__(self) -> int:
        return len(self.level)

    def __getitem__(self, rows: np.ndarray) -> "Blocks":
        return Blocks(*(field[rows] for field in vars(self).values()))

    @property
    def retained(self) -> np.ndarray:
        """The share of the variance that survives clipping: a fit to the censored normal's."""
        return np.maximum(1 - self.clipped, 0.05) ** 1.6

    @property
    def whole(self) -> np.ndarray:
        """The blocks that lack no more than stripes take. Only they have a true spectrum."""
        return self.present[:, DOWN * ACROSS > 0].all(1)


def some(count: int, most: int) -> np.ndarray:
    """A fixed random choice of at most `most` indices below `count`, in runs of neighbours."""
    runs = -(-count // _RUN)
    chosen = np.random.default_rng(0).choice(runs, min(runs, -(-most // _RUN)), replace=False)
    indices = (_RUN * np.sort(chosen)[:, None] + np.arange(_RUN)).ravel()
    return indices[indices < count][:most]


def pool(parts: Sequence[Blocks]) -> Blocks:
    """All the blocks together, thinned at random if there are very many."""
    share = _MAX_PIXELS / SIDE**2 / max(sum(map(len, parts)), 1)
    fields = (vars(part[some(len(part), int(share * len(part)) + 1)]).values() for part in parts)
    return Blocks(*map(np.concatenate, zip(*fields, strict=True)))


@dataclasses.dataclass(frozen=True)
class Sample:
    """What one file shows of its noise. Intensities are in multiples of `unit`.

    Attributes:
      channels: The blocks of each channel.
      stripes: The variance of the rows' offsets and of the columns', (2, C).
      lowest: The least value of each channel.
      rayleigh: The σ of each channel's background if it is an empty magnitude, or else 0.
    """

    channels: list[Blocks]
    frames: int
    unit: float
    stripes: np.ndarray
    lowest: np.ndarray
    rayleigh: np.ndarray
    clip_range: ClipRange
    clipped_fraction: float
    defects: defects.Defects

    def in_unit(self, unit: float) -> "Sample":
        ratio = self.unit / unit
        channels = [
            dataclasses.replace(b, coefficients=b.coefficients * ratio, level=b.level * ratio)
            for b in self.channels
        ]
        return dataclasses.replace(
            self,
            channels=channels,
            unit=unit,
            stripes=self.stripes * ratio**2,
            lowest=self.lowest * ratio,
            rayleigh=self.rayleigh * ratio,
        )


def sample(images: np.ndarray, support: np.ndarray | None) -> Sample:
    """Reduces `images` (N, H, W, C), measured on `support`, to a bounded number of blocks."""
    if images.ndim != 4 or not images.size:
        raise InputError(f"Noise estimation takes images shaped (N, H, W, C), not {images.shape}.")
    given = np.asarray(True if support is None else support, bool)
    try:
        given = np.broadcast_to(given[..., None] if given.ndim == 2 else given, images.shape)
    except ValueError:
        raise InputError(f"A mask shaped {given.shape} does not fit {images.shape}.") from None
    images = images.astype(np.result_type(images, np.float32), copy=False)
    found = defects.find(images, given.all(-1))
    measured = given.all(-1) & found.measured
    if not measured.any():
        raise InputError("No pixel is measured: all are NaN, infinite or outside the mask.")

    frames, height, width, count = images.shape
    # A JPEG's own blocks have lost their fine detail, and so would seem to hold no noise.
    shift = SIDE // 2 * (min(height, width) >= _ROOMY_SIDE)
    grid = frames, (height - shift) // SIDE, (width - shift) // SIDE
    budget = (_MAX_PIXELS if measured.mean() > 0.99 else _MAX_MASKED_PIXELS) // (SIDE**2 * count)
    numbers = some(int(np.prod(grid)), max(budget, 1))
    frame, row, column = np.unravel_index(numbers, grid)
    corners = SIDE * np.stack([row, column], 1) + shift
    at = frame[:, None], corners[:, :1] + DOWN, corners[:, 1:] + ACROSS
    place = (corners + (SIDE - 1) / 2) / [height - 1, width - 1] * 2 - 1
    inside = measured[at]
    pixels = np.where(inside[..., None], images[at], 0)
    # A power of two, so that no square overflows and no digit changes.
    unit = 2.0 ** int(np.frexp(np.abs(pixels).max(initial=0))[1])
    lowest, highest = (
        extreme(pixels, (0, 1), where=inside[..., None], initial=far)
        for extreme, far in ((np.min, np.inf), (np.max, -np.inf))
    )
    # A constant channel, such as alpha, is not a clipped one.
    varying = inside[..., None] & (highest > lowest)
    squares = pixels.reshape(-1, SIDE, SIDE, count), varying.reshape(-1, SIDE, SIDE, count)
    clip_range = _pile_up(*squares, side=1), _pile_up(*squares, side=-1)
    clipped = varying & np.isin(pixels, [end for end in clip_range if end is not None])

    channels, striped = [], np.zeros((2, count))
    for c in range(count):
        level, coefficients, present = _transform(pixels[..., c] / unit, inside)
        striped[:, c] = stripes.variances(images[..., c], measured, unit)
        present &= ~((striped[0, c] > 0) & (ACROSS == 0) | (striped[1, c] > 0) & (DOWN == 0))
        share = clipped[..., c].sum(1) / np.maximum(inside.sum(1), 1)
        blocks = Blocks(coefficients, present, level, share, frame, place, numbers)
        # Saturation, ramps and drawings hold no noise.
        noisy = np.square(coefficients[:, DOWN * ACROSS > 0]).sum(1) > (1e-6 * level) ** 2
        channels.append(_lightly_clipped(blocks[noisy & (inside.sum(1) >= SIDE)]))
    fraction = float(clipped.sum() / max(varying.sum(), 1))
    rayleigh = np.array(
        [
            background.rayleigh_sigma(each / unit)
            for each in np.moveaxis(squares[0][inside.all(1)], -1, 0)
        ]
    )
    return Sample(
        channels, frames, unit, striped, lowest / unit, rayleigh, clip_range, fraction, found
    )


def _lightly_clipped(blocks: Blocks) -> Blocks:
    """The blocks with little clipping, or with more where that would leave out too many."""
    if not len(blocks):
        return blocks
    quarter, most = np.quantile(blocks.clipped, [0.25, 0.75])
    return blocks[blocks.clipped <= max(np.clip(most, *_CLIPPING_LIMITS), quarter)]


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


def _transform(pixels: np.ndarray, measured: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each block's mean, and its coefficients in a basis orthonormal on its measured pixels."""
    count = measured.sum(axis=1)
    level = pixels.sum(axis=1, dtype=float) / np.maximum(count, 1)
    pixels, basis = (pixels - level[:, None]) * measured, np.kron(DCT, DCT).T
    coefficients, present = pixels @ basis, measured.copy()
    # Where pixels are missing, orthonormalise the cosines from low to high frequency. The n
    # coefficients stay independent, and are spread over the 64 slots in that order.
    order = np.argsort(np.hypot(DOWN, ACROSS), kind="stable")
    for n in np.unique(count[(count >= SIDE) & (count < SIDE**2)]):
        rows = np.flatnonzero(count == n)
        kept = np.nonzero(measured[rows])[1].reshape(-1, n)
        columns = np.dstack([basis[:, order[:n]][kept], pixels[rows[:, None], kept]])
        slots = rows[:, None], order[np.linspace(0, SIDE**2 - 1, n).round().astype(int)]
        present[rows] = False
        coefficients[slots] = np.linalg.qr(columns, mode="r")[..., -1]
        present[slots] = True
    # The mean is the image's own, and so are two slopes wherever it is shaded.
    present[:, DOWN + ACROSS <= 1] = False
    return level, (coefficients * present).astype(np.float32), present
