"""Regions of interest: label images, as Cellpose and napari save them, and Fiji's selections."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from ssluq.errors import InputError
from ssluq.io import arrays
from ssluq.io.formats import axes as layout
from ssluq.io.formats import roi
from ssluq.io.formats.canonical import ImageFile
from ssluq.io.formats.stored import shape_text
from ssluq.uq import Functionals

# Probing takes time in the square of their number.
MOST_REGIONS = 20_000
ENDINGS = "", "_cp_masks", "_masks", "_mask", "_labels", "_rois"
"""What may follow an input's name in that of its regions."""


class Regions(NamedTuple):
    """One frame's regions.

    Attributes:
      names: A row for each: its `label`; from Fiji also its `roi`, and a line's `position`.
      sums: The sum over each one's pixels, or the value at a line's position.
    """

    names: pd.DataFrame
    sums: Functionals


def read_regions(
    path: Path | str, like: ImageFile, size: tuple[int, ...]
) -> Callable[[int], Regions]:
    """Each frame's regions, for the result of the file `like`, whose frames have this `size`."""
    file = arrays.split_key(path)[0]
    if file.suffix.lower() in roi.SUFFIXES:
        with arrays.reading(file):
            if len(size) != 2:
                raise InputError("holds selections on an image, but the results are 1-D")
            regions = _of_selections(roi.read(file, size), size)
            _check_count(len(regions.names))
        return lambda _: regions
    stored = arrays.read_array(path)
    with arrays.reading(file):
        labels = _integers(_frames(stored, like, size))
        for frame in labels:
            _check_count(len(np.unique(frame)) - 1)
    return lambda frame: _of_labels(labels[frame % len(labels)])


def _check_count(count: int) -> None:
    if count > MOST_REGIONS:
        raise InputError(f"has {count:,} regions in a frame, over the limit of {MOST_REGIONS:,}")


def _frames(labels: np.ndarray, like: ImageFile, size: tuple[int, ...]) -> np.ndarray:
    """Labels (frames or 1, *size), from the axes of the result's file, or of one of its planes."""
    sizes = dict(zip("YX", (*size, 1), strict=False))
    stored = [(axis, sizes.get(axis, n)) for axis, n in zip(like.axes, like.shape, strict=True)]
    whole = [each for each in stored if each[0] not in "CR"]
    plane, with_channels = [each for each in whole if each[0] in "YX"], stored
    for option in plane, whole, [each for each in with_channels if each[0] != "R"]:
        axes, shape = zip(*option, strict=True)
        if np.squeeze(labels).shape == tuple(n for n in shape if n > 1):
            planes = layout.to_planes(labels.reshape(shape), "".join(axes))
            if (planes != planes[..., :1]).any():
                raise InputError("differs between channels; save one integer label for each pixel")
            return planes[..., 0].reshape(-1, *size)
    options = dict.fromkeys(shape_text([n for _, n in each]) for each in (plane, whole))
    raise InputError(
        f"has shape {shape_text(labels.shape)}, but labels for {like.path.name} need "
        f"{' or '.join(options)}, with one integer for each pixel"
    )


def _integers(labels: np.ndarray) -> np.ndarray:
    if np.iscomplexobj(labels) or np.any(labels % 1 if labels.dtype.kind == "f" else 0):
        raise InputError("holds fractions, but labels are whole numbers, with 0 for none")
    if labels.min() < 0 or not labels.any():
        raise InputError("needs positive labels for its regions, and 0 elsewhere")
    return labels if labels.dtype.kind in "iu" else labels.astype(np.int64)


def _of_labels(labels: np.ndarray) -> Regions:
    names = np.unique(labels[labels > 0])
    return Regions(pd.DataFrame({"label": names}), Functionals.sums(labels))


def _of_selections(selections: list[roi.Selection], size: tuple[int, ...]) -> Regions:
    rows, parts = list[tuple](), []
    for label, (name, points, width) in enumerate(selections, 1):
        if width:
            parts.append(Functionals.profile(size, points, width))
            rows += [(label, name, position) for position in range(len(parts[-1]))]
        else:
            entries = np.ravel_multi_index(tuple(points.T), size, "clip")
            ones = np.ones(len(entries)), entries, [0, len(entries)]
            parts.append(Functionals(sparse.csr_array(ones, (1, math.prod(size))), size))
            rows.append((label, name, np.nan))
    return Regions(
        pd.DataFrame(rows, columns=["label", "roi", "position"]), Functionals.join(parts)
    )
