"""Cartesian multi-coil MRI."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from scipy import ndimage, sparse

from ssluq import data, operators
from ssluq.errors import InputError, blaming
from ssluq.estimators import in_layout
from ssluq.groups import Shifts, Tilts
from ssluq.io import arrays
from ssluq.io.arrays import ImageFile
from ssluq.observation import Observation
from ssluq.operators.lines import Lines
from ssluq.problems.base import Problem, Reading, Settings
from ssluq.problems.checks import read_mask
from ssluq.problems.kspace import KspaceScan, coil_maps, mri_scan
from ssluq.problems.scans import Scan
from ssluq.training import RECIPES, Recipe
from ssluq.uq import Functionals

_STRIP, _PHASE_WIDTH = 40, 8


def _two_coils(key: jax.Array, shape: tuple[int, ...]) -> operators.Operator:
    """The central eighth of the lines, and a third of the others."""
    if shape[2:] != (2,):
        raise InputError(f"mri needs complex images, not signals of shape {shape}")
    map_key, line_key = jax.random.split(key)
    central = np.abs(np.arange(shape[1]) - shape[1] // 2) <= shape[1] / 16
    lines = central | jax.random.bernoulli(line_key, 1 / 3, central.shape)
    return operators.mri(data.coil_maps(map_key, shape[:2], 2), lines)


class Mri(Problem):
    name = "mri"
    takes = "mask", "maps"
    # Shifts commute with Fourier sampling, so only rotations reach the missing lines.
    group = Shifts(0.1) * Tilts()
    simulations = {"mri": _two_coils}

    def read(self, paths: Sequence[Path], settings: Settings) -> Reading:
        return self._read(paths, settings)[0]

    def read_pairs(
        self, paths: Sequence[Path], settings: Settings, seconds: Sequence[Path], theirs: Settings
    ) -> tuple[Reading, Reading]:
        # A pair shares its coil maps, as they set the phase.
        first, maps = self._read(paths, settings)
        return first, self._read(seconds, theirs, maps)[0]

    def _read(
        self, paths: Sequence[Path], settings: Settings, maps: Sequence[np.ndarray] = ()
    ) -> tuple[Reading, Sequence[np.ndarray]]:
        axes, given = settings["axes"], read_mask(settings["mask"])
        files = [arrays.read_images(path, settings["key"], axes, "kspace") for path in paths]
        masks = [file.mask if given is None else given for file in files]

        def maps_of(file: ImageFile, mask: np.ndarray | None) -> np.ndarray:
            if settings["maps"] is not None:
                return arrays.read_maps(settings["maps"], file, axes)
            with blaming(file.path):
                return coil_maps(file.images, mask)

        maps = maps or list(map(maps_of, files, masks))
        scans = [
            mri_scan(str(file.path), file.images, mask=mask, maps=own, sigma=settings["sigma"])
            for file, mask, own in zip(files, masks, maps, strict=True)
        ]
        return (files, scans), maps

    def outputs(self, maps: dict[str, np.ndarray], file: ImageFile) -> dict[str, np.ndarray]:
        # Only the part of an error that lies along the image's own phase changes its magnitude.
        image = maps["reconstruction"]
        phase = np.arctan2(image[..., 1:], image[..., :1])
        along = np.concatenate([np.cos(phase), np.sin(phase)], axis=-1)
        size, margin, error = (
            np.linalg.norm(values, axis=-1, keepdims=True)
            for values in (image, along * (maps["upper"] - image), along * maps["error"])
        )
        ends = {"lower": np.maximum(size - margin, 0), "upper": size + margin}
        return {"reconstruction": size, **ends, "error": error, "phase": phase}

    def linearised(self, functionals: Functionals, image: np.ndarray) -> Functionals:
        """Those of the magnitude, which changes along the image's own phase."""
        phase, pixels = np.arctan2(image[..., 1], image[..., 0]).ravel(), image[..., 0].size
        along = np.ravel([np.cos(phase), np.sin(phase)], "F")
        rows = sparse.csr_array((along, np.arange(2 * pixels), 2 * np.arange(pixels + 1)))
        return Functionals(functionals.matrix @ rows, image.shape)

    def arguments(self, scan: Scan, frame: int, change: Any, hidden: Any) -> dict[str, Any]:
        assert isinstance(scan, KspaceScan)
        given = super().arguments(scan, frame, change, hidden)
        kspace = np.complex64(scan.kspace(frame, given["y"]) @ scan.unmixing)
        gain = np.linalg.norm(scan.unmixing) / np.sqrt(kspace.shape[-1])
        return {
            "y": kspace,
            "mask": kspace.any(-1),
            "maps": scan.maps[frame],
            "sigma": float(given["sigma"] * gain),
        }

    def as_result(self, scan: Scan, frame: int, image: np.ndarray, like: np.ndarray) -> np.ndarray:
        """Coil maps are defined only up to a smooth phase, so the image takes that of our own."""
        is_pairs = np.iscomplexobj(image) or image.size == like.size
        theirs = (
            in_layout(image, like.shape) @ [1, 1j] if is_pairs else in_layout(image, like.shape[:2])
        )
        turn = ndimage.gaussian_filter(
            like @ [1, 1j] * theirs.conj(), _PHASE_WIDTH if is_pairs else 0
        )
        turned = theirs * np.exp(1j * np.angle(turn)) * like.any(-1)
        return np.stack([turned.real, turned.imag], -1)

    def recipe(self, scans: Sequence[Scan]) -> Recipe:
        return RECIPES["mri"]

    def view(
        self, random: np.random.Generator, scan: Scan, *observations: Observation
    ) -> tuple[Observation, ...]:
        """Where whole lines were sampled, a strip of readout positions."""
        lines = [each.operator for each in observations if isinstance(each.operator, Lines)]
        if len(lines) < len(observations) or lines[0].transposed != lines[-1].transposed:
            return observations
        top = random.integers(max(len(observations[0].y) - _STRIP, 0) + 1)
        rows = slice(top, top + _STRIP)
        return tuple(
            Observation(each.y[rows], own.strip(rows), each.noise)
            for each, own in zip(observations, lines, strict=True)
        )
