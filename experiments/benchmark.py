"""The same work in ssluq and in its peers, timed side by side in one run.

    pip install ".[benchmark]"
    python -m experiments.benchmark --data_dir=DIR --workdir=runs/benchmark

It needs a machine that is doing nothing else. `bart` needs Debian's package, and `noise2void` the
environment that `peers.n2v` describes; they run only if named. `wide` times every tool, method
and command of ssluq alone; it too runs only if named, and without the extra. docs/speed.md has
the figures.
"""

import functools
import importlib
import importlib.util
import os

import jax

from experiments import common
from ssluq import InputError

SIDE_BY_SIDE = [
    "train_step",
    "exact_divergence",
    "error_map",
    "bootstrap",
    "mri_normal",
    "langevin",
    "time_to_quality",
    "study",
    "self_supervised",
]
COMMANDS = ["bm3d", "noise2void", "bart", "self_supervised"]


def run_case(name: str, setting: common.Setting) -> common.Scores:
    if name in SIDE_BY_SIDE and not importlib.util.find_spec("deepinv"):
        raise InputError(f'{name} needs deepinv: pip install ".[benchmark]"')
    if name in COMMANDS:
        return getattr(importlib.import_module("experiments.speed.commands"), name)(setting)
    return importlib.import_module(f"experiments.speed.{name}").run(setting)


if __name__ == "__main__":
    # Compilation is part of what is timed, here and in the processes that start from here.
    jax.config.update("jax_enable_compilation_cache", False)
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    cases = {name: functools.partial(run_case, name) for name in [*SIDE_BY_SIDE, *COMMANDS, "wide"]}
    common.main(cases, [*SIDE_BY_SIDE, "bm3d"])
