"""Users' array files in, and results out in the same units, axes and pixel size.

Every failure is an `InputError` of one line that starts with the file's name.
"""

import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ssluq.errors import InputError
from ssluq.io import formats
from ssluq.io.formats import axes as layout
from ssluq.io.formats.stored import NUMERIC_KINDS, Header, Stored, shape_text

FORMATS = ("npy", "tif", "png", "mat", "h5", "nii", "cfl")
KINDS = ("image", "kspace", "signals")

_TEXT = (".csv", ".tsv", ".txt")
_BARE_ARRAYS = (".npy", ".npz", ".mat", ".h5", ".hdf5")
# Formats that would round or clip a result hand it to one that does not.
_OUTPUT_SUFFIX = dict.fromkeys((".png", ".jpg", ".jpeg"), ".tif") | dict.fromkeys(_TEXT, ".npy")
_MAT_BYTES = 2**31  # The most that MATLAB loads from one variable before v7.3.


@dataclass(frozen=True, eq=False)
class ImageFile:
    """A file's images in one layout, with what it takes to write results back in the file's own."""

    path: Path
    images: np.ndarray = field(repr=False)  # (N, H, W, C), float32 or complex64, never rescaled.
    dtype: np.dtype  # As stored.
    axes: str  # One letter for each axis of `shape`.
    shape: tuple[int, ...]  # As stored.
    kind: str = "image"
    mask: np.ndarray | None = field(default=None, repr=False)  # fastMRI's, boolean.
    alpha: np.ndarray | None = field(default=None, repr=False)  # (N, H, W, 1).
    header: Header = field(default_factory=Header, repr=False)


def stem(path: Path | str) -> str:
    """The file's name without its suffix, which may be a double one such as .nii.gz."""
    path = Path(path)
    suffix = formats.suffix(path)
    return path.name[: -len(suffix)] if suffix else path.stem


def list_files(path: Path | str) -> list[Path]:
    """The file itself, or the array files directly inside the folder, sorted by name."""
    path = Path(path)
    with _blaming(path, "cannot be listed"):
        if not path.is_dir():
            _check_file(path)
            return [path]
        visible = sorted(each for each in path.iterdir() if not each.name.startswith("."))
        files = [each for each in visible if formats.suffix(each) and not each.is_dir()]
        # A .txt file is a note, and so is a table that lies beside files of other kinds.
        tables = [each for each in files if formats.suffix(each) in (".csv", ".tsv")]
        files = [each for each in files if formats.suffix(each) not in _TEXT] or tables
        if not files:
            suffixes = " ".join(suffix for suffix in formats.MODULES if suffix != ".txt")
            raise InputError(f"the folder holds no supported file ({suffixes})")
        by_stem: dict[str, Path] = {}
        for file in files:
            other = by_stem.setdefault(stem(file).casefold(), file)
            if other != file:
                raise InputError(f"{other.name} and {file.name} would share outputs; rename one")
        return files


def read_array(path: Path | str, key: str | None = None) -> np.ndarray:
    """A mask, kernel, matrix or vector, in its own type and in the axis order its author saw."""
    path = Path(path)
    with _blaming(path):
        stored = _read(path, key)
        array = stored.array
        if "C" in stored.axes and formats.MODULES[formats.suffix(path)] in ("picture", "tiff"):
            planes = _without_redundant_channels(layout.to_planes(array, stored.axes), stored)
            axes = stored.axes if planes.shape[-1] > 1 else stored.axes.replace("C", "")
            array = layout.from_planes(planes, axes)
        _check_finite(array)
        return array.astype(array.dtype.newbyteorder("="), copy=False)


def read_images(
    path: Path | str, key: str | None = None, axes: str | None = None, kind: str = "image"
) -> ImageFile:
    """Read a file as (N, H, W, C).

    Args:
        path: The file.
        key: Which array, in a file that holds several.
        axes: One letter for each stored axis, overriding the file's own and any guess.
        kind: "image"; "kspace", where C counts coils and a real array's last axis of 2 holds the
            real and imaginary parts; or "signals", where the first axis counts examples.
    """
    path = Path(path)
    with _blaming(path):
        if kind not in KINDS:
            raise InputError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}")
        stored = _with_axes(_read(path, key), axes, kind)
        _check_finite(stored.array)
        array = stored.array
        if "R" in stored.axes:
            pairs = np.moveaxis(array, stored.axes.index("R"), -1)
            array = _single_precision(pairs).view(np.complex64)[..., 0]
        planes = layout.to_planes(array, stored.axes.replace("R", ""))
        alpha = (
            planes[..., -1:].copy().reshape(-1, *planes.shape[-3:-1], 1)
            if stored.has_alpha
            else None
        )
        if kind != "kspace":
            planes = _without_redundant_channels(planes, stored)
        return ImageFile(
            path=path,
            images=_single_precision(planes).reshape(-1, *planes.shape[-3:]),
            dtype=(stored.dtype or stored.array.dtype).newbyteorder("="),
            axes=stored.axes,
            shape=stored.array.shape,
            kind=kind,
            mask=stored.mask,
            alpha=alpha,
            header=stored.header,
        )


