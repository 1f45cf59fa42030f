"""Runs what a sweep lacks, on Slurm or on this machine, and merges the results.

Usage: python -m launch [flags] -- COMMAND

COMMAND is `ssluq study`, `ssluq reconstruct` or `python -m experiments.NAME`, with its flags.
"""

import functools
import signal
import sys
import time
from collections.abc import Sequence

import filelock
from absl import flags

from launch import local, slurm
from launch.sweep import Sweep, plan
from ssluq.errors import InputError

_SECONDS_BETWEEN_POLLS = 5
_ONLY_FOR = {"local": ("devices",), "slurm": ("minutes", "requeues", "sbatch", "wait")}


def _define() -> flags.FlagValues:
    values = flags.FlagValues()
    flags.DEFINE_enum("on", "local", ["local", "slurm"], "Where the tasks run.", values)
    flags.DEFINE_multi_string(
        "over", [], "NAME=A,B,C runs the command with each as --NAME. Several make a grid", values
    )
    flags.DEFINE_integer("shards", 1, "Tasks for each `ssluq study`.", flag_values=values)
    flags.DEFINE_bool("dry_run", False, "List the tasks, and write nothing.", values)
    flags.DEFINE_list(
        "devices", None, "Local: gpu:N, tpu:N, cpu or all, a process each. Default: GPUs.", values
    )
    flags.DEFINE_integer("minutes", 60, "Slurm: a task's time limit.", flag_values=values)
    flags.DEFINE_integer(
        "requeues", 20, "Slurm: how often a task may run out of time.", 0, flag_values=values
    )
    flags.DEFINE_multi_string("sbatch", [], "Slurm: an option of sbatch, such as gpus=1", values)
    flags.DEFINE_bool("wait", False, "Slurm: stay until the sweep has ended.", values)
    return values


def main(arguments: Sequence[str]) -> int:
    """Returns the exit status: 1 if a task or the system failed, and 2 for bad input."""
    try:
        _launch(list(arguments))
    except (InputError, flags.Error, OSError) as error:
        print("launch:", *str(error).split(), file=sys.stderr)
        return 1 if isinstance(error, OSError) else 2
    except KeyboardInterrupt:
        print("launch: interrupted; the same command resumes", file=sys.stderr)
        return 130
    return 0


def _launch(arguments: list[str]) -> None:
    split = arguments.index("--") if "--" in arguments else len(arguments)
    own, command, given = arguments[:split], arguments[split + 1 :], _define()
    if not arguments or {"-h", "--help"} & set(own):
        print(__doc__, given.module_help(__name__).split(":", 1)[1], sep="")
        return
    if stray := given(["launch", *own])[1:]:
        raise InputError(f"unexpected argument {stray[0]!r}: the command goes after --")
    for place, names in _ONLY_FOR.items():
        if place != given.on and (unused := [name for name in names if given[name].present]):
            raise InputError(f"--{unused[0]} needs --on={place}")
    sweep = plan(command, given.over, given.shards)
    if given.on == "slurm":
        settings = slurm.parameters(sweep, given.minutes, given.sbatch)
        where = f"Slurm ({', '.join([f'{given.minutes} minutes each', *given.sbatch])})"
    else:
        devices = given.devices or local.find_devices()
        for device in devices:
            local.environment(device)
        where = ", ".join(devices)

    missing = sweep.missing()
    print(f"{len(missing)} of {len(sweep.tasks())} tasks to run, on {where}", flush=True)
    if given.dry_run:
        for task in [*missing, *sweep.merges()]:
            print(task)
        return
    with _claim(sweep):
        if given.on == "local":
            local.run(missing, devices, sweep.logs)
            local.run(sweep.merges(), devices, sweep.logs)
        elif jobs := slurm.queued(sweep):
            raise InputError(f"{sweep.root}: is in use by Slurm job {jobs[0]}")
        elif missing or sweep.merges():
            ids = slurm.submit(sweep, settings, given.requeues, functools.partial(_finish, sweep))
            print(f"Submitted {' and '.join(ids)}. Logs: {sweep.logs}", flush=True)
            if not given.wait:
                return
            while slurm.queued(sweep):
                time.sleep(_SECONDS_BETWEEN_POLLS)
        _report(sweep)


def _claim(sweep: Sweep) -> filelock.AcquireReturnProxy:
    sweep.logs.mkdir(parents=True, exist_ok=True)
    if sweep.runs[0].settings:
        sweep.marker.touch()
    try:
        return filelock.FileLock(sweep.logs / "lock").acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"{sweep.root}: is in use by another launcher") from None


def _finish(sweep: Sweep) -> None:
    """The last job on Slurm."""
    for task in sweep.merges():
        task()
    _report(sweep)


def _report(sweep: Sweep) -> None:
    from launch.merge import merge  # pandas is slow to load, and a dry run has no use for it.

    merge(sweep)
    if left := sum(not run.is_done() for run in sweep.runs):
        raise OSError(
            f"{left} of {len(sweep.runs)} runs are not finished; the same command resumes. "
            f"Logs: {sweep.logs}"
        )
    page = sweep.root / "report.html"
    print("Report:", page if page.exists() else sweep.root / sweep.table)


def run() -> None:
    # Local tasks outlive a launcher that does not stop them. It does so by SIGINT, which they
    # would ignore if a shell's & had left it ignored here.
    nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    for number in [signal.SIGINT, signal.SIGTERM] + ([] if nohup else [signal.SIGHUP]):
        signal.signal(number, signal.default_int_handler)
    sys.exit(main(sys.argv[1:]))
