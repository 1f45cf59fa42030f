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
        "equivariant_splitting, noise2score, sure_score, paired, supervised.",
    ),
    "operators": (
        list,
        "Default: gaussian,subsampling,blurring. Also: identity, inpainting, downsampling, and "
        "mri for complex images.",
    ),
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
    "learning_rate": (float, "Default: 0.02 for signals, 0.01 for images, 0.0003 if pretrained."),
    "pretrained": (bool, "With images as signals: adapt the starting network, not a new one."),
    "quick": (bool, "Start from a small grid."),
    "shard": (str, "I/N runs share I (from 0) of N. The last to finish merges."),
    "coordinator": (
        str,
        "For several hosts: HOST:PORT of process 0, or auto under Slurm or MPI and on a TPU pod.",
    ),
    "process": (str, "With --coordinator=HOST:PORT: I/N for process I (from 0) of N."),
}


def _share(name: str, text: str) -> tuple[int, int]:
    numbers = convert(name, text.split("/"), int)
    if len(numbers) != 2:
        raise InputError(f"--{name} is written I/N, such as 0/4")
    return numbers


def run(given: dict[str, Any]) -> None:
    workdir, quick = Path(given.pop("workdir")), given.pop("quick", False)
    shard = _share("shard", given.pop("shard", "0/1"))
    coordinator = given.pop("coordinator", None)
    process = _share("process", given.pop("process")) if "process" in given else None
    if process and coordinator is None:
        raise InputError("--process needs --coordinator=HOST:PORT")
    for name, kind in {"methods": str, "operators": str, "sigmas": float, "sizes": int}.items():
        if name in given:
            given[name] = convert(name, given[name], kind)
    if "signals" in given:
        given["signals"] = Path(given["signals"])
        if "sizes" in given:
            raise InputError("--sizes is for simulated signals; those of --signals have their own")

    from ssluq import study  # Not above, so that --help does not load JAX.
    from ssluq.study import hosts

    config = dataclasses.replace(study.Config.quick() if quick else study.Config(), **given)
    if coordinator is not None:
        hosts.join(coordinator, process)
    results = study.run(config, workdir, shard)
    if results is None:
        writer = "The last shard to finish" if hosts.is_first() else "Process 0"
        print(f"This share is done. {writer} writes the report.")
        return
    print(ssluq.report.validity_text(results))
    print("Report:", ssluq.report.write_study(results, workdir))
