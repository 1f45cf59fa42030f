"""Checks on the arrays that users pass in."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ssluq.errors import InputError, blaming
from ssluq.io import arrays


def as_real(values: np.ndarray) -> np.ndarray:
    """Complex channels become pairs of real ones."""
    if np.iscomplexobj(values):
        return np.ascontiguousarray(values, np.complex64).view(np.float32)
    return np.asarray(values, np.float32)


def checked(values: ArrayLike, ndim: int | None = None, *, missing: bool = False) -> np.ndarray:
    """The values as an array. With `missing`, some may be NaN or infinite."""
    values = np.asarray(values)
    if ndim is not None and values.ndim != ndim:
        raise InputError(
            f"needs {ndim} axes, (frames, height, width, channels), not {values.shape}"
        )
    finite = np.isfinite(values)
    if not (finite.any() if missing else finite.all()):
        raise InputError(f"has {'only ' * missing}NaN or infinite values")
    if ((values == values.flat[finite.argmax()]) | ~finite).all():
        raise InputError("is constant, so there is nothing to reconstruct")
    return values


def check_mask(mask: np.ndarray) -> None:
    if len(np.unique(mask[mask != 0])) != 1:
        raise InputError("a mask must be zero where nothing was measured, and one value elsewhere")


def read_mask(path: Path | None) -> np.ndarray | None:
    if path is None:
        return None
    mask = arrays.read_array(path)
    with blaming(path):
        check_mask(mask)
    return mask


def check_kernel(kernel: np.ndarray) -> None:
    if kernel.ndim != 2 or np.iscomplexobj(kernel):
        raise InputError(
            f"a kernel must be real and 2-D, not {kernel.dtype} of shape {kernel.shape}"
        )
    if not abs(kernel.sum(dtype=float)) > 1e-3 * np.abs(kernel).sum(dtype=float):
        raise InputError("a blur kernel must not sum to zero")


def fit_mask(mask: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """A mask for frames (N, H, W): one for all, or one for each."""
    mask = np.squeeze(mask)
    if mask.shape not in (shape[1:], shape):
        raise InputError(f"has frames of shape {shape[1:]}, but the mask has shape {mask.shape}")
    check_mask(mask)
    return np.broadcast_to(mask != 0, shape)
