"""PNG and JPEG, read as they display: upright, and with a palette's colours."""

import struct
import warnings
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import ExifTags, Image

from ssluq.errors import InputError
from ssluq.io.formats.axes import to_planes
from ssluq.io.formats.stored import Header, Stored

MILLIMETRES_PER_INCH = 25.4
BIT_DEPTH_OFFSET = 24
END_OF_PNG_HEADER = 33


def read(path: Path, key: str | None) -> Stored:
    with _open(path) as image:
        image.verify()  # Decoding alone skips a PNG's checksums.
    with _open(path) as image:
        if image.format == "PNG" and getattr(image, "n_frames", 1) > 1:
            raise InputError("is an animated PNG; save its frames as a TIFF stack")
        array = _pixels(image, path)
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        dots_per_inch = image.info.get("dpi", (0, 0))
    if orientation in (5, 6, 7, 8):
        array, dots_per_inch = array.swapaxes(0, 1), dots_per_inch[::-1]
    if orientation in (3, 4, 7, 8):
        array = array[::-1]
    if orientation in (2, 3, 6, 7):
        array = array[:, ::-1]
    densities = zip("XY", map(float, dots_per_inch), strict=True)
    spacing = {axis: MILLIMETRES_PER_INCH / density for axis, density in densities if density > 0}
    has_alpha = array.shape[2:] in ((2,), (4,))
    return Stored(array, "YXC"[: array.ndim], Header(spacing=spacing), has_alpha=has_alpha)


def _open(path: Path) -> Image.Image:
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        return Image.open(path, formats=["PNG", "JPEG"])


def _pixels(image: Image.Image, path: Path) -> np.ndarray:
    if image.format == "PNG" and image.mode in ("RGB", "RGBA"):
        data = path.read_bytes()
        if data[BIT_DEPTH_OFFSET] == 16:  # Pillow would cut these to 8 bits.
            return imagecodecs.png_decode(data)
    if image.mode == "P":
        mode = "RGBA" if image.has_transparency_data else "RGB"
        colours = np.array(image.convert(mode))
        is_grey = mode == "RGB" and (colours == colours[..., :1]).all()
        return colours[..., 0] if is_grey else colours
    if image.mode == "1":  # Pillow's booleans are bytes of 255, which NumPy does not expect.
        return np.array(image.convert("L")) > 0
    return np.array(image.convert("RGB") if image.mode == "CMYK" else image)


def write(path: Path, stored: Stored) -> None:
    planes = to_planes(stored.array, stored.axes)
    dtype = np.uint16 if stored.dtype == np.uint16 else np.uint8
    levels = np.rint(planes.reshape(planes.shape[-3:])).clip(0, np.iinfo(dtype).max)
    data = bytes(imagecodecs.png_encode(levels.astype(dtype, order="C")))
    path.write_bytes(data[:END_OF_PNG_HEADER] + _pixel_size(stored) + data[END_OF_PNG_HEADER:])


def _pixel_size(stored: Stored) -> bytes:
    """The pHYs chunk, which the encoder does not write."""
    per_metre = [round(1e3 / step) for axis in "XY" if (step := stored.spacing(axis))]
    if len(per_metre) < 2 or max(per_metre) >= 2**31:
        return b""
    chunk = struct.pack(">4sIIB", b"pHYs", *per_metre, 1)
    return struct.pack(">I", 9) + chunk + struct.pack(">I", zlib.crc32(chunk))
