"""Fiji's selections, from a .roi file or a RoiSet.zip, as pixels and lines.

The outline of an area runs along pixel edges, and holds the pixels whose centres lie inside it.
Lines and points are given by pixel centres.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import roifile
from roifile import ROI_OPTIONS, ROI_SUBTYPE, ROI_TYPE, ImagejRoi

from ssluq.errors import InputError, blaming

SUFFIXES = ".roi", ".zip"
_LINES = ROI_TYPE.LINE, ROI_TYPE.POLYLINE, ROI_TYPE.FREELINE, ROI_TYPE.ANGLE


class Selection(NamedTuple):
    """`points` are (row, column): an area's pixels, or the corners of a line of this `width`."""

    name: str
    points: np.ndarray
    width: int = 0


def read(path: Path, shape: tuple[int, ...]) -> list[Selection]:
    """The selections on an image of this height and width. Each point counts as one."""
    rois, selections = roifile.roiread(path), list[Selection]()
    for roi in rois if isinstance(rois, list) else [rois]:
        with blaming(f"its selection {roi.name or len(selections) + 1}"):
            selections += _selections(roi, shape)
    if not selections:
        raise InputError("holds no selection")
    return selections


def _selections(roi: ImagejRoi, shape: tuple[int, ...]) -> list[Selection]:
    if roi.subtype in (ROI_SUBTYPE.TEXT, ROI_SUBTYPE.IMAGE):
        raise InputError("is a text or a picture, not a region")
    if roi.options & ROI_OPTIONS.SPLINE_FIT:
        raise InputError("is a spline; convert it in Fiji with Edit > Selection > Interpolate")
    outlines = [np.float64(each)[:, ::-1] for each in roi.coordinates(multi=True)]
    if roi.roitype in _LINES:
        width = max(round(roi.float_stroke_width or roi.stroke_width), 1)
        found = [Selection(roi.name, outlines[0], width)]
    elif roi.roitype == ROI_TYPE.POINT:
        found = [
            Selection(roi.name, np.floor(each[None] + 0.5).astype(int)) for each in outlines[0]
        ]
    else:
        found = [Selection(roi.name, _pixels(roi, outlines, shape))]
    for each in found:
        if not len(each.points) or np.any((each.points < -0.5) | (each.points > shape)):
            raise InputError(f"does not lie on the image, of {shape[0]} × {shape[1]} pixels")
    return found


def _pixels(roi: ImagejRoi, outlines: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    corners = np.concatenate(outlines)
    is_oval = roi.roitype == ROI_TYPE.OVAL
    if is_oval and not roi.subpixelrect:
        corners = np.array([[roi.top, roi.left], [roi.bottom, roi.right]])
    low, high = corners.min(0), corners.max(0)
    first, last = (np.clip(each, 0, shape).astype(int) for each in (np.floor(low), np.ceil(high)))
    rows, columns = (np.arange(a, b) + 0.5 for a, b in zip(first, last, strict=True))
    if is_oval or (roi.roitype == ROI_TYPE.RECT and roi.rounded_rect_arc_size):
        half = (high - low) / 2
        radii = half if is_oval else np.minimum(half, roi.rounded_rect_arc_size / 2)
        down, across = (
            np.maximum(np.abs(each - middle) - straight, 0) / radius
            for each, middle, straight, radius in zip(
                (rows, columns), low + half, half - radii, radii, strict=True
            )
        )
        return first + np.argwhere(np.hypot(down[:, None], across) <= 1)
    return first + np.argwhere(_odd_crossings(outlines, rows, columns))


def _odd_crossings(outlines: list[np.ndarray], rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Whether a point has an odd number of edges to its left, so that holes stay empty."""
    starts = np.concatenate(outlines)
    ends = np.concatenate([np.roll(each, -1, 0) for each in outlines])
    row, edge = np.nonzero((starts[:, 0] < rows[:, None]) != (ends[:, 0] < rows[:, None]))
    start, step = starts[edge].T, (ends - starts)[edge].T
    crossings = np.searchsorted(
        columns, start[1] + (rows[row] - start[0]) * step[1] / step[0], "right"
    )
    counts = np.zeros((len(rows), len(columns) + 1), int)
    np.add.at(counts, (row, crossings), 1)
    return counts.cumsum(1)[:, :-1] % 2 == 1
