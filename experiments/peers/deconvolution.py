"""Classical deblurring of a window (H, W) of a larger scene. No boundary rule is assumed."""

from collections.abc import Iterator

import numpy as np
from scipy import fft


class _Canvas:
    """The window, with room around it for the light that the blur gathers."""

    def __init__(self, y: np.ndarray, kernel: np.ndarray) -> None:
        sizes = [fft.next_fast_len(size, real=True) for size in np.add(y.shape, kernel.shape) - 1]
        self.shape, halves = tuple(sizes), np.array(kernel.shape) // 2
        self.inside = tuple(map(slice, halves, halves + y.shape))
        margins = np.transpose([halves, sizes - halves - y.shape])
        self.y, self.start = (np.pad(np.float32(y), margins, m) for m in ("constant", "edge"))
        self.mask = np.pad(np.ones(y.shape, np.float32), margins)
        self.transfer = self.spectrum(kernel)

    def spectrum(self, kernel: np.ndarray) -> np.ndarray:
        padded = np.pad(np.float32(kernel), [(0, n) for n in np.subtract(self.shape, kernel.shape)])
        return fft.rfft2(np.roll(padded, -(np.array(kernel.shape) // 2), (0, 1)))

    def filtered(self, x: np.ndarray, transfer: np.ndarray) -> np.ndarray:
        return fft.irfft2(transfer * fft.rfft2(x), self.shape)


def richardson_lucy(counts: np.ndarray, kernel: np.ndarray) -> Iterator[np.ndarray]:
    """Its iterates, from a flat image on."""
    canvas = _Canvas(counts, kernel)
    reach = np.maximum(canvas.filtered(canvas.mask, canvas.transfer.conj()), 1e-3)
    x = np.full(canvas.shape, counts.mean(), np.float32)
    while True:
        ratio = canvas.y / np.maximum(canvas.filtered(x, canvas.transfer), 1e-6)
        x = x * np.maximum(canvas.filtered(ratio, canvas.transfer.conj()), 0) / reach
        yield x[canvas.inside]


def total_variation(y: np.ndarray, kernel: np.ndarray, weight: float, steps: int) -> np.ndarray:
    """argmin ½‖Ax − y‖² + weight · TV(x), by ADMM on the blurred image and the gradient."""
    canvas, coupling, smoothing = _Canvas(y, kernel), 0.3, 10 * weight
    laplacian = canvas.spectrum(np.array([[0, -1, 0], [-1, 4, -1], [0, -1, 0]])).real
    inverse = 1 / (coupling * abs(canvas.transfer) ** 2 + smoothing * laplacian)
    x, blurred = canvas.start, canvas.start
    blur_dual, gradient_dual = 0 * x, np.zeros((2, *x.shape), np.float32)
    for _ in range(steps):
        fitted = (canvas.y + coupling * (blurred + blur_dual)) / (canvas.mask + coupling)
        blur_dual += blurred - fitted
        moved = np.stack([np.roll(x, -1, axis) - x for axis in (0, 1)]) + gradient_dual
        length = np.sqrt(np.square(moved).sum(0)) + 1e-12
        sparse = moved * np.maximum(1 - weight / smoothing / length, 0)
        gradient_dual = moved - sparse
        wanted = sparse - gradient_dual
        divergence = sum(np.roll(wanted[axis], 1, axis) - wanted[axis] for axis in (0, 1))
        spectrum = coupling * canvas.transfer.conj() * fft.rfft2(fitted - blur_dual)
        spectrum = inverse * (spectrum + smoothing * fft.rfft2(divergence))
        x, blurred = (fft.irfft2(gain * spectrum, canvas.shape) for gain in (1, canvas.transfer))
    return x[canvas.inside]
