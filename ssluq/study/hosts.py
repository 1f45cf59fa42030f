"""Several hosts on one study, through `jax.distributed`. They need no shared file system."""

import json
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from ssluq.errors import InputError
from ssluq.io.records import to_json

_LOOPBACK = ("localhost:", "127.", "[::1]:")


def join(coordinator: str, process: tuple[int, int] | None = None) -> None:
    """Waits for the other hosts. Call it before anything else uses JAX.

    Args:
      coordinator: HOST:PORT of process 0, or "auto" to let JAX ask Slurm, MPI or the TPU pod.
      process: (I, N) for the I-th of N processes. Not with "auto".
    """
    if (coordinator == "auto") == (process is not None):
        raise InputError("give --coordinator=HOST:PORT with --process=I/N, or --coordinator=auto")
    options: dict[str, Any] = {}
    if process is not None:
        (index, count), (host, _, port) = process, coordinator.rpartition(":")
        if not 0 <= index < count:
            raise InputError(f"process {index}/{count} does not exist: I/N needs 0 ≤ I < N")
        if not (host and port.isdecimal() and 0 < int(port) < 2**16):
            raise InputError(f"--coordinator is written HOST:PORT or auto, not {coordinator!r}")
        options = {
            "coordinator_address": coordinator,
            "num_processes": count,
            "process_id": index,
            "cluster_detection_method": "deactivate",
            # By default JAX listens on every interface, whatever the address.
            "coordinator_bind_address": coordinator if coordinator.startswith(_LOOPBACK) else None,
        }
    # That service swallows SIGTERM, and a study has nothing to save before it stops.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(**options)
    except ValueError as error:
        raise InputError(f"--coordinator={coordinator}: found no cluster ({error})") from error


def is_first() -> bool:
    """Whether this is the host that reads and writes the workdir."""
    return jax.process_index() == 0


def together(action: Callable[[], Any]) -> list[Any]:
    """Runs `action` on every host, and gives each of them all the results, sent as JSON.

    Every host must call it at the same point. If `action` fails on one, it fails on all, so that
    none is left waiting.
    """
    if jax.process_count() == 1:
        return [action()]
    try:
        outcome = to_json({"result": action()})
    except Exception as error:
        _exchange(to_json({"error": str(error), "is_input": isinstance(error, InputError)}))
        raise
    outcomes = [json.loads(text) for text in _exchange(outcome)]
    for host, each in enumerate(outcomes):
        if "error" in each:
            raise (InputError if each["is_input"] else OSError)(f"process {host}: {each['error']}")
    return [each["result"] for each in outcomes]


def _exchange(text: str) -> list[bytes]:
    content = text.encode()
    longest = int(_from_all(np.array(len(content), np.int32)).max())
    # Each length is compiled once, so lengths are powers of two. JSON ignores the spaces.
    padded = np.frombuffer(content.ljust(1 << longest.bit_length()), np.uint8)
    return [row.tobytes() for row in _from_all(padded)]


def _from_all(array: np.ndarray) -> np.ndarray:
    try:
        return multihost_utils.process_allgather(array)
    except (ValueError, RuntimeError) as error:
        raise OSError(f"lost contact with a host; the same command resumes ({error})") from error
