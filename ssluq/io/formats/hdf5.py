"""HDF5, including fastMRI's layout."""

from functools import partial
from pathlib import Path

import h5py
import numpy as np

from ssluq.errors import InputError
from ssluq.io.formats import hdf5_links
from ssluq.io.formats.stored import (
    NUMERIC_KINDS,
    ChoiceError,
    Entry,
    Header,
    Stored,
    array_names,
    choices,
    choose,
)

FASTMRI_DATASETS = {"kspace", "mask", "reconstruction_esc", "reconstruction_rss"}
VOXEL_SIZE = "element_size_um"  # Fiji's attribute, in the order (Z, Y, X).


def is_numeric(node: h5py.HLObject) -> bool:
    if not isinstance(node, h5py.Dataset) or node.shape is None:
        return False
    return node.dtype.kind in NUMERIC_KINDS or node.dtype.names in (("real", "imag"), ("r", "i"))


def load(dataset: h5py.Dataset) -> np.ndarray:
    """The dataset's values, with (real, imaginary) records as complex numbers."""
    hdf5_links.check_sources(dataset)
    if not dataset.dtype.names:
        return np.asarray(dataset[()])
    part = np.result_type(dataset.dtype[0], np.float32)
    pairs = dataset.astype(np.dtype([(name, part) for name in dataset.dtype.names]))[()]
    return np.asarray(pairs).view(np.result_type(part, np.complex64))


def read(path: Path, key: str | None) -> Stored:
    with h5py.File(path, "r") as file:
        entries = _entries(file, key.strip("/") if key else None)
        arrays = set(array_names(entries))
        if key is None and "kspace" in arrays and arrays <= FASTMRI_DATASETS:
            key = "kspace"
        name = choose(entries, key)
        array = entries[name].load()
        sizes = np.ravel(file[name].attrs.get(VOXEL_SIZE, []))
        spacing = {axis: float(size) / 1e3 for axis, size in zip("XYZ", sizes[::-1], strict=False)}
        header = Header(key=name, spacing=spacing)
        if name != "kspace":
            return Stored(array, header=header)
        mask = entries["mask"].load() != 0 if "mask" in entries else None
        return Stored(array, _fastmri_axes(array), header, mask=mask)


def _entries(file: h5py.File, key: str | None) -> dict[str, Entry]:
    nodes = dict(hdf5_links.walk(file, {file["/"]}))
    if key and is_numeric(node := file.get(key)):
        nodes[key] = node  # The key may be a second name for its array.
    entries = {
        name: Entry(node.shape, partial(load, node))
        for name, node in nodes.items()
        if node is not None and is_numeric(node)
    }
    broken = [name for name, node in nodes.items() if node is None]
    if broken and key not in entries:
        # What is missing may be the array that was meant.
        fault = hdf5_links.broken_link(file, key if key in broken else broken[0])
        raise ChoiceError(fault, choices(entries)) if choices(entries) else InputError(fault)
    return entries


def _fastmri_axes(kspace: np.ndarray) -> str:
    has_pairs = kspace.shape[-1:] == (2,) and not np.iscomplexobj(kspace)
    shape = kspace.shape[:-1] if has_pairs else kspace.shape
    # Other programs use the name "kspace" too, with the coils last.
    if len(shape) not in (3, 4) or shape[-1] < shape[-3]:
        return ""
    return ("NYX" if len(shape) == 3 else "NCYX") + "R" * has_pairs


def write(path: Path, stored: Stored) -> None:
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset(stored.header.key, data=stored.array)
        if stored.spacing("X"):
            steps = [stored.spacing(axis) for axis in "ZYX"]
            dataset.attrs[VOXEL_SIZE] = [1e3 * step for step in steps if step]
