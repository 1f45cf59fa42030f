"""Files to scans, and results back to files."""

import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ssluq import operators
from ssluq.errors import blaming
from ssluq.io import arrays
from ssluq.io.arrays import ImageFile
from ssluq.reconstruction import checks, mri, pairing, preparation, psf
from ssluq.reconstruction.config import OPERATOR_FILES, SECOND_OPERATOR, Config
from ssluq.reconstruction.inference import Result
from ssluq.reconstruction.scans import Scan


def read(config: Config, fallback_sigma: float | None = None) -> tuple[list[ImageFile], list[Scan]]:
    """The input files and their scans. A matrix problem takes `fallback_sigma` if given none."""
    paths = _list(config, config.input)
    if config.second is None:
        return _read(config, paths, fallback_sigma)
    seconds = _list(config, config.second)
    # Two files that were named outright are a pair, whatever they are called.
    if Path(config.input).is_dir() or Path(config.second).is_dir():
        seconds = pairing.match(paths, seconds)
    own = {name: getattr(config, f"second_{name}") for name in SECOND_OPERATOR}
    other = dataclasses.replace(config, **{name: path for name, path in own.items() if path})
    # Kernels of one size give both sets the same border.
    shapes = [each.shape for each in (_kernel(config), _kernel(other)) if each is not None]
    shape = [max(sizes) for sizes in zip(*shapes, strict=True)]
    files, scans = _read(config, paths, fallback_sigma, shape)
    maps = [_maps(config, file) for file in files] if config.operator == "mri" else None
    return files, pairing.paired(scans, _read(other, seconds, fallback_sigma, shape, maps)[1])


def _list(config: Config, source: Path) -> list[Path]:
    # A mask or kernel that lies in the input folder is no measurement.
    given = [path for name in OPERATOR_FILES if (path := getattr(config, name))]
    others = {arrays.split_key(path)[0].resolve() for path in given}
    paths = arrays.list_files(source)
    return [path for path in paths if path.resolve() not in others] or paths


def _read(
    config: Config,
    paths: list[Path],
    fallback_sigma: float | None,
    kernel_shape: Sequence[int] = (),
    maps: list[np.ndarray] | None = None,
) -> tuple[list[ImageFile], list[Scan]]:
    if config.operator == "mri":
        files = [arrays.read_images(path, config.key, config.axes, "kspace") for path in paths]
        return files, [
            mri.mri_scan(
                str(file.path),
                file.images,
                mask=_kspace_mask(config, file),
                maps=maps[index] if maps else _maps(config, file),
                sigma=config.sigma,
            )
            for index, file in enumerate(files)
        ]
    if config.operator == "matrix":
        return _read_vectors(config, paths, config.sigma or fallback_sigma)
    files = [arrays.read_images(path, config.key, config.axes) for path in paths]
    kernel = _kernel(config)
    if kernel is not None and len(kernel_shape):
        # An offset could no longer be seen inside a border of zeros.
        kernel, sizes = psf.clean_psf(kernel)[0], zip(kernel.shape, kernel_shape, strict=True)
        kernel = np.pad(kernel, [(m // 2 - n // 2, m - m // 2 - n + n // 2) for n, m in sizes])
    scans = preparation.image_scans(
        {str(file.path): file.images for file in files},
        mask=_mask(config),
        kernel=kernel,
        factor=config.factor or 1,
        sigma=config.sigma,
        gain=config.gain,
        offset=config.offset,
    )
    return files, scans


def _mask(config: Config) -> np.ndarray | None:
    if config.mask is None:
        return None
    mask = arrays.read_array(config.mask)
    with blaming(config.mask):
        checks.check_mask(mask)
    return mask


def _kernel(config: Config) -> np.ndarray | None:
    if config.kernel is None:
        return None
    kernel = np.atleast_2d(arrays.read_array(config.kernel))
    with blaming(config.kernel):
        checks.check_kernel(kernel)
    return kernel


def _kspace_mask(config: Config, file: ImageFile) -> np.ndarray | None:
    return file.mask if config.mask is None else _mask(config)


def _maps(config: Config, file: ImageFile) -> np.ndarray:
    if config.maps is None:
        with blaming(file.path):
            return mri.coil_maps(file.images, _kspace_mask(config, file))
    return arrays.read_maps(config.maps, file, config.axes)


def _read_vectors(
    config: Config, paths: list[Path], sigma: float | None
) -> tuple[list[ImageFile], list[Scan]]:
    assert config.matrix is not None
    a = arrays.read_array(config.matrix)
    with blaming(config.matrix):
        operator = operators.matrix(a, config.shape)
    files, vectors = [], {}
    for path in paths:
        file = arrays.read_images(path, config.key, config.axes)
        # One vector may be saved flat or as a column, and many as rows or as columns.
        ys = file.images[0, ..., 0] if file.images.shape[::3] == (1, 1) else file.images
        ys = ys.T if ys.ndim == 2 and ys.shape[1] != len(a) and len(ys) == len(a) else ys
        vectors[str(path)] = ys
        stack = "N" * (len(ys) > 1 or ys.shape == file.shape)
        axes = stack + "YXC"[: len(operator.shape)]
        shape = (len(ys),) * len(stack) + operator.shape
        frames = np.zeros((len(ys), *operator.shape, 1, 1)[:4], np.float32)
        files.append(dataclasses.replace(file, images=frames, axes=axes, shape=shape, kind="image"))
    return files, preparation.operator_scans(vectors, operator, sigma)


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


def images_of(result: Result, file: ImageFile) -> dict[str, np.ndarray]:
    """One frame's outputs as (H, W, C), by the suffix of their file names."""
    maps = {
        "reconstruction": result.image,
        "lower": result.lower,
        "upper": result.upper,
        "error": result.error,
    }
    if file.kind == "kspace":
        # Only the part of an error that lies along the image's own phase changes its magnitude.
        phase = np.arctan2(result.image[..., 1:], result.image[..., :1])
        along = np.concatenate([np.cos(phase), np.sin(phase)], axis=-1)
        size, margin, error = (
            np.linalg.norm(values, axis=-1, keepdims=True)
            for values in (
                result.image,
                along * (result.upper - result.image),
                along * result.error,
            )
        )
        return {
            "reconstruction": size,
            "lower": np.maximum(size - margin, 0),
            "upper": size + margin,
            "error": error,
            "phase": phase,
        }
    if np.iscomplexobj(file.images):
        return {
            name: np.ascontiguousarray(values).view(np.complex64) for name, values in maps.items()
        }
    return {name: values.reshape((*values.shape, 1, 1)[:3]) for name, values in maps.items()}


def peak(file: ImageFile, reconstruction: np.ndarray) -> float:
    """For PSNR: the full scale of the bits that an integer image uses, else the largest value."""
    if file.kind == "image" and file.dtype.kind == "u" and file.images.any():
        return 2.0 ** max(int(file.images.max()).bit_length(), 8) - 1
    return float(np.abs(reconstruction).max(where=np.isfinite(reconstruction), initial=0))
