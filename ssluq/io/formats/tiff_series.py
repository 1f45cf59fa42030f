"""Which pages of a TIFF, and which other files, make up one array.

tifffile starts a new series wherever the compression changes or a write was appended, and joins
the files of an OME or Micro-Manager set.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile
from tifffile import TiffPageSeries

from ssluq.io.formats.stored import Entry, choose


class Image(NamedTuple):
    entry: Entry
    axes: str
    page: Any  # The page whose tags describe it.


def is_bare(file: tifffile.TiffFile) -> bool:
    """Given no axes, tifffile labels any array as pages of YX, and any axis of 3 or 4 as colour."""
    return any("axes" not in fields for fields in file.shaped_metadata or ())


def select(file: tifffile.TiffFile, key: str | None) -> tuple[int, Image]:
    """The image that `key` numbers, or else the file's only one, and its number."""
    # tifffile calls a file uniform if four pages are alike, and decodes the rest as it does those.
    is_sampled = _series_kind(file) == "uniform"
    series = [] if is_sampled else [each for each in file.series if not each.keyframe.is_reduced]
    if all(each.kind == "generic" for each in series):
        images = _by_page_layout(file.pages if is_sampled else chain.from_iterable(series))
    elif all(each.kind == "shaped" for each in series) and (stack := _appended(file, series, key)):
        images = [stack]
    else:
        images = [
            Image(Entry(each.shape, each.asarray), each.axes, each.keyframe) for each in series
        ]
    entries = {str(index): image.entry for index, image in enumerate(images)}
    if key is None and len(series) > 1 and _is_set(file):
        # Each file of a set describes the images of all the others too.
        own = Path(file.filehandle.path).resolve()
        entries = {name: each for name, each in entries.items() if own in _files(series[int(name)])}
    index = int(choose(entries, key if len(entries) > 1 else None))
    return index, images[index]


def companions(path: Path) -> set[Path]:
    """The other files whose images are all read along with this one."""
    with tifffile.TiffFile(path) as file:
        spans = [_files(each) for each in file.series] if _is_set(file) else []
    own = path.resolve()
    shared = {each for span in spans if own in span for each in span}
    return shared - {own} - {each for span in spans if own not in span for each in span}


def _series_kind(file: tifffile.TiffFile) -> str:
    kinds = (kind for kind in tifffile.TIFF.SERIES if getattr(file, f"is_{kind}", False))
    return next(kinds, "generic")


def _is_set(file: tifffile.TiffFile) -> bool:
    return file.is_ome or file.is_mmstack


def _files(series: TiffPageSeries) -> set[Path]:
    names = {page.parent.filehandle.path for page in series if page is not None}
    return {Path(name).resolve() for name in names}


def _by_page_layout(all_pages: Iterable[Any]) -> list[Image]:
    """Pages of one shape and type are a stack in the file's order, however each is stored."""
    groups: dict[tuple, list[Any]] = {}
    for page in all_pages:
        if not page.keyframe.is_reduced:  # No thumbnails.
            groups.setdefault((page.shape, page.axes, page.dtype), []).append(page)
    images = []
    for (page_shape, axes, dtype), pages in groups.items():
        pages.sort(key=lambda page: page.treeindex)
        stack = (len(pages),) if len(pages) > 1 else ()
        shape = (*stack, *page_shape)
        entry = Entry(shape, partial(_joined, pages, shape, dtype))
        images.append(Image(entry, "N" * len(stack) + axes, pages[0]))
    return images


def _appended(
    file: tifffile.TiffFile, series: Sequence[TiffPageSeries], key: str | None
) -> Image | None:
    """The stack that was saved a piece at a time, if the series are such pieces."""
    longest = max(series, key=lambda each: (each.ndim, each.size))
    if len(series) == 1 or any(each.dtype != longest.dtype for each in series):
        return None
    frame = longest.shape[1:]
    if all((each.shape, each.axes) == (longest.shape, longest.axes) for each in series):
        shape, axes = (len(series), *longest.shape), "N" + longest.axes
    elif (
        key is None
        and longest.axes[0] not in "YXC"
        and all(frame in (each.shape, each.shape[1:]) for each in series)
        and all(each.name == longest.name for each in series)
        and (is_bare(file) or all(each.axes == longest.axes for each in series))
    ):
        count = sum(1 if each.shape == frame else each.shape[0] for each in series)
        shape, axes = (count, *frame), longest.axes[0].replace("S", "Q") + longest.axes[1:]
    else:
        return None
    return Image(
        Entry(shape, partial(_joined, series, shape, longest.dtype)), axes, longest.keyframe
    )


def _joined(pieces: Iterable[Any], shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Pages or series end to end, with only one of them held twice at a time."""
    array, start = np.empty(shape, dtype), 0
    for piece in pieces:
        array.reshape(-1)[start : start + piece.size] = piece.asarray().reshape(-1)
        start += piece.size
    return array
