"""MATLAB's .mat: up to v7 through SciPy, and v7.3, which is HDF5 with the axes reversed.

Nested arrays are named by path: `s/field` is s.field, and `c/3` is c{3}, counting from 1.
"""

import re
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io
import scipy.sparse

from ssluq.io.formats import hdf5
from ssluq.io.formats.stored import NUMERIC_KINDS, Entry, Header, Stored, check_size, choose

Entries = Iterator[tuple[str, Entry]]
NUMERIC_CLASS = re.compile(r"double|single|logical|sparse|u?int\d+")


def read(path: Path, key: str | None) -> Stored:
    if not h5py.is_hdf5(path):
        return _load(dict(_variables(path)), key)
    with h5py.File(path, "r") as file:
        names = [name for name in file if not name.startswith("#")]  # "#refs#" is internal.
        return _load(dict(pair for name in names for pair in _walk_hdf5(name, file[name])), key)


def _load(entries: dict[str, Entry], key: str | None) -> Stored:
    name = choose(entries, key)
    return Stored(entries[name].load(), header=Header(key=name))


def _variables(path: Path) -> Entries:
    def variable(name: str) -> Any:
        # SciPy warns that its sparse type will change; either one is made dense here.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return scipy.io.loadmat(path, variable_names=[name], appendmat=False)[name]

    def numbers(name: str, matlab_class: str) -> np.ndarray:
        value = variable(name)
        if scipy.sparse.issparse(value):
            return value.toarray()
        # MATLAB packs whole-valued doubles as integers. SciPy's mat_dtype=True undoes that too,
        # but discards imaginary parts.
        is_packed = matlab_class in ("double", "single") and value.dtype.kind in "iu"
        return value.astype(matlab_class) if is_packed else value

    for name, shape, matlab_class in scipy.io.whosmat(path, appendmat=False):
        if matlab_class in ("cell", "struct"):
            check_size(shape)
            yield from _walk(name, variable(name))
        elif NUMERIC_CLASS.fullmatch(matlab_class) and name != "__function_workspace__":
            yield name, Entry(shape, partial(numbers, name, matlab_class))


def _walk(name: str, value: Any) -> Entries:
    if scipy.sparse.issparse(value):
        yield name, Entry(value.shape, value.toarray)
    elif type(value) is not np.ndarray:  # SciPy gives objects and functions as subclasses.
        return
    elif value.dtype.names:
        for field in value.dtype.names:
            members = value[field]
            yield from _walk(f"{name}/{field}", members.item() if members.size == 1 else members)
    elif value.dtype.hasobject:
        for index, member in enumerate(value.ravel(order="F"), start=1):
            yield from _walk(f"{name}/{index}", member)
    elif value.dtype.kind in NUMERIC_KINDS:
        yield name, Entry(value.shape, lambda: value)


def _walk_hdf5(name: str, node: h5py.HLObject) -> Entries:
    is_text = node.attrs.get("MATLAB_class") == b"char"
    if is_text or "MATLAB_empty" in node.attrs or "MATLAB_object_decode" in node.attrs:
        return
    if "MATLAB_sparse" in node.attrs:
        shape = (int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1)
        yield name, Entry(shape, partial(_dense, node, shape))
    elif isinstance(node, h5py.Group):
        for field in node:
            yield from _walk_hdf5(f"{name}/{field}", node[field])
    elif h5py.check_ref_dtype(node.dtype):
        for index, reference in enumerate(node[()].ravel(), start=1):
            yield from _walk_hdf5(f"{name}/{index}", node.file[reference])
    elif hdf5.is_numeric(node):
        yield name, Entry(node.shape[::-1], lambda: hdf5.load(node).T)


def _dense(group: h5py.Group, shape: tuple[int, int]) -> np.ndarray:
    if "data" not in group:
        return np.zeros(shape)
    columns = (hdf5.load(group["data"]), group["ir"][()], group["jc"][()])
    return scipy.sparse.csc_array(columns, shape=shape).toarray()


def write(path: Path, stored: Stored) -> None:
    # A variable's name is a letter and up to 62 more letters, digits or underscores.
    name = re.sub(r"\W", "_", str(stored.header.key), flags=re.ASCII)
    name = name if name[0].isalpha() else f"x{name}"
    scipy.io.savemat(path, {name[:63]: stored.array}, oned_as="column")
