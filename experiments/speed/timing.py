"""Clocks, and a new process for work that must start cold. It loads neither JAX nor PyTorch."""

import importlib
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple


class Timed(NamedTuple):
    seconds: float
    result: Any


def timed(work: Callable[[], Any]) -> Timed:
    """`work` must return only when its result is ready."""
    start = time.perf_counter()
    result = work()
    return Timed(time.perf_counter() - start, result)


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Timed:
    """Times a module's function from the start of a new interpreter, imports included."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "call.pickle"
        path.write_bytes(pickle.dumps((function.__module__, function.__name__, arguments)))
        command, root = [sys.executable, "-m", __name__, str(path)], Path(__file__).parents[2]
        seconds, _ = timed(lambda: subprocess.run(command, cwd=root, check=True))
        return Timed(seconds, pickle.loads(path.read_bytes()))


def _answer(path: Path) -> None:
    module, name, arguments = pickle.loads(path.read_bytes())
    path.write_bytes(pickle.dumps(getattr(importlib.import_module(module), name)(*arguments)))


if __name__ == "__main__":
    _answer(Path(sys.argv[1]))
