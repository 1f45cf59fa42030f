"""BART's `ecalib` and `pics`, from Debian's package `bart`. Arrays are (H, W, coils)."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np


def write(stem: Path, array: np.ndarray) -> None:
    stem.with_suffix(".hdr").write_text("# Dimensions\n{} {} 1 {}\n".format(*array.shape))
    array.astype(np.complex64).ravel("F").tofile(stem.with_suffix(".cfl"))


def run(*arguments: object) -> None:
    subprocess.run(["bart", *map(str, arguments)], check=True, capture_output=True)


def pics(kspace: np.ndarray, maps: np.ndarray, penalty: str, weight: float) -> np.ndarray:
    """The complex image, with the penalty "W" for wavelets or "T" for total variation."""
    with tempfile.TemporaryDirectory() as folder:
        stems = [Path(folder, name) for name in ("kspace", "maps", "image")]
        write(stems[0], kspace)
        write(stems[1], maps)
        run("pics", "-S", "-i", 100, "-R", f"{penalty}:3:0:{weight}", *stems)
        image = np.fromfile(stems[2].with_suffix(".cfl"), np.complex64)
    # Its centred transform is the negative of NumPy's along an axis of 4n + 2 entries.
    sign = np.prod([-1 if size % 4 == 2 else 1 for size in kspace.shape[:2]])
    return sign * image.reshape(kspace.shape[:2], order="F")
