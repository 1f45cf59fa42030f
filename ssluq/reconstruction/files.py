"""Finds a run's input files, and recognises them again."""

import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ssluq.io import arrays
from ssluq.io.arrays import ImageFile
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
    return [path for path in paths if path.resolve() not in others] or paths


def fingerprint(
    config: Config, files: Sequence[ImageFile], scans: Sequence[Scan]
) -> dict[str, object]:
    """The settings, with each file known by its content so that it may move but not change."""

    def digest(contents: Sequence[bytes]) -> str:
        return hashlib.sha256(b"".join(contents)).hexdigest()[:16]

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
    if config.model is not None:
        settings["model"] = digest([Path(config.model, "model.json").read_bytes()])
    return settings


def peak(file: ImageFile, reconstruction: np.ndarray) -> float:
    """For PSNR: the full scale of the bits that an integer image uses, else the largest value."""
    if file.kind == "image" and file.dtype.kind == "u" and file.images.any():
        return 2.0 ** max(int(file.images.max()).bit_length(), 8) - 1
    return float(np.abs(reconstruction).max(where=np.isfinite(reconstruction), initial=0))
