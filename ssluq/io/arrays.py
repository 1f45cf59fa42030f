"""Users' array files in, and results out in the same units, axes and pixel size.

Every failure is an `InputError` of one line that starts with the file's name.
"""

import glob
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ssluq.errors import InputError
from ssluq.io import formats
from ssluq.io.formats import axes as layout
from ssluq.io.formats import canonical, cfl
from ssluq.io.formats.canonical import ImageFile
from ssluq.io.formats.stored import NUMERIC_KINDS, ChoiceError, Stored, shape_text

__all__ = [
    "FORMATS",
    "ImageFile",
    "list_files",
    "named_after",
    "output_path",
    "read_array",
    "read_images",
    "read_maps",
    "reading",
    "split_key",
    "stem",
    "write_images",
]

FORMATS = ("npy", "tif", "png", "mat", "h5", "nii", "cfl")
KINDS = ("image", "kspace", "signals")

_TEXT = (".csv", ".tsv", ".txt")
# Formats that would round or clip a result hand it to one that does not.
_OUTPUT_SUFFIX = dict.fromkeys((".png", ".jpg", ".jpeg"), ".tif") | dict.fromkeys(_TEXT, ".npy")
_MAT_BYTES = 2**31  # The most that MATLAB loads from one variable before v7.3.


def stem(path: Path | str) -> str:
    """The file's name without its suffix, which may be a double one such as .nii.gz."""
    path = Path(path)
    suffix = formats.suffix(path)
    return path.name[: -len(suffix)] if suffix else path.stem


def list_files(path: Path | str) -> list[Path]:
    """The file itself, or the array files directly inside the folder, sorted by name.

    Of the files of an OME-TIFF set, which are read as one array, it gives the first.
    """
    path = Path(path)
    with reading(path, "cannot be listed"):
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
        companions: set[Path] = set()
        for file in files:
            if formats.MODULES[formats.suffix(file)] == "tiff" and file.resolve() not in companions:
                companions |= formats.module(file).companions(file)
        return [file for file in files if file.resolve() not in companions]


def named_after(
    path: Path, folder: Path, endings: Sequence[str], others: Sequence[str] = ()
) -> Path | None:
    """The file in `folder` whose stem is that of `path` with the first of these endings.

    It is an array file, or has one of the `others` as its suffix.
    """
    with reading(folder, "cannot be listed"):
        found = (
            each
            for ending in endings
            for each in sorted(folder.glob(f"{glob.escape(stem(path))}{ending}.*"))
            if stem(each) == stem(path) + ending and each.resolve() != path.resolve()
        )
        return next((each for each in found if formats.suffix(each) or each.suffix in others), None)


def split_key(path: Path | str) -> tuple[Path, str | None]:
    """The file and the array's name in `FILE:NAME`. A colon in a real path is part of the path."""
    text = str(path)
    ends = [index for index, mark in enumerate(f"{text}:") if mark == ":"]
    end = next((end for end in reversed(ends) if Path(text[:end]).is_file()), len(text))
    return Path(text[:end]), text[end + 1 :] or None


def read_array(path: Path | str, key: str | None = None, *, is_finite: bool = True) -> np.ndarray:
    """A mask, kernel, matrix or vector, in its own type and in the axis order its author saw.

    In a file that holds several, `key` names the array, and so does a path of `FILE:NAME`.
    """
    path, key = split_key(path) if key is None else (Path(path), key)
    with reading(path):
        stored = _read(path, key, naming=f"{path.name}:NAME")
        array = stored.array
        if is_finite:
            _check_finite(array)
        if "C" in stored.axes and formats.MODULES[formats.suffix(path)] in ("picture", "tiff"):
            planes = layout.to_planes(array, stored.axes)
            planes = canonical.without_redundant_channels(planes, stored.has_alpha)
            axes = stored.axes if planes.shape[-1] > 1 else stored.axes.replace("C", "")
            array = layout.from_planes(planes, axes)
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
            real and imaginary parts; or "signals", where the first axis counts examples. Only an
            image may hold NaN or infinity.
    """
    path = Path(path)
    with reading(path):
        if kind not in KINDS:
            raise InputError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}")
        stored = _read(path, key)
        if kind != "image":
            _check_finite(stored.array)
        return canonical.from_stored(path, stored, axes, kind)


def read_maps(path: Path | str, kspace: ImageFile, axes: str | None = None) -> np.ndarray:
    """The coil maps of `kspace` as (N, H, W, coils), from a file or `FILE:NAME`."""
    path, key = split_key(path)
    with reading(path):
        stored = _read(path, key, naming=f"{path.name}:NAME")
        _check_finite(stored.array)
        if formats.suffix(path) == ".cfl":
            cfl.check_one_set(stored, kspace.shape)
        return canonical.from_stored(path, stored, axes, "kspace").images


def output_path(stem_path: Path, like: ImageFile, format: str | None = None) -> Path:
    """The name that `write_images` will use. Raises if the format cannot hold such data."""
    with reading(like.path):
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
    with reading(path, "cannot be written"):
        _check_fits(formats.suffix(path), images, like)
        stored = canonical.to_stored(images, like, formats.suffix(path))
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
def reading(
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


def _read(path: Path, key: str | None, naming: str = "--key") -> Stored:
    _check_file(path)
    try:
        stored: Stored = formats.module(path).read(path, key)
    except ChoiceError as error:
        raise InputError(f"{error}; choose one with {naming}: {error.choices}") from None
    array = stored.array
    if array.dtype.kind not in NUMERIC_KINDS:
        raise InputError(f"holds non-numeric values of type {array.dtype}")
    if array.size == 0:
        raise InputError(f"holds an empty array of shape {shape_text(array.shape)}")
    return stored


def _check_finite(array: np.ndarray) -> None:
    if array.dtype.kind in "fc" and (bad := array.size - np.count_nonzero(np.isfinite(array))):
        raise InputError(f"has NaN or infinity in {bad} of its {array.size} values")


def _check_fits(suffix: str, images: np.ndarray, like: ImageFile) -> None:
    if suffix == ".png":
        obstacles = {
            "a stack": len(images) > 1,
            "NaN or infinity": not np.isfinite(images[:1]).all(),
            "complex values": np.iscomplexobj(images),
            f"{images.shape[-1]} channels": images.shape[-1] not in (1, 3),
            f"{like.dtype} values": like.dtype not in (np.bool_, np.uint8, np.uint16),
        }
        for obstacle, is_present in obstacles.items():
            if is_present:
                raise InputError(f"PNG cannot hold {obstacle}; use --format=tif or --format=npy")
    if suffix == ".mat" and images.nbytes >= _MAT_BYTES:
        raise InputError("the result would be over the 2 GB of a MATLAB v7 file; use --format=h5")
