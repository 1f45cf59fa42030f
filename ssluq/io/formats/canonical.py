"""From a file's own layout to (N, H, W, C), and back."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ssluq.errors import InputError
from ssluq.io.formats import axes as layout
from ssluq.io.formats.stored import Header, Stored

# These give the result the input's shape exactly; the others drop what a viewer does not need.
ARRAY_SUFFIXES = (".npy", ".npz", ".mat", ".h5", ".hdf5")


@dataclass(frozen=True, eq=False)
class ImageFile:
    """A file's images in one layout, with what it takes to write results back in the file's own."""

    path: Path
    images: np.ndarray = field(repr=False)  # (N, H, W, C), float32 or complex64, never rescaled.
    dtype: np.dtype  # As stored, or floating-point if the file calibrates its values.
    axes: str  # One letter for each axis of `shape`.
    shape: tuple[int, ...]  # As stored.
    kind: str = "image"
    mask: np.ndarray | None = field(default=None, repr=False)  # fastMRI's, boolean.
    alpha: np.ndarray | None = field(default=None, repr=False)  # (N, H, W, 1).
    header: Header = field(default_factory=Header, repr=False)


def from_stored(path: Path, stored: Stored, axes: str | None, kind: str) -> ImageFile:
    stored = _with_axes(stored, axes, kind)
    array = stored.array
    if "R" in stored.axes:
        pairs = np.moveaxis(array, stored.axes.index("R"), -1)
        array = _single_precision(pairs).view(np.complex64)[..., 0]
    planes = layout.to_planes(array, stored.axes.replace("R", ""))
    alpha = _flatten_stack(planes[..., -1:].copy()) if stored.has_alpha else None
    if kind != "kspace":
        planes = without_redundant_channels(planes, stored.has_alpha)
    return ImageFile(
        path=path,
        images=_flatten_stack(_single_precision(planes)),
        dtype=stored.array.dtype.newbyteorder("="),
        axes=stored.axes,
        shape=stored.array.shape,
        kind=kind,
        mask=stored.mask,
        alpha=alpha,
        header=stored.header,
    )


def without_redundant_channels(planes: np.ndarray, has_alpha: bool) -> np.ndarray:
    """Drop alpha, and the copies in grey saved as RGB, whose noise would be counted three times."""
    planes = planes[..., :-1] if has_alpha else planes
    is_grey = planes.shape[-1] == 3 and all(
        np.array_equal(planes[..., 0], planes[..., channel], equal_nan=True) for channel in (1, 2)
    )
    return planes[..., :1] if is_grey else planes


def _with_axes(stored: Stored, axes: str | None, kind: str) -> Stored:
    """Settle the axes: the user's, else the file's, else a guess from the shape."""
    shape, is_real = stored.array.shape, not np.iscomplexobj(stored.array)
    if stored.array.size == 1:
        raise InputError("holds a single number, not an image")
    has_pairs = kind == "kspace" and is_real and len(shape) > 2 and shape[-1] == 2
    if not axes and "Y" in stored.axes:
        is_volume = "bart" in stored.header.native and len(shape) > 2 and min(shape[:3]) > 1
        if kind == "kspace" and is_volume:  # Its third axis is a frequency, and so no stack.
            raise InputError(
                "is 3-D k-space; transform the readout (bart fft -u -i 1) and pass "
                f"--axes=ZYX{stored.axes[3:]}, or --axes={stored.axes} if the third axis is slices"
            )
        axes = stored.axes[:-1] if has_pairs else stored.axes
    axes = axes or layout.guess(shape[:-1] if has_pairs else shape, kind)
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


def _flatten_stack(planes: np.ndarray) -> np.ndarray:
    return planes.reshape(-1, *planes.shape[-3:])


def _single_precision(array: np.ndarray) -> np.ndarray:
    """Contiguous float32 or complex64, copied only if it is not that already."""
    dtype = np.complex64 if np.iscomplexobj(array) else np.float32
    try:
        with np.errstate(over="raise"):
            return np.ascontiguousarray(array, dtype)
    except FloatingPointError:
        raise InputError("has values beyond single precision's 3e38; rescale them") from None


def to_stored(images: np.ndarray, like: ImageFile, suffix: str) -> Stored:
    """Undo `from_stored`, as far as the result's shape and the output's format allow."""
    images, has_alpha = _with_redundant_channels(_single_precision(images), like, suffix)
    axes = _output_axes(images, like, suffix)
    stack = [like.shape[position] for position in layout.stack_positions(axes)]
    array = layout.from_planes(images.reshape(*stack, *images.shape[1:]), axes.replace("R", ""))
    if "R" in axes:
        array = np.stack([array.real, array.imag], axis=axes.index("R"))
    key = like.header.key if like.header.key and like.kind != "kspace" else "reconstruction"
    header = replace(like.header, key=key)
    return Stored(array, axes, header, like.dtype, has_alpha, zoom=_zoom(images, like))


def _stored_channels(like: ImageFile) -> int:
    return like.shape[like.axes.index("C")] if "C" in like.axes else 1


def _with_redundant_channels(
    images: np.ndarray, like: ImageFile, suffix: str
) -> tuple[np.ndarray, bool]:
    """The images with the channels that reading dropped, and whether alpha is among them."""
    is_exact = suffix in ARRAY_SUFFIXES
    if is_exact and images.shape[-1] == like.images.shape[-1]:
        colours = _stored_channels(like) - (like.alpha is not None)
        images = np.broadcast_to(images, (*images.shape[:3], colours))
    if like.alpha is None or like.alpha.shape[:3] != images.shape[:3]:
        return images, False
    is_opaque = (like.alpha == (np.iinfo(like.dtype).max if like.dtype.kind == "u" else 1)).all()
    if not is_exact and (is_opaque or suffix in (".nii", ".cfl")):
        return images, False
    return np.concatenate([images, like.alpha], axis=-1, dtype=images.dtype), True


def _output_axes(images: np.ndarray, like: ImageFile, suffix: str) -> str:
    axes = like.axes
    width, channels = images.shape[2:]
    if width > 1 and "X" not in axes:
        axes = axes.replace("Y", "YX")
    if channels > 1 and "C" not in axes:
        axes += "C"
    were_combined = channels == 1 and (like.kind == "kspace" or _stored_channels(like) > 1)
    if were_combined and suffix != ".cfl":  # BART knows a dimension by its position.
        axes = axes.replace("C", "")
    keeps_pairs = suffix in ARRAY_SUFFIXES and np.iscomplexobj(images)
    return axes if keeps_pairs else axes.replace("R", "")


def _zoom(images: np.ndarray, like: ImageFile) -> dict[str, int]:
    """A whole multiple of the input's size is upsampling, over the same field of view."""
    factors, remainders = np.divmod(images.shape[1:3], like.images.shape[1:3])
    if remainders.any() or factors.max() == 1:
        return {}
    return {"Y": int(factors[0]), "X": int(factors[1])}
