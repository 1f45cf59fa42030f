"""The CPU time and peak memory of some work, on Linux. It does not load JAX."""

import contextlib
import io
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ssluq.cli.main import main


def _megabytes(field: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def of(work: Callable[[], Any]) -> dict[str, float]:
    """`peak_mb` is the most that the work adds to what the process holds already."""
    Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    held, start = _megabytes("VmRSS"), time.process_time()
    work()
    return {"cpu_seconds": time.process_time() - start, "peak_mb": _megabytes("VmHWM") - held}


def of_command(arguments: list[str], cache: Path) -> dict[str, float]:
    """Runs `ssluq` in this process, which must be new, and counts the programs that it caches."""
    for name in "JAX_ENABLE_COMPILATION_CACHE", "JAX_COMPILATION_CACHE_DIR":
        os.environ.pop(name, None)
    os.environ["XDG_CACHE_HOME"] = str(cache)
    cached = set(cache.glob("*/*-cache"))
    with contextlib.redirect_stdout(io.StringIO()):
        if main(arguments):
            raise RuntimeError(f"ssluq {' '.join(arguments)} failed")
    return {
        "cpu_seconds": time.process_time(),
        "peak_mb": _megabytes("VmHWM"),
        "compilations": len(set(cache.glob("*/*-cache")) - cached),
    }
