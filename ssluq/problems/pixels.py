"""Pixels that are measured directly: denoising and inpainting."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ssluq import operators
from ssluq.io import arrays
from ssluq.noise import Striped, Varying
from ssluq.noise.models import innermost, layer, with_layer
from ssluq.observation import Observation
from ssluq.operators.base import Footprint
from ssluq.problems.base import Problem, Reading, Settings
from ssluq.problems.checks import read_mask
from ssluq.problems.images import image_scans
from ssluq.problems.scans import Scan, widest_guard
from ssluq.training import RECIPES, Recipe

_FEW_PHOTONS = 4


class ImageProblem(Problem):
    """What the problems whose measurements are themselves images share."""

    takes: tuple[str, ...] = "gain", "offset"
    footprint: Footprint = "pixel"

    def read(self, paths: Sequence[Path], settings: Settings, **blur: Any) -> Reading:
        files = [arrays.read_images(path, settings["key"], settings["axes"]) for path in paths]
        noise = {name: settings[name] for name in ("sigma", "gain", "offset")}
        images, mask = {str(f.path): f.images for f in files}, read_mask(settings.get("mask"))
        return files, image_scans(images, mask=mask, **noise, **blur)

    def baseline(self, scan: Scan, frame: int) -> np.ndarray:
        return scan.ys[frame][scan.interior].repeat(scan.factor, 0).repeat(scan.factor, 1)

    def recipe(self, scans: Sequence[Scan], minutes: float, method: str | None) -> Recipe:
        lengths = {15: minutes > 15, 6: minutes > 6, 3: minutes >= 3}
        return RECIPES[next((f"pixels_{n}_minutes" for n in lengths if lengths[n]), "pixels")]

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

    def recipe(self, scans: Sequence[Scan], minutes: float, method: str | None) -> Recipe:
        guard = widest_guard(scans)
        # A wide guard would hide most of the image, and none hides a stripe.
        can_hide = sum(guard) <= 2 and not any(layer(each.noise, Striped) for each in scans)
        if method in (None, "noise2self") and can_hide and _photons(scans) < _FEW_PHOTONS:
            hiding = {"parts": 4 * (1 + sum(guard)), "invariant": False, "guard": guard}
            return RECIPES["few_photons"].replace(settings={"noise2self": hiding})
        recipe = super().recipe(scans, minutes, method)
        return recipe.replace(
            default="antithetic_r2r",
            reason="each pixel is measured. It follows the supervised loss as closely as SURE "
            "does, and stays bounded if the noise model is wrong",
            settings={**recipe.settings, "noise2self": {"parts": 10}},
        )


def _photons(scans: Sequence[Scan]) -> float:
    """The mean count of a pixel in the median file. Gaussian noise has no end of them."""
    counts = []
    for scan in scans:
        assert scan.noise_fit is not None
        gain = float(np.max(getattr(innermost(scan.noise), "gain", 0)))
        variance, ys = np.nanmean(scan.noise_fit.variances), scan.ys[:: len(scan.ys) // 8 + 1]
        # Saturation flattens the gain, and noise deepens the darkest value: each overcounts.
        light = float(ys.mean(dtype=float) - ys.min())
        counts.append(min(variance / gain**2, light**2 / variance) if gain else np.inf)
    return float(np.median(counts))
