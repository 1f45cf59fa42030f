"""Runs tasks as processes on this machine, one on each device at a time."""

import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import submitit

from launch.task import Task
from ssluq.errors import InputError

# submitit insists on a time limit.
_A_YEAR_IN_MINUTES = 365 * 24 * 60


def find_devices() -> list[str]:
    """Each visible NVIDIA GPU. Without one, a single process that uses whatever JAX finds."""
    # Asking JAX would take hold of the devices.
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None and shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        answer = subprocess.run(query, capture_output=True, text=True)
        visible = "" if answer.returncode else ",".join(answer.stdout.split())
    gpus = [each.strip() for each in (visible or "").split(",")]
    return [f"gpu:{gpu}" for gpu in gpus if gpu not in ("", "-1")] or ["all"]


def environment(device: str) -> dict[str, str | None]:
    """The variables that confine a process to `device`."""
    if device == "all":
        # submitit hides every GPU unless told otherwise.
        return {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES")}
    if device == "cpu":
        return {"JAX_PLATFORMS": "cpu"}
    if re.fullmatch(r"gpu:[\w/-]+", device):
        return {"CUDA_VISIBLE_DEVICES": device[4:]}
    if re.fullmatch(r"tpu:\d+", device):
        port = 8476 + int(device[4:])
        return {
            "TPU_VISIBLE_CHIPS": device[4:],
            "TPU_CHIPS_PER_PROCESS_BOUNDS": "1,1,1",
            "TPU_PROCESS_BOUNDS": "1,1,1",
            "TPU_PROCESS_ADDRESSES": f"localhost:{port}",
            "TPU_PROCESS_PORT": str(port),
            "CLOUD_TPU_TASK_ID": "0",
            "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
        }
    raise InputError(f"a device is written gpu:N, tpu:N, cpu or all, not {device!r}")


def run(tasks: Sequence[Task], devices: Sequence[str], logs: Path) -> None:
    """Returns when every task has ended. One that fails is reported, and stops no other."""
    executor = submitit.LocalExecutor(logs)
    executor.update_parameters(timeout_min=_A_YEAR_IN_MINUTES, stderr_to_stdout=True)
    waiting, free = list(tasks), list(devices)
    running: dict[submitit.Job, tuple[Task, str]] = {}
    try:
        while waiting or running:
            while waiting and free:
                task, device = waiting.pop(0), free.pop(0)
                running[executor.submit(task, environment(device))] = task, device
            time.sleep(0.1)
            for job in [job for job in running if job.done()]:
                task, device = running.pop(job)
                free.append(device)
                if task.is_done():
                    print(f"done on {device}: {task}", flush=True)
                else:
                    ending = "\n    ".join((job.stdout() or "").splitlines()[-3:])
                    print(f"failed: {task}\n  {job.paths.stdout}:\n    {ending}", file=sys.stderr)
    finally:
        for job in running:
            job.cancel()
        while not all(job.done() for job in running):
            time.sleep(0.1)
