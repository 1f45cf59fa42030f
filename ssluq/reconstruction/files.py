"""Finds a run's input files, and recognises them again."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from ssluq.errors import InputError
from ssluq.io import arrays, regions
from ssluq.io.arrays import ImageFile
from ssluq.io.formats import roi
from ssluq.problems.scans import Scan
from ssluq.reconstruction import pairing
from ssluq.reconstruction.config import OPERATOR_FILES, Config


def read(config: Config, model_sigma: float | None = None) -> tuple[list[ImageFile], list[Scan]]:
    """The input files and their scans. `model_sigma` stands in for a noise level not given."""
    paths, noise = _list(config, config.input), {"sigma": config.sigma or model_sigma}
    if config.second is None:
        return config.problem.read(paths, config.reading() | noise)
    seconds = _list(config, config.second)
    # Two files that were named outright are a pair, whatever they are called.
    if Path(config.input).is_dir() or Path(config.second).is_dir():
        seconds = pairing.match(paths, seconds)
    (files, scans), (_, others) = config.problem.read_pairs(
        paths, config.reading() | noise, seconds, config.reading(second=True) | noise
    )
    return files, pairing.paired(scans, others)


def _list(config: Config, source: Path) -> list[Path]:
    # A mask or kernel that lies in the input folder is no measurement.
    given = [path for name in OPERATOR_FILES if (path := getattr(config, name))]
    others = {arrays.split_key(path)[0].resolve() for path in given}
    paths = arrays.list_files(source)
    if config.regions is not None:  # Cellpose saves its masks beside their images.
        others |= {
            arrays.split_key(p)[0].resolve() for path in paths if (p := _labels(config, path))
        }
    return [path for path in paths if path.resolve() not in others] or paths


def _labels(config: Config, path: Path) -> Path | None:
    """The file of regions for one input."""
    source = Path(config.regions or "")
    if not source.is_dir():
        return source
    return arrays.named_after(path, source, regions.ENDINGS, roi.SUFFIXES)


def read_regions(
    config: Config, files: Sequence[ImageFile], scans: Sequence[Scan]
) -> list[Callable[[int], regions.Regions] | None]:
    """For each file, the regions of any of its frames, or None if none were asked for."""
    if config.regions is None:
        return [None] * len(files)
    found: list = []
    for file, scan in zip(files, scans, strict=True):
        if (path := _labels(config, file.path)) is None:
            name = arrays.stem(file.path)
            raise InputError(
                f"{config.regions}: has no regions for {name}, such as {name}_masks.tif"
            )
        found.append(regions.read_regions(path, file, scan.result_size))
        for frame in range(len(scan.ys)) if config.background is not None else ():
            if config.background not in found[-1](frame).names["label"].array:
                raise InputError(f"{path}: frame {frame} has no --background={config.background}")
    return found


def digest(contents: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(contents)).hexdigest()[:16]


def fingerprint(
    config: Config, files: Sequence[ImageFile], scans: Sequence[Scan]
) -> dict[str, object]:
    """The settings, with each file known by its content so that it may move but not change."""
    settings = dataclasses.asdict(config)
    del settings["output"]
    settings["input"] = digest(
        [
            f"{file.path.name!r}{scan.digest}".encode(errors="replace")
            for file, scan in zip(files, scans, strict=True)
        ]
    )
    if config.second is not None:
        settings["second"] = digest([scan.second.digest.encode() for scan in scans if scan.second])
    for name in OPERATOR_FILES:
        if settings[name] is not None:
            # The array, and not its file, which may hold others or link to another file.
            array = arrays.read_array(settings[name])
            settings[name] = digest([f"{array.dtype}{array.shape}".encode(), array.tobytes()])
    if config.regions is not None:
        sources = (arrays.split_key(_labels(config, file.path) or "") for file in files)
        settings["regions"] = digest(
            path.read_bytes() + repr(key).encode() for path, key in sources
        )
    if config.model is not None:
        settings["model"] = digest([Path(config.model, "model.json").read_bytes()])
    return settings


def peak(file: ImageFile, reconstruction: np.ndarray) -> float:
    """For PSNR: the full scale of the bits that an integer image uses, else the largest value."""
    if file.kind == "image" and file.dtype.kind == "u" and file.images.any():
        return 2.0 ** max(int(file.images.max()).bit_length(), 8) - 1
    return float(np.abs(reconstruction).max(where=np.isfinite(reconstruction), initial=0))
