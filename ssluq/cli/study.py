"""Train with each self-supervised method, and say which uncertainty tools can be trusted."""

import dataclasses
from pathlib import Path

from absl import flags

import ssluq
from ssluq.cli.parsing import convert, given_flags
from ssluq.errors import InputError


def define_flags() -> flags.FlagValues:
    values = flags.FlagValues()
    for define, name, description in (
        (flags.DEFINE_string, "workdir", "Folder for the results. A killed run resumes from it."),
        (
            flags.DEFINE_list,
            "methods",
            "Default: noise2self,ei,ssdu,noisier2noise. Also: sure, unsure, r2r, neighbor2neighbor, equivariant_splitting, supervised.",
        ),
        (flags.DEFINE_list, "operators", "Default: gaussian,subsampling,blurring. Also: identity."),
        (flags.DEFINE_list, "sigmas", "Noise levels. Default: 0.01,0.05,0.1,0.2,0.5,1."),
        (
            flags.DEFINE_list,
            "sizes",
            "Signal lengths. The grid runs at 32, or else at the first; the others run at one operator and noise level. Default: 16,32,64,128.",
        ),
        (flags.DEFINE_integer, "trials", "Repeats with new signals and operators. Default: 5."),
        (flags.DEFINE_integer, "seed", "Default: 42."),
        (
            flags.DEFINE_string,
            "signals",
            "A file of your own signals or small images, along its first axis. They are scaled to a peak of 1, and sigmas are on that scale.",
        ),
        (flags.DEFINE_string, "key", "Which array of the signals file."),
        (flags.DEFINE_integer, "steps", "Training steps for each network. Default: 200."),
        (flags.DEFINE_float, "learning_rate", "Default: 0.02 for signals, 0.01 for images."),
        (flags.DEFINE_bool, "quick", "Start from a small grid."),
        (
            flags.DEFINE_string,
            "shard",
            "I/N runs share I (from 0) of N. The last to finish merges.",
        ),
    ):
        define(name, None, description, flag_values=values)  # type: ignore[operator]
    flags.mark_flag_as_required("workdir", values)
    return values


def run(values: flags.FlagValues) -> None:
    given = given_flags(values)
    workdir, quick = Path(given.pop("workdir")), given.pop("quick", False)
    shard = convert("shard", given.pop("shard", "0/1").split("/"), int)
    if len(shard) != 2:
        raise InputError("--shard is written I/N, such as 0/4")
    for name, kind in dict(methods=str, operators=str, sigmas=float, sizes=int).items():
        if name in given:
            given[name] = convert(name, given[name], kind)
    if "signals" in given:
        given["signals"] = Path(given["signals"])
        if "sizes" in given:
            raise InputError("--sizes is for simulated signals; those of --signals have their own")

    study = ssluq.study
    config = dataclasses.replace(study.Config.quick() if quick else study.Config(), **given)
    results = study.run(config, workdir, (shard[0], shard[1]))
    if results is None:
        print("This shard is done. The last one to finish writes the report.")
        return
    print(ssluq.report.validity_text(results))
    print("Report:", ssluq.report.write_study(results, workdir))
