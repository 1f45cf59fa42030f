"""TIFF: plain, ImageJ and OME."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC, RESUNIT

from ssluq.errors import InputError
from ssluq.io.formats import imagej, tiff_series
from ssluq.io.formats.axes import from_planes, stack_positions, to_planes
from ssluq.io.formats.stored import Header, Stored

ORIENTATION_TAG = 274
# Tag 270 is the description, which holds ImageJ's and OME's axes.
LOSS = re.compile(
    r"invalid (page )?offset|corrupted (file|tag)|missing|failed to"
    r"|TiffTag 270 .*(invalid value offset|could not read)"
)
# Names are in lower case and singular, and the micro sign is a Greek mu, as after `casefold`.
MILLIMETRES = {
    **dict.fromkeys(["pm", "picometer"], 1e-9),
    **dict.fromkeys(["å", "a", "angstrom", "ångström"], 1e-7),
    **dict.fromkeys(["nm", "nanometer"], 1e-6),
    **dict.fromkeys(["um", "μm", "micron", "micrometer"], 1e-3),
    **dict.fromkeys(["mm", "millimeter"], 1.0),
    **dict.fromkeys(["cm", "centimeter"], 10.0),
    **dict.fromkeys(["in", "inch"], 25.4),
    **dict.fromkeys(["m", "meter"], 1e3),
}


def read(path: Path, key: str | None) -> Stored:
    with _refusing_lost_pages(), tifffile.TiffFile(path) as file:
        index, (entry, axes, page) = tiff_series.select(file, key)
        array, native = entry.load(), _native(file, page, index)
        if "imagej" in native and "S" not in axes:
            is_inverted = page.photometric == PHOTOMETRIC.MINISWHITE
            array = imagej.calibrated(array, file.imagej_metadata or {}, is_inverted)
        # In ImageJ and OME files a colour map only sets the display; the indices are the data.
        if page.photometric == PHOTOMETRIC.PALETTE and not (file.is_imagej or file.is_ome):
            array = _colours(array, page.colormap)
            axes = (axes + "S")[: array.ndim]
        is_bare = tiff_series.is_bare(file)
    is_alpha = page.extrasamples[-1:] in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
    has_alpha = is_alpha and axes.endswith("S") and (array.dtype == np.uint8 or not is_bare)
    if is_bare and axes.endswith("QYX") and 2 * array.shape[-1] <= min(array.shape[-3:-1]):
        axes = ""  # So short a last axis is more likely channels than columns.
    axes = axes.replace("C", "N").replace("S", "C") if "S" in axes else axes
    header = Header(spacing=_spacing(native), native=native)
    return Stored(array, re.sub("[^TZCYX]", "N", axes), header, has_alpha=has_alpha)


def companions(path: Path) -> set[Path]:
    """The other files of a set, which are read along with this one."""
    with suppress(Exception), _refusing_lost_pages():  # Reading a damaged file gives the cause.
        return tiff_series.companions(path)
    return set()


@contextmanager
def _refusing_lost_pages() -> Iterator[None]:
    """tifffile logs a missing page and goes on, with fewer frames or frames of zeros."""
    messages: list[str] = []

    def collect(record: logging.LogRecord) -> bool:
        messages.append(record.getMessage())
        return False

    tifffile.logger().addFilter(collect)
    try:
        yield
    finally:
        tifffile.logger().removeFilter(collect)
        for message in messages:
            if loss := LOSS.search(message):
                raise InputError(f"is truncated or incomplete ({message[loss.start() :]})")


def _colours(indices: np.ndarray, colormap: Any) -> np.ndarray:
    # The standard scales a palette to 16 bits, but some programs leave it at 8.
    palette = (colormap.T >> 8 if colormap.max() > 255 else colormap.T).astype(np.uint8)
    is_grey = (palette == palette[:, :1]).all()
    return (palette[:, 0] if is_grey else palette)[indices.view(f"u{indices.itemsize}")]


def _native(file: tifffile.TiffFile, page: Any, index: int) -> dict[str, Any]:
    native = {
        "photometric": page.photometric,
        "planar": page.axes.startswith("S"),
        "orientation": page.tags.valueof(ORIENTATION_TAG),
    }
    if "XResolution" in page.tags and min(page.resolution) > 0:
        native |= {"resolution": page.resolution, "resolution_unit": page.resolutionunit}
    # A file whose description is kept in another has none of these.
    described = ElementTree.fromstring(file.ome_metadata or "<OME/>").findall(".//{*}Pixels")
    if described:
        pixels = described[index]
        native["ome"] = {
            name: value if name.endswith("Unit") else float(value)
            for name, value in pixels.attrib.items()
            if name.startswith(("PhysicalSize", "TimeIncrement"))
        }
        names = [channel.get("Name") for channel in pixels.findall("{*}Channel")]
        native["channel_names"] = names if all(names) else []
    elif fields := file.imagej_metadata:
        native["imagej"] = {name: fields[name] for name in imagej.FIELDS if name in fields}
        if fields.get("slices", 1) > 1:
            native["imagej"].setdefault("spacing", 1.0)  # ImageJ leaves out a spacing of 1.
    return native


def _spacing(native: dict[str, Any]) -> dict[str, float]:
    resolution, ome = native.get("resolution", ()), native.get("ome", {})
    # ImageJ's own unit replaces that of the resolution tags.
    tagged = {"unit": getattr(native.get("resolution_unit"), "name", "")}
    steps = imagej.steps(tagged | native.get("imagej", {}), resolution)
    for axis in "XYZ":
        if (name := f"PhysicalSize{axis}") in ome:
            steps[axis] = (ome[name], ome.get(f"{name}Unit", "µm"))
    return {
        axis: size * scale
        for axis, (size, unit) in steps.items()
        if (scale := MILLIMETRES.get(str(unit).casefold().removesuffix("s")))
    }


def write(path: Path, stored: Stored) -> None:
    native = stored.header.native
    array, axes = _pages(stored)
    samples = array.shape[axes.index("S")] if "S" in axes else 1
    colours = 3 if samples - stored.has_alpha == 3 else 1
    is_inverted = native.get("photometric") == PHOTOMETRIC.MINISWHITE
    options: dict[str, Any] = {
        "photometric": "rgb" if colours == 3 else "miniswhite" if is_inverted else "minisblack",
        "metadata": {"axes": axes.replace("N", "Q")},
        "ome": False,
    }
    if samples > 1:
        options["planarconfig"] = "contig" if axes.endswith("S") else "separate"
        extras = ["unspecified"] * (samples - colours - stored.has_alpha)
        options["extrasamples"] = extras + ["unassalpha"] * stored.has_alpha
    if native.get("orientation"):
        options["extratags"] = [(ORIENTATION_TAG, "H", 1, int(native["orientation"]), True)]
    if "ome" in native and "N" not in axes and len(set(axes)) == len(axes):
        options["ome"] = True
        options["metadata"] |= _ome_fields(stored)
    elif "imagej" in native and re.fullmatch("T?Z?C?YX", axes) and array.dtype == np.float32:
        options["imagej"] = True  # ImageJ has no floating-point RGB, and no complex type.
        options["metadata"] |= imagej.zoomed(native["imagej"], stored.zoom)
    is_plain = not (options["ome"] or "imagej" in options)
    tifffile.imwrite(path, array, **options, **_resolution(stored, is_plain))


def _pages(stored: Stored) -> tuple[np.ndarray, str]:
    """The array with its image plane last, as TIFF needs, and S for channels within a page."""
    axes = stored.axes
    planes = to_planes(stored.array, axes)
    # tifffile records a last axis of length 1, but not as a channel.
    if not re.search("YXN?$" if stored.array.shape[-1] == 1 else "YXC?$", axes):
        axes = "".join(axes[i] for i in stack_positions(axes)) + "YX" + "C" * (planes.shape[-1] > 1)
    is_planar = stored.header.native.get("planar") and axes.endswith("CYX")
    has_samples = planes.shape[-1] > 1 and (axes.endswith("C") or is_planar)
    return from_planes(planes, axes), axes.replace("C", "S") if has_samples else axes


def _ome_fields(stored: Stored) -> dict[str, Any]:
    fields = dict(stored.header.native["ome"])
    for axis, factor in stored.zoom.items():
        if f"PhysicalSize{axis}" in fields:
            fields[f"PhysicalSize{axis}"] /= factor
    names = stored.header.native["channel_names"]
    if len(names) == to_planes(stored.array, stored.axes).shape[-1]:
        fields["Channel"] = {"Name": names}
    return fields


def _resolution(stored: Stored, is_plain: bool) -> dict[str, Any]:
    native = stored.header.native
    steps = [step for axis in "XY" if (step := stored.spacing(axis))]
    # ImageJ and OME keep the unit in their own description, which a plain TIFF does not have.
    loses_unit = is_plain and ("imagej" in native or "ome" in native) and bool(steps)
    if "resolution" in native and not loses_unit:
        pairs = zip("XY", native["resolution"], strict=True)
        resolution = [density * stored.zoom.get(axis, 1) for axis, density in pairs]
        return {"resolution": resolution, "resolutionunit": native["resolution_unit"]}
    if len(steps) < 2:
        return {}
    # A tag holds less than 2**32, which an electron microscope's pixels per centimetre can exceed.
    fits = 10 / min(steps) < 2**31
    unit, length = (RESUNIT.CENTIMETER, 10) if fits else (RESUNIT.MICROMETER, 1e-3)
    return {"resolution": [length / step for step in steps], "resolutionunit": unit}
