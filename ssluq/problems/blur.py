"""Blurred images, perhaps decimated too."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ssluq import operators
from ssluq.errors import blaming
from ssluq.io import arrays
from ssluq.observation import Observation
from ssluq.problems.base import Reading, Settings
from ssluq.problems.checks import check_kernel
from ssluq.problems.pixels import ImageProblem
from ssluq.problems.psf import clean_psf
from ssluq.problems.scans import Scan
from ssluq.training import RECIPES, Recipe


class Deblurring(ImageProblem):
    name = "blur"
    needs = ("kernel",)
    takes = "mask", "factor", *ImageProblem.takes
    footprint = "neighbourhood"
    simulations = {"downsampling": lambda _, shape: operators.downsampling(shape, 2)}

    def read(self, paths: Sequence[Path], settings: Settings, **blur: Any) -> Reading:
        kernel = blur["kernel"] if blur else _kernel(settings)
        return super().read(paths, settings, kernel=kernel, factor=settings["factor"] or 1)

    def read_pairs(
        self, paths: Sequence[Path], settings: Settings, seconds: Sequence[Path], theirs: Settings
    ) -> tuple[Reading, Reading]:
        # Kernels of one size give both sets the same border. An offset could no longer be seen
        # inside the zeros, so it goes first.
        kernels = [clean_psf(_kernel(each))[0] for each in (settings, theirs)]
        whole = np.maximum(*(kernel.shape for kernel in kernels))

        def padded(kernel: np.ndarray) -> np.ndarray:
            before = whole // 2 - np.array(kernel.shape) // 2
            return np.pad(kernel, np.transpose([before, whole - kernel.shape - before]))

        first, second = map(padded, kernels)
        return self.read(paths, settings, kernel=first), self.read(seconds, theirs, kernel=second)

    def recipe(self, scans: Sequence[Scan]) -> Recipe:
        return RECIPES["blur"]

    def view(
        self, random: np.random.Generator, scan: Scan, *observations: Observation
    ) -> tuple[Observation, ...]:
        """A pair comes in a random order, and its second keeps only its middle.

        Near the edge, each kernel gathers light that the other hardly sees. Guessing that light
        would outweigh the rest of the loss, and spoil the result everywhere else.
        """
        if len(observations) == 1:
            return observations
        source, target = observations[:: random.choice([-1, 1])]
        side = len(target.y)
        margin = scan.border + min(scan.border, (side - 2 * scan.border) // 4)
        edge = np.pad(np.zeros((side - 2 * margin,) * 2, bool), margin, constant_values=True)
        return source, target.without(edge[..., None])


def _kernel(settings: Settings) -> np.ndarray:
    kernel = np.atleast_2d(arrays.read_array(settings["kernel"]))
    with blaming(settings["kernel"]):
        check_kernel(kernel)
    return kernel
