"""Pixels that are measured directly: denoising and inpainting."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ssluq import operators
from ssluq.io import arrays
from ssluq.noise import Striped, Varying
from ssluq.noise.models import layer, with_layer
from ssluq.observation import Observation
from ssluq.operators.base import Footprint
from ssluq.problems.base import Problem, Reading, Settings
from ssluq.problems.checks import read_mask
from ssluq.problems.images import image_scans
from ssluq.problems.scans import LocalScan, Scan
from ssluq.training import RECIPES, Recipe


class ImageProblem(Problem):
    """What the problems whose measurements are themselves images share."""

    takes: tuple[str, ...] = "gain", "offset"
    footprint: Footprint = "pixel"

    def read(self, paths: Sequence[Path], settings: Settings, **blur: Any) -> Reading:
        files = [arrays.read_images(path, settings["key"], settings["axes"]) for path in paths]
        noise = {name: settings[name] for name in ("sigma", "gain", "offset")}
        images, mask = {str(f.path): f.images for f in files}, read_mask(settings.get("mask"))
        return files, image_scans(images, mask=mask, **noise, **blur)

    def arguments(self, scan: Scan, frame: int, change: Any, hidden: Any) -> dict[str, Any]:
        assert isinstance(scan, LocalScan)
        y, shape = scan.images[frame], scan.ys.shape[1:]
        change = np.broadcast_to(change * scan.units.scale, shape)[scan.interior]
        y = y + (scan.resampling(change) if scan.resampling else change)
        mask = np.ones(y.shape[:2], bool)
        if not self.denoises:  # A denoiser gets the file's own dead pixels and padding.
            measured = np.asarray(scan.observation(frame).operator.support) & ~np.asarray(hidden)
            mask = measured[scan.interior].all(-1)
        y = np.float32(np.where(mask[..., None], y, 0))
        given = {
            "y": y[..., 0] if y.shape[-1] == 1 else y,
            "mask": mask,
            "sigma": scan.sigma(frame),
        }
        return given if scan.kernel is None else given | {"kernel": scan.kernel}

    def baseline(self, scan: Scan, frame: int) -> np.ndarray:
        return scan.ys[frame][scan.interior].repeat(scan.factor, 0).repeat(scan.factor, 1)

    def recipe(self, scans: Sequence[Scan]) -> Recipe:
        return RECIPES["pixels"]

    def view(
        self, random: np.random.Generator, scan: Scan, *observations: Observation
    ) -> tuple[Observation, ...]:
        """Square windows mirrored and transposed at random, with their masks and their noise."""
        down, across, transposed = random.integers(2, size=3).tolist()
        if any(each.noise.radius or layer(each.noise, Striped) for each in observations):
            # Only a half turn leaves the pattern of correlation as the network will meet it.
            down, transposed = across, 0

        def turn(leaf: Any) -> Any:
            if np.ndim(leaf) < 2:
                return leaf
            leaf = leaf[:: 1 - 2 * down, :: 1 - 2 * across]
            return leaf.swapaxes(0, 1) if transposed else leaf

        def turned(each: Observation) -> Observation:
            noise = with_layer(each.noise, Varying, lambda v: v.replace(places=turn(v.places)))
            return Observation(turn(each.y), jax.tree.map(turn, each.operator), noise)

        return tuple(map(turned, observations))


def _half_of_the_pixels(key: jax.Array, shape: tuple[int, ...]) -> operators.Operator:
    every = operators.identity(shape)
    return every.restrict(every.split(key, 0.5))


class Inpainting(ImageProblem):
    name = "inpainting"
    needs = ("mask",)
    simulations = {"inpainting": _half_of_the_pixels}


class Denoising(ImageProblem):
    name = "identity"
    denoises = True
    simulations = {"identity": lambda _, shape: operators.identity(shape)}

    def recipe(self, scans: Sequence[Scan]) -> Recipe:
        recipe = super().recipe(scans)
        return recipe.replace(
            default="antithetic_r2r",
            reason="each pixel is measured. It follows the supervised loss as closely as SURE "
            "does, and stays bounded if the noise model is wrong",
            settings={**recipe.settings, "noise2self": {"parts": 10}},
        )
