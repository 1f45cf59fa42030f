"""Train on your own noisy files, and return their reconstructions and errors."""

from pathlib import Path
from typing import Any

import ssluq
from ssluq.cli.parsing import convert

REQUIRED = ("input", "output")
FLAGS = {
    "input": (str, "A file of measurements, or a folder of them."),
    "output": (str, "A new folder for the results. A killed run resumes from it."),
    "operator": (str, "identity (the default), inpainting, blur, matrix or mri."),
    "mask": (
        str,
        "Non-zero where measured. For inpainting; for mri the default is where k-space is not "
        "zero.",
    ),
    "kernel": (
        str,
        "The blur kernel. It loses any offset, and is scaled to sum to 1. FILE:NAME picks one of "
        "a file's arrays, as for every operator file.",
    ),
    "factor": (int, "With blur: the input was also decimated by this factor."),
    "matrix": (str, "The m x n matrix. Each row of the input is one measurement vector."),
    "shape": (list, "With matrix: the shape of a signal, such as 28,28. Default: a vector."),
    "maps": (str, "Coil maps for mri. Default: estimated by ESPIRiT."),
    "second": (str, "A second measurement of each input: a file, or a folder with the same names."),
    "second_mask": (str, "The mask of the second measurements. Default: that of the first."),
    "second_kernel": (str, "Their blur kernel. Default: that of the first."),
    "second_matrix": (str, "Their matrix."),
    "axes": (str, "A letter for each axis of the input, such as TYX or YXC."),
    "key": (str, "Which array of the input, in a file that holds several."),
    "sigma": (
        float,
        "The Gaussian noise level, or with gain the read noise, in the input's units. Default: "
        "estimated. Like gain and offset, it is checked against the data.",
    ),
    "gain": (float, "The input's units for one photon. Default: estimated."),
    "offset": (float, "The input's value with no light. Default: estimated."),
    "method": (
        str,
        "antithetic_r2r, r2r, sure, unsure, neighbor2neighbor, noise2self, noisier2noise, ssdu, "
        "ei, equivariant_splitting, noise2score, sure_score or paired. Default: chosen from the "
        "data.",
    ),
    "minutes": (
        float,
        "Time to adapt the starting network to the input; 0 uses it as it is. Default: until it "
        "stops gaining, and at most 2.",
    ),
    "steps": (
        int,
        "Train for this many steps and not by the clock, so that a run repeats exactly.",
    ),
    "model": (str, "The model folder of an earlier run, to use without training."),
    "level": (float, "The coverage of the lower and upper images. Default: 0.9."),
    "regions": (
        str,
        "Regions to measure, for regions.csv: an image of integer labels, Fiji's .roi or "
        "RoiSet.zip, or a folder with one for each input.",
    ),
    "background": (
        int,
        "The label of the region that the others' contrast is taken against. Default: a ring "
        "around each.",
    ),
    "format": (
        str,
        "npy, tif, png, mat, h5, nii or cfl. Default: the input's, or tif for PNG and JPEG.",
    ),
    "seed": (int, "Default: 0."),
}


def converted(given: dict[str, Any]) -> dict[str, Any]:
    """The flags, as the fields of a config."""
    from ssluq.reconstruction.config import OPERATOR_FILES  # It loads JAX, which --help must not.

    for name in given.keys() & {"input", "output", "second", "model", "regions", *OPERATOR_FILES}:
        given[name] = Path(given[name])
    if "shape" in given:
        given["shape"] = convert("shape", given["shape"], int)
    return given


def run(given: dict[str, Any]) -> None:
    results = ssluq.reconstruction.run(ssluq.reconstruction.Config(**converted(given)))
    print(ssluq.report.summary_text(results))
    print("Report:", ssluq.report.write_reconstruction(results, given["output"]))
