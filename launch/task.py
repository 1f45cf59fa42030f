"""One command of a sweep, as submitit runs it."""

import dataclasses
import hashlib
import json
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import submitit


@dataclasses.dataclass(frozen=True)
class Task(submitit.helpers.Checkpointable):
    """`python -m` and these `arguments`, with no shell. The binaries resume, so a requeue reruns.

    Attributes:
      folder: Where the command writes.
      outputs: The files there without which the task is not done.
    """

    arguments: tuple[str, ...]
    folder: Path
    outputs: tuple[str, ...] = ()

    def __str__(self) -> str:
        return shlex.join(["python", "-m", *self.arguments])

    @property
    def receipt(self) -> Path:
        """An empty file that says that this very command succeeded. It goes with the results."""
        digest = hashlib.sha256(json.dumps(self.arguments).encode()).hexdigest()[:16]
        return self.folder / f".done-{digest}"

    def has_outputs(self) -> bool:
        return all((self.folder / name).exists() for name in self.outputs)

    def is_done(self) -> bool:
        return self.receipt.exists() and self.has_outputs()

    def __call__(self, environment: Mapping[str, str | None] | None = None) -> None:
        """Runs the command. A None in `environment` removes that variable."""
        if self.is_done():
            return
        print(self, flush=True)
        self.receipt.unlink(missing_ok=True)
        variables = {**os.environ, **(environment or {})}
        status = subprocess.run(
            [sys.executable, "-m", *self.arguments],
            env={name: value for name, value in variables.items() if value is not None},
            preexec_fn=_leave_preemption_to_submitit,
        ).returncode
        if status:
            sys.exit(f"launch: exit status {status} from {self}")
        # Of a job on several hosts, one speaks for all.
        if not submitit.JobEnvironment().global_rank:
            self.folder.mkdir(parents=True, exist_ok=True)
            self.receipt.touch()


def _leave_preemption_to_submitit() -> None:
    # Slurm signals every process of a job. If the command died of that, the task would fail
    # before submitit could requeue it. When submitit exits, `subprocess.run` kills the command.
    for name in ("TERM", submitit.JobEnvironment.USR_SIG):
        signal.signal(signal.Signals[f"SIG{name}"], signal.SIG_IGN)
