"""The parts of an HDF5 file that lie in other files, and may have been left behind."""

import os
from collections.abc import Iterator
from pathlib import Path

import h5py

from ssluq.errors import InputError


def walk(group: h5py.Group, seen: set[h5py.HLObject]) -> Iterator[tuple[str, h5py.HLObject | None]]:
    """Each object once, by name, through external links too. A broken link gives None.

    h5py's `visit` skips those links, and `visit_links` does not enter the groups that they name.
    """
    for name in group:
        if isinstance(group.get(name, getlink=True), h5py.SoftLink):
            continue  # It is another name for what is found elsewhere.
        node = group.get(name)
        if node is None:
            yield name, None
        elif node not in seen:
            seen.add(node)
            yield name, node
            if isinstance(node, h5py.Group):
                yield from ((f"{name}/{inner}", each) for inner, each in walk(node, seen))


def broken_link(file: h5py.File, name: str) -> str:
    link = file.get(name, getlink=True)
    return f"links {name} to {link.path} in {link.filename}, which is missing or unreadable"


def check_sources(dataset: h5py.Dataset) -> None:
    """HDF5 fills in for a virtual array's missing source, and says nothing."""
    sources = dataset.virtual_sources() if dataset.is_virtual else []
    for file_name, name in sorted({(each.file_name, each.dset_name) for each in sources}):
        if "%b" in (file_name + name).replace("%%", ""):
            continue  # A numbered run of sources, which is as long as those that exist.
        file_name, name = file_name.replace("%%", "%"), name.replace("%%", "%")
        path = next(filter(h5py.is_hdf5, _places(file_name, Path(dataset.file.filename))), None)
        fault = f"is built from {name} in {file_name}, which is missing or unreadable"
        if path is None:
            raise InputError(fault)
        with h5py.File(path, "r") as file:
            if not isinstance(source := file.get(name), h5py.Dataset):
                raise InputError(fault)
            check_sources(source)


def _places(file_name: str, holder: Path) -> list[Path]:
    """Where HDF5 looks for a source, in the order of its `H5F_prefix_open_file`."""
    if file_name == ".":
        return [holder]
    given = Path(file_name)
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", f"{holder.parent}/")
    folders: list[Path | str] = [
        *filter(None, prefixes.split(os.pathsep)),
        holder.parent,
        "",
        holder.resolve().parent,
    ]
    if given.is_absolute():
        return [given, *(Path(folder, given.name) for folder in folders)]
    return [Path(folder, given) for folder in folders]
