"""HDF5, including fastMRI's layout."""

from functools import partial
from pathlib import Path

import h5py
import numpy as np

from ssluq.io.formats.stored import NUMERIC_KINDS, Entry, Header, Stored, choose

FASTMRI_DATASETS = {"kspace", "mask", "reconstruction_esc", "reconstruction_rss"}
VOXEL_SIZE = "element_size_um"  # Fiji's attribute, in the order (Z, Y, X).


def is_numeric(node: h5py.HLObject) -> bool:
    if not isinstance(node, h5py.Dataset) or node.shape is None:
        return False
    return node.dtype.kind in NUMERIC_KINDS or node.dtype.names in (("real", "imag"), ("r", "i"))


def load(dataset: h5py.Dataset) -> np.ndarray:
    """The dataset's values, with (real, imaginary) records as complex numbers."""
    if not dataset.dtype.names:
        return np.asarray(dataset[()])
    part = np.result_type(dataset.dtype[0], np.float32)
    pairs = dataset.astype(np.dtype([(name, part) for name in dataset.dtype.names]))[()]
    return np.asarray(pairs).view(np.result_type(part, np.complex64))


def read(path: Path, key: str | None) -> Stored:
    with h5py.File(path, "r") as file:
        names: list[str] = []
        file.visit(names.append)
        entries = {
            name: Entry(file[name].shape, partial(load, file[name]))
            for name in names
            if is_numeric(file[name])
        }
        arrays = {name for name, entry in entries.items() if np.prod(entry.shape) > 1}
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