def output_path(stem_path: Path, like: ImageFile, format: str | None = None) -> Path:
    """The name that `write_images` will use. Raises if the format cannot hold such data."""
    with _blaming(like.path):
        if format is not None and format not in FORMATS:
            raise InputError(f"--format must be one of {', '.join(FORMATS)}, not {format!r}")
        own = formats.suffix(like.path)
        suffix = f".{format}" if format else _OUTPUT_SUFFIX.get(own, own)
        _check_fits(suffix, like.images[..., :1] if like.kind == "kspace" else like.images, like)
    return stem_path.with_name(stem_path.name + suffix)


def write_images(
    stem_path: Path, images: np.ndarray, like: ImageFile, format: str | None = None
) -> Path:
    """Write (N, H, W, C) in the layout of `like`, whole or not at all, and never over a file."""
    path = output_path(stem_path, like, format)
    images = np.asarray(images)
    if images.ndim != 4 or len(images) != len(like.images):
        raise ValueError(f"expected ({len(like.images)}, H, W, C) images, got {images.shape}")
    with _blaming(path, "cannot be written"):
        _check_fits(formats.suffix(path), images, like)
        stored = _in_layout_of(like, _single_precision(images), formats.suffix(path))
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".writing-") as folder:
            formats.module(path).write(Path(folder, path.name), stored)
            # A .cfl appears after its .hdr, so that nobody finds half of the pair.
            drafts = sorted(Path(folder).iterdir(), key=lambda draft: draft.name == path.name)
            for draft in reversed(drafts):
                if path.with_name(draft.name).exists():
                    raise InputError(f"{draft.name} already exists, and is never overwritten")
            for draft in drafts:
                draft.rename(path.with_name(draft.name))
    return path


@contextmanager
def _blaming(
    path: Path, fault: str = "cannot be read, so may be truncated or corrupt"
) -> Iterator[None]:
    """Turn any failure into one line that names the file."""
    try:
        yield
    except Exception as error:  # Decoders raise a dozen unrelated types for a damaged file.
        if isinstance(error, InputError):
            cause = str(error)
        elif isinstance(error, MemoryError):
            cause = "does not fit in memory"
        elif isinstance(error, PermissionError):
            cause = "permission denied"
        else:
            cause = f"{fault} ({str(error)[:200] or type(error).__name__})"
        raise InputError(f"{path}: {' '.join(cause.split())}") from error


def _check_file(path: Path) -> None:
    if not path.exists():
        raise InputError("no such file or folder")
    if not path.is_file():
        raise InputError("is a folder or a device, where a file is needed")
    if not formats.suffix(path):
        raise InputError(f"unsupported extension; use one of {' '.join(formats.MODULES)}")
    if path.stat().st_size == 0:
        raise InputError("the file is empty")


def _read(path: Path, key: str | None) -> Stored:
    _check_file(path)
    stored: Stored = formats.module(path).read(path, key)
    if stored.array.dtype.kind not in NUMERIC_KINDS:
        raise InputError(f"holds non-numeric values of type {stored.array.dtype}")
    if stored.array.size == 0:
        raise InputError(f"holds an empty array of shape {shape_text(stored.array.shape)}")
    return stored


def _check_finite(array: np.ndarray) -> None:
    if array.dtype.kind in "fc" and (bad := array.size - np.count_nonzero(np.isfinite(array))):
        raise InputError(f"{bad} of its {array.size} values are NaN or infinite")


def _single_precision(array: np.ndarray) -> np.ndarray:
    """Contiguous float32 or complex64, copied only if it is not that already."""
    try:
        with np.errstate(over="raise"):
            return np.ascontiguousarray(
                array, np.complex64 if array.dtype.kind == "c" else np.float32
            )
    except FloatingPointError:
        raise InputError("has values beyond single precision's 3e38; rescale them") from None


