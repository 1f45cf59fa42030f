"""Train on your own noisy files, and return their reconstructions and errors."""

from pathlib import Path

from absl import flags

import ssluq
from ssluq.cli.parsing import convert, given_flags


def define_flags() -> flags.FlagValues:
    values = flags.FlagValues()
    for define, name, description in (
        (flags.DEFINE_string, "input", "A file of measurements, or a folder of them."),
        (
            flags.DEFINE_string,
            "output",
            "A new folder for the results. A killed run resumes from it.",
        ),
        (
            flags.DEFINE_string,
            "operator",
            "identity (the default), inpainting, blur, matrix or mri.",
        ),
        (
            flags.DEFINE_string,
            "mask",
            "Non-zero where measured. For inpainting; for mri the default is where k-space is not zero.",
        ),
        (flags.DEFINE_string, "kernel", "The blur kernel. It is scaled to sum to 1."),
        (flags.DEFINE_integer, "factor", "With blur: the input was also decimated by this factor."),
        (
            flags.DEFINE_string,
            "matrix",
            "The m x n matrix. Each row of the input is one measurement vector.",
        ),
        (
            flags.DEFINE_list,
            "shape",
            "With matrix: the shape of a signal, such as 28,28. Default: a vector.",
        ),
        (flags.DEFINE_string, "maps", "Coil maps for mri. Default: estimated by ESPIRiT."),
        (flags.DEFINE_string, "axes", "A letter for each axis of the input, such as TYX or YXC."),
        (flags.DEFINE_string, "key", "Which array, in a file that holds several."),
        (
            flags.DEFINE_float,
            "sigma",
            "The Gaussian noise level, in the input's units. Default: estimated.",
        ),
        (
            flags.DEFINE_string,
            "method",
            "sure, unsure, r2r, neighbor2neighbor, noise2self, noisier2noise, ssdu, ei or equivariant_splitting. Default: chosen from the operator and the noise.",
        ),
        (flags.DEFINE_float, "minutes", "Training time. Default: 2."),
        (
            flags.DEFINE_string,
            "model",
            "The model folder of an earlier run, to use without training.",
        ),
        (flags.DEFINE_float, "level", "The coverage of the lower and upper images. Default: 0.9."),
        (
            flags.DEFINE_string,
            "format",
            "npy, tif, png, mat, h5, nii or cfl. Default: the input's, or tif for PNG and JPEG.",
        ),
        (flags.DEFINE_integer, "seed", "Default: 0."),
    ):
        define(name, None, description, flag_values=values)  # type: ignore[operator]
    flags.mark_flags_as_required(["input", "output"], values)
    return values


def run(values: flags.FlagValues) -> None:
    given = given_flags(values)
    for name in given.keys() & {"input", "output", "mask", "kernel", "matrix", "maps", "model"}:
        given[name] = Path(given[name])
    if "shape" in given:
        given["shape"] = convert("shape", given["shape"], int)
    results = ssluq.reconstruction.run(ssluq.reconstruction.Config(**given))
    print(ssluq.report.summary_text(results))
    print("Report:", ssluq.report.write_reconstruction(results, given["output"]))
