"""Sends tasks to Slurm as a job array, with a last job that merges."""

import hashlib
import re
import shutil
import subprocess
from collections.abc import Callable, Sequence
from typing import Any

import submitit

from launch.sweep import Sweep
from ssluq.errors import InputError

_WARNING_SECONDS = 30
# Slurm may send its warning a minute early, and a task needs time to start.
_FEWEST_MINUTES = 3
_RESERVED = {"array", "job-name", "output", "error", "signal", "time"}


def parameters(sweep: Sweep, minutes: int, options: Sequence[str]) -> dict[str, Any]:
    """submitit's parameters. `options` are sbatch's, each written NAME=VALUE or NAME."""
    if minutes < _FEWEST_MINUTES:
        raise InputError(f"--minutes must be at least {_FEWEST_MINUTES}, not {minutes}")
    extra: dict[str, str | bool] = {"requeue": True}
    for option in options:
        # A line break would end the #SBATCH comment, and the rest would run as shell code.
        if not (found := re.fullmatch(r"([a-z][a-z-]*)(?:=([^\n\r]+))?", option)):
            raise InputError(f"--sbatch is written NAME=VALUE or NAME on one line, not {option!r}")
        if found[1] in _RESERVED:
            raise InputError(f"--sbatch={option}: the launcher sets {found[1]} itself")
        extra[found[1]] = found[2] or True
    return {
        "job_name": _job_name(sweep),
        "time": minutes,
        "signal_delay_s": _WARNING_SECONDS,
        "stderr_to_stdout": True,
        "wckey": None,
        "additional_parameters": extra,
    }


def queued(sweep: Sweep) -> list[str]:
    """The sweep's jobs that wait or run. squeue, unlike submitit's sacct, needs no accounting."""
    if not shutil.which("squeue"):
        return []
    query = ["squeue", "--noheader", "--format=%i", f"--name={_job_name(sweep)}"]
    answer = subprocess.run(query, capture_output=True, text=True)
    if answer.returncode:
        raise OSError(f"squeue failed: {answer.stderr}")
    return answer.stdout.split()


def submit(
    sweep: Sweep, settings: dict[str, Any], requeues: int, finish: Callable[[], None]
) -> list[str]:
    """Submits the missing tasks, and `finish` to run when all have ended. Returns the job ids."""
    if not shutil.which("srun"):
        raise InputError("--on=slurm: Slurm's commands are not on the PATH")
    executor = submitit.SlurmExecutor(sweep.logs, max_num_timeout=requeues)
    executor.update_parameters(**settings)
    ids = []
    try:
        if tasks := sweep.missing():
            ids.append(executor.submit_array(tasks)[0].job_id.partition("_")[0])
            # With afterok, one failed task would leave the last job in the queue for ever.
            after = settings["additional_parameters"] | {"dependency": f"afterany:{ids[0]}"}
            executor.update_parameters(additional_parameters=after)
        ids.append(executor.submit(finish).job_id)
    except submitit.core.utils.FailedJobError as error:
        raise OSError(f"sbatch refused the job: {error}") from error
    return ids


def _job_name(sweep: Sweep) -> str:
    return "ssluq-" + hashlib.sha256(bytes(sweep.root.resolve())).hexdigest()[:10]
