"""NIfTI-1 and NIfTI-2. Slices lie along the third axis, and the affine is kept."""

from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from ssluq.io.formats.axes import to_planes, volume_axes
from ssluq.io.formats.stored import Header, Stored, check_size

MILLIMETRES = {"meter": 1e3, "mm": 1.0, "micron": 1e-3, "unknown": 1.0}


def read(path: Path, key: str | None) -> Stored:
    image: Any = nibabel.load(path, mmap=False)
    check_size(image.shape)
    proxy = image.dataobj
    # Left to itself, nibabel applies scl_slope and scl_inter in double precision.
    is_scaled = (proxy.slope, proxy.inter) != (1, 0)
    array = np.asarray(proxy, dtype=np.result_type(proxy.dtype, np.float32) if is_scaled else None)
    axes = (volume_axes(array.shape) + "TCNN")[: array.ndim]
    unit = MILLIMETRES[image.header.get_xyzt_units()[0]]
    steps = zip(axes[:3], image.header.get_zooms(), strict=False)
    spacing = {axis: unit * float(step) for axis, step in steps}
    header = Header(spacing=spacing, native={"nifti": image.header})
    return Stored(array, axes, header)


def write(path: Path, stored: Stored) -> None:
    image = _like_input(stored) if "nifti" in stored.header.native else _from_spacing(stored)
    image.set_data_dtype(stored.array.dtype)
    nibabel.save(image, path)


def _like_input(stored: Stored) -> nibabel.Nifti1Image:
    header = stored.header.native["nifti"].copy()
    if stored.zoom:
        # Finer voxels fill the same field of view, so the first one's centre moves outwards.
        scale = np.array([1 / stored.zoom.get(axis, 1) for axis in stored.axes.ljust(3)[:3]])
        to_input = nibabel.affines.from_matvec(np.diag(scale), (scale - 1) / 2)
        header.set_sform(header.get_sform() @ to_input, int(header["sform_code"]))
        header.set_qform(header.get_qform() @ to_input, int(header["qform_code"]))
    is_version_2 = isinstance(header, nibabel.Nifti2Header)
    image_type = nibabel.Nifti2Image if is_version_2 else nibabel.Nifti1Image
    return image_type(stored.array, None, header)


def _from_spacing(stored: Stored) -> nibabel.Nifti1Image:
    planes = to_planes(stored.array, stored.axes)
    height, width, channels = planes.shape[-3:]
    slices = planes.shape[-4] if planes.ndim > 3 else 1
    array = planes.reshape(-1, slices, height, width, channels).transpose(2, 3, 1, 0, 4)
    while array.ndim > 2 and array.shape[-1] == 1:
        array = array[..., 0]
    affine = np.diag([*(stored.spacing(axis) or 1.0 for axis in "YXZ"), 1.0])
    fits_version_1 = max(array.shape) < 2**15
    image = (nibabel.Nifti1Image if fits_version_1 else nibabel.Nifti2Image)(array, affine)
    image.header.set_xyzt_units("mm" if stored.spacing("X") else "unknown")
    return image
