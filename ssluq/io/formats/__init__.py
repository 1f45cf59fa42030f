"""One module per file format, each with `read(path, key) -> Stored` and `write(path, stored)`.

A module is imported on first use, so start-up pays for no format's library. Its errors give only
the cause; `ssluq.io.arrays` puts the file's name in front.
"""

import importlib
from pathlib import Path
from types import ModuleType

# Double suffixes come before their endings, so that the first match is the whole suffix.
MODULES = {
    ".ome.tif": "tiff",
    ".ome.tiff": "tiff",
    ".tif": "tiff",
    ".tiff": "tiff",
    ".png": "picture",
    ".jpg": "picture",
    ".jpeg": "picture",
    ".npy": "npy",
    ".npz": "npy",
    ".mat": "matlab",
    ".h5": "hdf5",
    ".hdf5": "hdf5",
    ".nii": "nifti",
    ".nii.gz": "nifti",
    ".cfl": "cfl",
    ".csv": "text",
    ".tsv": "text",
    ".txt": "text",
}


def suffix(path: Path) -> str:
    """The supported suffix that the name ends in, in lower case, or "" if there is none."""
    return next((ending for ending in MODULES if path.name.lower().endswith(ending)), "")


def module(path: Path) -> ModuleType:
    """The module that reads and writes files named like `path`."""
    return importlib.import_module(f"{__name__}.{MODULES[suffix(path)]}")
