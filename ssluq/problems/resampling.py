"""Finds the original samples of an enlarged or demosaiced image.

Such an image is y = Uz for fewer samples z, whose noise is as the detector left it. The job
denoises z, and takes U times the noise that it found out of y.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, sparse

from ssluq.problems.tiling import WHOLE, Window

# What is left of the image's fine detail, at most, once the samples explain it. Rounding fits in.
_UNEXPLAINED = 0.02
_PATCH, _LINES = 96, 256
_LEAST_SAMPLES, _MOST_FACTOR = 16, 4


class Resampling:
    """The map U from samples (h, w, c) to an image."""

    description: str

    def samples(self, image: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def __call__(self, samples: np.ndarray, window: Window = WHOLE) -> np.ndarray:
        """U applied to the samples of a `window`."""
        raise NotImplementedError

    def pulled_back(self, rows: sparse.csr_array) -> sparse.csr_array:
        """`rows` @ U, for rows of weights over the flattened image."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True, eq=False)
class Enlargement(Resampling):
    """Interpolation by one matrix down and one across."""

    down: np.ndarray
    across: np.ndarray

    @property
    def description(self) -> str:  # type: ignore[override]
        return f"The image was enlarged from {self.down.shape[1]} × {self.across.shape[1]} pixels."

    def samples(self, image: np.ndarray) -> np.ndarray:
        down, across = (np.linalg.solve(u.T @ u, u.T) for u in (self.down, self.across))
        return (across @ np.tensordot(down, image, 1)).astype(np.float32)

    def __call__(self, samples: np.ndarray, window: Window = WHOLE) -> np.ndarray:
        rows, columns = window or (slice(None),) * 2
        return self.across[:, columns] @ np.tensordot(self.down[:, rows], samples, 1)

    def pulled_back(self, rows: sparse.csr_array) -> sparse.csr_array:
        # A spline's weights never quite end.
        down, across = (sparse.csr_array(u * (abs(u) > 1e-5)) for u in (self.down, self.across))
        line = rows.shape[1] // len(self.down)
        across = sparse.kron(across, sparse.eye_array(line // len(self.across)))
        rows = rows @ sparse.kron(down, sparse.eye_array(line), "csr")
        return rows @ sparse.kron(sparse.eye_array(down.shape[1]), across, "csr")


@dataclasses.dataclass(frozen=True, eq=False)
class Demosaicing(Resampling):
    """Linear interpolation of a Bayer mosaic. Its four sites are the channels of the samples.

    Attributes:
      colours: The channel that each site of a 2 × 2 cell measures.
      weights: From the 3 × 3 cells around one, to the colours of its sites.
    """

    colours: tuple[int, ...]
    weights: np.ndarray
    shape: tuple[int, ...]
    description = "The image was demosaiced, and holds one measurement for each pixel."

    def samples(self, image: np.ndarray) -> np.ndarray:
        return _cells(image)[..., range(4), self.colours]

    def __call__(self, samples: np.ndarray, window: Window = WHOLE) -> np.ndarray:
        padded = np.pad(samples, ((1, 1), (1, 1), (0, 0)), "edge")
        cells = np.stack([row.reshape(len(row), -1) @ self.weights for row in _around(padded)])
        height, width = samples.shape[:2]
        image = cells.reshape(height, width, 2, 2, -1).swapaxes(1, 2)
        return image.reshape(2 * height, 2 * width, -1)[: self.shape[0], : self.shape[1]]

    def pulled_back(self, rows: sparse.csr_array) -> sparse.csr_array:
        *pixel, colour = np.unravel_index(rows.indices, (*self.shape, 3))
        (down, across), (row, column) = np.divmod(pixel, 2)
        shape = *(-(-size // 2) for size in self.shape), 4
        total = sparse.csr_array((rows.shape[0], np.prod(shape)))
        for weights, (site, i, j) in zip(self.weights, np.ndindex(4, 3, 3), strict=True):
            entries = np.ravel_multi_index((down + i - 1, across + j - 1, site), shape, "clip")
            values = rows.data * weights[6 * row + 3 * column + colour]
            total += sparse.csr_array((values, entries, rows.indptr), total.shape)
        return total


def find(image: np.ndarray) -> Resampling | None:
    """How `image` (H, W, C) was made from fewer samples, if it was."""
    if not np.isfinite(image).all():
        return None
    if mosaic := _demosaicing(image):
        return mosaic
    down, across = (_interpolation(lines) for lines in (image, image.swapaxes(0, 1)))
    if down is None and across is None:
        return None
    return Enlargement(
        *(
            np.eye(size) if u is None else u
            for u, size in zip((down, across), image.shape, strict=False)
        )
    )


def _cells(image: np.ndarray) -> np.ndarray:
    """(H/2, W/2, 4 sites, C)."""
    image = np.pad(image, [(0, size % 2) for size in image.shape[:2]] + [(0, 0)], "reflect")
    height, width = len(image) // 2, image.shape[1] // 2
    return image.reshape(height, 2, width, 2, -1).swapaxes(1, 2).reshape(height, width, 4, -1)


def _around(samples: np.ndarray) -> np.ndarray:
    return sliding_window_view(samples, (3, 3), (0, 1))


def _demosaicing(image: np.ndarray) -> Demosaicing | None:
    if image.shape[-1] != 3 or min(image.shape[:2]) < 3 * _LEAST_SAMPLES:
        return None
    top, left = (max(size - _PATCH, 0) // 4 * 2 for size in image.shape[:2])
    cells = _cells(image[top : top + _PATCH, left : left + _PATCH].astype(float))[1:-1, 1:-1]
    # Grey saved as colour is linear in its mosaic too, but was never one.
    if not np.diff(cells).any():
        return None
    targets = cells[1:-1, 1:-1].reshape(-1, 12)
    for colours in ((0, 1, 1, 2), (2, 1, 1, 0), (1, 0, 2, 1), (1, 2, 0, 1)):
        samples = cells[..., range(4), colours]
        around = _around(samples).reshape(len(targets), -1)
        weights = np.linalg.lstsq(around, targets)[0]
        if np.var(targets - around @ weights) < _UNEXPLAINED * _detail(samples):
            return Demosaicing(colours, weights, image.shape[:2])
    return None


def _detail(values: np.ndarray) -> float:
    """The variance of white noise that is as rough along the first axis."""
    return float(np.median(np.abs(np.diff(values, 2, axis=0))) / 0.6745) ** 2 / 6


def _interpolation(image: np.ndarray) -> np.ndarray | None:
    """The matrix that interpolated the first axis of `image`, if one of the usual ones did."""
    size = len(image)
    lines = image[:, :: image.shape[1] // _LINES + 1].reshape(size, -1).astype(float)
    if min(lines.shape) < 2 * _LEAST_SAMPLES:
        return None
    # Short runs of an enlarged axis lie in a subspace, which rounding alone leaves.
    start, run = max(size - _PATCH, 0) // 2, min(lines.shape[1] // 3, 24)
    strengths = np.linalg.svdvals(np.diff(lines[start : start + run + 1], axis=0))
    if not strengths[-2] < 0.1 * strengths[run // _MOST_FACTOR - 1]:
        return None

    patch, best = lines[start : start + _PATCH], (_UNEXPLAINED, None)
    for (count, places), kernel in itertools.product(_grids(lines), _KERNELS):
        near = places[start : start + _PATCH]
        u = kernel(near[:, None] - np.arange(np.floor(near[0]) - 2, near[-1] + 3))
        u /= u.sum(1, keepdims=True)
        samples = np.linalg.solve(u.T @ u + 1e-9 * np.eye(u.shape[1]), u.T @ patch)
        # The fewer directions the samples leave free, the less a small remainder shows.
        remainder = np.var(patch - u @ samples) * len(u) / max(len(u) - u.shape[1] + 3, 1)
        if remainder < best[0] * (detail := _detail(samples[4:-4])) and best[0] > 1e-8:
            best = remainder / detail, (count, places, kernel)  # type: ignore[assignment]
    if best[1] is None:
        return None
    count, places, kernel = best[1]
    # Beyond its ends, an image is taken to repeat its last sample.
    u = kernel(places[:, None] - np.arange(-4, count + 4))
    u = np.add.reduceat(u, np.r_[0, 5 : count + 4], axis=1)
    if kernel is _spline:
        u = u @ ndimage.spline_filter1d(np.eye(count), axis=0, mode="nearest")
    u = u[:, np.abs(u).max(0) > 0.3]  # A sample beyond the last pixel cannot be recovered.
    return u / (u.sum(1, keepdims=True) + 1e-12)


def _grids(lines: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Likely counts of samples, each with the place of every pixel among them."""
    size, pixels = len(lines), np.arange(len(lines))
    for factor in range(2, _MOST_FACTOR + 1):
        for shift in np.arange(2 * factor) / 2:  # A crop may start anywhere.
            places = (pixels + shift - (factor - 1) / 2) / factor
            places -= np.round(places[0])
            yield int(np.round(places[-1])) + 1, places
    # Roughness peaks at each original sample, so its frequency counts them.
    roughness = np.abs(np.diff(lines, 2, axis=0)).mean(1)
    spectrum = np.abs(np.fft.rfft(roughness - roughness.mean(), size))
    least = size // (_MOST_FACTOR + 1)
    peak = least + int(np.argmax(spectrum[least:]))
    for count in {*range(peak - 1, peak + 3), *range(size - peak - 1, size - peak + 3)}:
        if _LEAST_SAMPLES <= count < 0.85 * size:
            yield count, np.linspace(0, count - 1, size)
            yield count, (pixels + 0.5) * count / size - 0.5
            yield count, pixels * count / size


def _cubic(a: float) -> Callable[[np.ndarray], np.ndarray]:
    """Keys' kernel."""

    def kernel(x: np.ndarray) -> np.ndarray:
        x = np.minimum(np.abs(x), 2)
        return np.where(x < 1, ((a + 2) * x - a - 3) * x**2 + 1, a * (x - 1) * (x - 2) ** 2)

    return kernel


def _spline(x: np.ndarray) -> np.ndarray:
    """The cubic B-spline."""
    return (np.maximum(2 - np.abs(x), 0) ** 3 - 4 * np.maximum(1 - np.abs(x), 0) ** 3) / 6


_KERNELS = (
    lambda x: 1.0 * ((x >= -0.5 - 1e-9) & (x < 0.5 - 1e-9)),
    lambda x: np.maximum(1 - np.abs(x), 0),
    _cubic(-0.5),
    _cubic(-0.75),
    _spline,
    lambda x: np.sinc(x) * np.sinc(x / 3) * (np.abs(x) < 3),
)