def _with_axes(stored: Stored, axes: str | None, kind: str) -> Stored:
    """Settle the axes: the user's, else the file's, else a guess from the shape."""
    shape, is_real = stored.array.shape, not np.iscomplexobj(stored.array)
    if stored.array.size == 1:
        raise InputError("holds a single number, not an image")
    has_pairs = kind == "kspace" and is_real and len(shape) > 2 and shape[-1] == 2
    if axes is None and stored.axes:
        if (
            kind == "kspace"
            and "bart" in stored.header.native
            and len(shape) > 2
            and min(shape[:3]) > 1
        ):
            raise InputError(
                "is 3-D k-space; transform the readout (bart fft -u -i 1) and pass "
                f"--axes=ZYX{stored.axes[3:]}, or --axes={stored.axes} if the third axis is slices"
            )
        return replace(stored, axes=stored.axes[:-1] + "R") if has_pairs else stored
    if axes is None:
        axes = layout.guess(shape[:-1] if has_pairs else shape, kind)
    axes = axes.upper() + "R" * (has_pairs and len(axes) == len(shape) - 1)
    layout.check(axes, shape)
    if "R" in axes and not is_real:
        raise InputError(f"--axes={axes}: the values are complex already, so there is no R axis")
    renamed = dict(zip(stored.axes, axes, strict=False))
    spacing = {renamed.get(axis, axis): step for axis, step in stored.header.spacing.items()}
    return replace(
        stored,
        axes=axes,
        header=replace(stored.header, spacing=spacing),
        has_alpha=stored.has_alpha and renamed["C"] == "C",
    )


def _without_redundant_channels(planes: np.ndarray, stored: Stored) -> np.ndarray:
    """Drop alpha, and the copies in grey saved as RGB, whose noise would be counted three times."""
    planes = planes[..., :-1] if stored.has_alpha else planes
    is_grey = planes.shape[-1] == 3 and all(
        np.array_equal(planes[..., 0], planes[..., channel]) for channel in (1, 2)
    )
    return planes[..., :1] if is_grey else planes


def _check_fits(suffix: str, images: np.ndarray, like: ImageFile) -> None:
    if suffix == ".png":
        obstacles = {
            "a stack": len(images) > 1,
            "complex values": np.iscomplexobj(images),
            f"{images.shape[-1]} channels": images.shape[-1] not in (1, 3),
            f"{like.dtype} values": like.dtype not in (np.bool_, np.uint8, np.uint16),
        }
        for obstacle, is_present in obstacles.items():
            if is_present:
                raise InputError(f"PNG cannot hold {obstacle}; use --format=tif or --format=npy")
    if suffix == ".mat" and images.nbytes >= _MAT_BYTES:
        raise InputError("the result would be over the 2 GB of a MATLAB v7 file; use --format=h5")


def _in_layout_of(like: ImageFile, images: np.ndarray, suffix: str) -> Stored:
    """Undo `read_images`, as far as the result's shape and the output's format allow."""
    axes, is_bare = like.axes, suffix in _BARE_ARRAYS
    (height, width), (old_height, old_width) = images.shape[1:3], like.images.shape[1:3]
    is_resized = (height, width) != (old_height, old_width)

    channels = like.shape[axes.index("C")] - (like.alpha is not None) if "C" in axes else 1
    if is_bare and images.shape[-1] == like.images.shape[-1] == 1:  # Grey that came as RGB.
        images = np.broadcast_to(images, (*images.shape[:3], channels))
    has_alpha = False
    if like.alpha is not None and not is_resized:
        opaque = np.iinfo(like.dtype).max if like.dtype.kind == "u" else 1
        has_alpha = is_bare or (
            suffix not in (".nii", ".cfl") and bool((like.alpha != opaque).any())
        )
        if has_alpha:
            images = np.concatenate([images, like.alpha], axis=-1, dtype=images.dtype)

    stack = [like.shape[position] for position in layout.stack_positions(axes)]
    if "X" not in axes and width > 1:
        axes = axes.replace("Y", "YX")
    if "C" not in axes and images.shape[-1] > 1:
        axes += "C"
    if (
        images.shape[-1] == 1
        and (channels > 1 or like.kind == "kspace" or like.alpha is not None)
        and suffix != ".cfl"
    ):
        axes = axes.replace("C", "")
    array = layout.from_planes(images.reshape(*stack, *images.shape[1:]), axes.replace("R", ""))
    if "R" in axes and is_bare and np.iscomplexobj(array):
        array = np.stack([array.real, array.imag], axis=axes.index("R"))
    else:
        axes = axes.replace("R", "")

    # A whole multiple of the size is upsampling, over the same field of view.
    is_upsampled = is_resized and height % old_height == width % old_width == 0
    zoom = {"Y": height // old_height, "X": width // old_width} if is_upsampled else {}
    key = like.header.key if like.header.key and like.kind != "kspace" else "reconstruction"
    return Stored(array, axes, replace(like.header, key=key), like.dtype, has_alpha, zoom=zoom)
