"""BART's pair of files: complex64 in column order (.cfl), and its dimensions as text (.hdr)."""

import math
from pathlib import Path

import numpy as np

from ssluq.errors import InputError
from ssluq.io.formats.axes import to_planes, volume_axes
from ssluq.io.formats.stored import Header, Stored, check_size, shape_text

MAPS_DIMENSION = 4
SLICE_DIMENSION = 13


def read(path: Path, key: str | None) -> Stored:
    shape = _dimensions(path.with_suffix(".HDR" if path.suffix.isupper() else ".hdr"))
    check_size(shape)
    needed, found = 8 * math.prod(shape), path.stat().st_size
    if found != needed:
        raise InputError(
            f"has {found} bytes but its header's {shape_text(shape)} needs {needed}; "
            "it is truncated, or the header is another file's"
        )
    # BART's dimensions are three of space, then coils, then sets of maps, echoes and so on.
    axes = (volume_axes(shape) + "C").ljust(len(shape), "N")[: len(shape)]
    array = np.fromfile(path, "<c8").reshape(shape, order="F")
    return Stored(array, axes, Header(native={"bart": True}))


def _dimensions(header: Path) -> list[int]:
    if not header.is_file():
        raise InputError(f"its header {header.name} is missing")
    lines = header.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    words = next((line.split() for line in lines if line.strip() and line[0] != "#"), [])
    if not words or not all(word.isdecimal() for word in words):
        raise InputError(f"its header {header.name} has no line of dimensions")
    while len(words) > 1 and words[-1] == "1":  # BART pads to 16 dimensions.
        words.pop()
    return [int(word) for word in words]


def check_one_set(maps: Stored, kspace_shape: tuple[int, ...]) -> None:
    """Refuse ESPIRiT's further sets of maps, which would pass for the maps of further slices."""
    sets = maps.array.shape[MAPS_DIMENSION : MAPS_DIMENSION + 1]
    if sets not in ((), (1,), kspace_shape[MAPS_DIMENSION : MAPS_DIMENSION + 1]):
        raise InputError(
            f"has {sets[0]} sets of maps, and only one can be used; make one with bart ecalib -m1"
        )


def write(path: Path, stored: Stored) -> None:
    array = stored.array
    if "bart" not in stored.header.native:
        planes = to_planes(array, stored.axes)
        height, width, coils = planes.shape[-3:]
        array = np.moveaxis(planes.reshape(-1, height, width, coils), 0, -1)
        array = array.reshape(height, width, 1, coils, *[1] * (SLICE_DIMENSION - 4), -1)
    path.with_suffix(".hdr").write_text(f"# Dimensions\n{' '.join(map(str, array.shape))}\n")
    np.ascontiguousarray(array.T, dtype="<c8").tofile(path)
