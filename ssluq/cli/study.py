"""Train with each self-supervised method, and say which uncertainty tools can be trusted."""

import dataclasses
from pathlib import Path
from typing import Any

import ssluq
from ssluq.cli.parsing import convert
from ssluq.errors import InputError

REQUIRED = ("workdir",)
FLAGS = {
    "workdir": (str, "Folder for the results. A killed run resumes from it."),
    "methods": (
        list,
        "Default: noise2self,ei,ssdu,noisier2noise. Also: sure, unsure, r2r, neighbor2neighbor, "
        "equivariant_splitting, supervised.",
    ),
    "operators": (list, "Default: gaussian,subsampling,blurring. Also: identity."),
    "sigmas": (list, "Noise levels. Default: 0.01,0.05,0.1,0.2,0.5,1."),
    "sizes": (
        list,
        "Signal lengths. The grid runs at 32, or else at the first; the others run at one "
        "operator and noise level. Default: 16,32,64,128.",
    ),
    "trials": (int, "Repeats with new signals and operators. Default: 5."),
    "seed": (int, "Default: 42."),
    "signals": (
        str,
        "A file of your own signals or small images, along its first axis. They are scaled to a "
        "peak of 1, and sigmas are on that scale.",
    ),
    "key": (str, "Which array of the signals file."),
    "steps": (int, "Training steps for each network. Default: 200."),
    "learning_rate": (float, "Default: 0.02 for signals, 0.01 for images."),
    "quick": (bool, "Start from a small grid."),
    "shard": (str, "I/N runs share I (from 0) of N. The last to finish merges."),
}


def run(given: dict[str, Any]) -> None:
    workdir, quick = Path(given.pop("workdir")), given.pop("quick", False)
    shard = convert("shard", given.pop("shard", "0/1").split("/"), int)
    if len(shard) != 2:
        raise InputError("--shard is written I/N, such as 0/4")
    for name, kind in {"methods": str, "operators": str, "sigmas": float, "sizes": int}.items():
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
