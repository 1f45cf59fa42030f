"""Axis letters: guessing them, checking them, and moving to and from (N, H, W, C).

Y runs down the rows, X along them, C over channels or coils, and R over the real and imaginary
parts. Any other letter is a stack axis, and may repeat.
"""

from collections.abc import Sequence

import numpy as np

from ssluq.errors import InputError
from ssluq.io.formats.stored import shape_text

Shape = tuple[int, ...]


def stack_positions(axes: str) -> list[int]:
    return [position for position, letter in enumerate(axes) if letter not in "YXCR"]


def volume_axes(shape: Sequence[int]) -> str:
    """Letters for up to three spatial axes: the image plane is the first two longer than 1."""
    if len(shape) >= 3 and shape[2] > 1 and 1 in shape[:2]:
        return "ZYX" if shape[0] == 1 else "YZX"
    return "YXZ"[: len(shape)]


def check(axes: str, shape: Shape) -> None:
    """Refuse letters that cannot describe an array of this shape."""
    if not (axes.isascii() and axes.isalpha() and len(axes) == len(shape)):
        raise InputError(f"--axes={axes} needs one letter for each axis of {shape_text(shape)}")
    if "Y" not in axes or any(axes.count(letter) > 1 for letter in "YXCR"):
        raise InputError(f"--axes={axes} needs one Y (rows), and at most one each of X, C and R")
    if "H" in axes or "W" in axes:
        raise InputError(f"--axes={axes}: height and width are called Y and X")
    if "R" in axes and shape[axes.index("R")] != 2:
        raise InputError(f"--axes={axes}: R (real, imaginary) must be an axis of length 2")


def guess(shape: Shape, kind: str) -> str:
    """The axes of a bare array, where its shape leaves no real doubt."""
    if len(shape) == 1:
        return "Y"
    is_column, has_channels = shape[1:] == (1,), len(shape) == 4 and shape[3] <= 4
    if kind == "signals" and not is_column and (len(shape) <= 3 or has_channels):
        return "NYXC"[: len(shape)]
    if len(shape) == 2:
        return "NY" if shape[0] == 1 else "YX"  # MATLAB stores a 1-D signal as one row.
    long = tuple(size for size in shape if size > 1)
    if len(long) <= 2:
        letters = "YX"[: len(long)]
    else:
        letters = _kspace_axes(long) if kind == "kspace" else _image_axes(long)
    if not letters:
        stack = "N" * (len(shape) - 3)
        raise InputError(
            f"cannot tell which axes of {shape_text(shape)} are rows (Y), columns (X), "
            f"{'coils' if kind == 'kspace' else 'channels'} (C) or a stack (N); pass --axes="
            f"{stack}NYX, --axes={stack}CYX, --axes={stack}YXC, --axes=YXN{stack} or the like"
        )
    remaining = iter(letters)
    return "".join(next(remaining) if size > 1 else "N" for size in shape)


def _ends_in_plane(shape: Shape) -> bool:
    *others, height, width = shape
    if min(height, width) <= 4:
        return False
    return (height == width and width not in others) or 2 * max(others) <= min(height, width)


def _image_axes(shape: Shape) -> str:
    if shape[-1] in (3, 4) and min(shape[-3:-1]) > 4:
        return "YXC".rjust(len(shape), "N")
    return "YX".rjust(len(shape), "N") if _ends_in_plane(shape) else ""


def _kspace_axes(shape: Shape) -> str:
    if len(shape) > 3:  # Nothing tells coils from slices.
        return ""
    return "CYX" if _ends_in_plane(shape) else "YXC" if _ends_in_plane(shape[::-1]) else ""


def to_planes(array: np.ndarray, axes: str) -> np.ndarray:
    """A view of the array as (*stack, H, W, C)."""
    missing = "".join(letter for letter in "YXC" if letter not in axes)
    array = array.reshape(array.shape + (1,) * len(missing))
    return np.moveaxis(array, [(axes + missing).index(letter) for letter in "YXC"], [-3, -2, -1])


def from_planes(planes: np.ndarray, axes: str) -> np.ndarray:
    """The inverse of `to_planes`. Those of X and C that `axes` leaves out must have length 1."""
    missing = "".join(letter for letter in "YXC" if letter not in axes)
    array = np.moveaxis(planes, [-3, -2, -1], [(axes + missing).index(letter) for letter in "YXC"])
    return array.reshape(array.shape[: len(axes)])
