"""NumPy's .npy and .npz. Headers are read before data, and pickles are never loaded."""

import zipfile
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from ssluq.errors import InputError
from ssluq.io.formats.stored import NUMERIC_KINDS, Entry, Header, Stored, check_size, choose


def read(path: Path, key: str | None) -> Stored:
    if path.suffix.lower() == ".npz":
        return _read_archive(path, key)
    with path.open("rb") as file:
        shape, dtype = _shape_and_dtype(file)
    if dtype.hasobject:
        raise InputError("holds pickled Python objects, which are not loaded; save a numeric array")
    check_size(shape)
    return Stored(np.load(path, allow_pickle=False))


def _read_archive(path: Path, key: str | None) -> Stored:
    with zipfile.ZipFile(path) as archive:

        def load(member: str) -> np.ndarray:
            with archive.open(member) as file:
                return npy.read_array(file, allow_pickle=False)

        entries = {}
        for member in archive.namelist():
            if member.endswith(".npy"):
                with archive.open(member) as file:
                    shape, dtype = _shape_and_dtype(file)
                if dtype.kind in NUMERIC_KINDS:
                    entries[member.removesuffix(".npy")] = Entry(shape, partial(load, member))
        name = choose(entries, key)
        return Stored(entries[name].load(), header=Header(key=name))


def _shape_and_dtype(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    is_version_1 = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    return shape, dtype


def write(path: Path, stored: Stored) -> None:
    if path.suffix == ".npy":
        np.save(path, stored.array)
        return
    # np.savez takes names as keywords, so it cannot write an array called "file".
    with (
        zipfile.ZipFile(path, "w") as archive,
        archive.open(f"{stored.header.key}.npy", "w", force_zip64=True) as file,
    ):
        npy.write_array(file, stored.array)
