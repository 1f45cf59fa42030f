"""BM3D. As a program, it denoises a folder of .npy images into another at a given σ."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import bm3d
import numpy as np
from scipy import ndimage


def stabilised(noisy: np.ndarray, truth: np.ndarray, sigmas: Sequence[float]) -> Iterator:
    """Its results after the generalised Anscombe transform, for each σ in those units.

    The transform is fitted with the truth, as variance = gain · x + intercept.
    """
    level, squares = ndimage.gaussian_filter(truth, 1, axes=(0, 1)).ravel(), (noisy - truth) ** 2
    gain, intercept = np.polyfit(level, squares.ravel(), 1)
    for _ in range(3):
        expected = np.maximum(gain * level + intercept, 0.05 * squares.mean())
        gain, intercept = np.polyfit(level, squares.ravel(), 1, w=1 / expected)
    # A small gain is Gaussian noise, for which the transform tends to a change of units.
    gain = max(gain, 1e-3 * np.sqrt(squares.mean()))
    even = 2 * np.sqrt(np.maximum(gain * np.float64(noisy) + intercept + 3 / 8 * gain**2, 0)) / gain
    # The exact inverse maps the local mean of the transform to that of the truth.
    order = np.array_split(np.argsort(level), 64)
    nodes = [[each.ravel()[part].mean() for part in order] for each in (even, noisy)]

    def algebraic(values: np.ndarray) -> np.ndarray:
        return gain * (np.square(values) / 4 - 1 / 8) - intercept / gain

    offsets = nodes[1] - algebraic(np.array(nodes[0]))
    for sigma in sigmas:
        result = bm3d.bm3d(np.squeeze(even), sigma).reshape(noisy.shape)
        yield algebraic(result)
        yield algebraic(result) + np.interp(result, np.sort(nodes[0]), offsets)


if __name__ == "__main__":
    source, target, sigma = sys.argv[1:]
    Path(target).mkdir(parents=True)
    for path in sorted(Path(source).glob("*.npy")):
        np.save(Path(target, path.name), bm3d.bm3d(np.load(path), float(sigma)))
