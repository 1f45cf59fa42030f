"""Less time lost around programs: a quicker `jax.jit`, a lasting cache, and reused memory."""

import contextlib
import ctypes
import functools
import glob
import os
import platform
import re
import stat
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

__all__ = ["keep_memory", "lasting_jit", "quick_jit", "use_cache"]

_CACHE_SETTINGS = {
    # JAX's default of a second would leave out most of a job's programs.
    "jax_persistent_cache_min_compile_time_secs": 0.05,
    "jax_compilation_cache_max_size": 2**30,
}
_UNREADABLE = "Error reading persistent compilation cache entry for '(.+?)': "
# Scratch memory over 32 MB is mapped afresh for each call, at about 0.6 ms a megabyte. A training
# step needs that much from about `_LARGE_BATCH` measurements.
_LESS_MEMORY = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
_LARGE_BATCH = 2**14
# From malloc.h: M_TRIM_THRESHOLD, M_MMAP_MAX and M_ARENA_MAX. Only the first arena has no limit.
_MALLOC_OPTIONS = {-1: 2**30, -4: 0, -8: 1}


def use_cache() -> None:
    """Keeps compiled programs in `ssluq` under the user's cache folder, if only they can write it.

    It changes global settings, so it is for a program's `main`, before anything is compiled. A
    folder of the user's own, or JAX_ENABLE_COMPILATION_CACHE=false, leaves every setting alone.
    """
    settings = jax.config.values
    if settings["jax_compilation_cache_dir"] is not None:
        return
    if not settings["jax_enable_compilation_cache"]:
        return
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ssluq"
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return
    if not (os.access(folder, os.W_OK) and _is_private(folder)):
        return
    _replace_unreadable_entries(folder)
    jax.config.update("jax_compilation_cache_dir", str(folder))
    for name, value in _CACHE_SETTINGS.items():
        if name.upper() not in os.environ:
            jax.config.update(name, value)


def keep_memory() -> None:
    """Makes glibc reuse large blocks, for a program's `main`, before JAX starts its threads.

    XLA asks for its scratch memory at every call. By default a block over 32 MB is then mapped
    and zeroed afresh, which can take as long as a network's pass.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, value in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)


def _is_private(folder: Path) -> bool:
    """Whoever can write to the cache can run code as its user."""
    if os.name != "posix":  # Windows reports no owner, and keeps a home folder to its user.
        return True
    status = folder.stat()
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _replace_unreadable_entries(folder: Path) -> None:
    """JAX warns of an entry that a kill cut short, then compiles, but never writes over it.

    The warning is its only public sign. Once the entry is removed, that same compilation is saved.
    """
    show = warnings.showwarning

    def remove_or_show(message: Warning | str, *rest: Any, **named: Any) -> None:
        if found := re.match(_UNREADABLE, str(message)):
            with contextlib.suppress(OSError):
                for entry in folder.glob(f"{glob.escape(found[1])}-*"):
                    entry.unlink(missing_ok=True)
                return
        show(message, *rest, **named)

    warnings.filterwarnings("always", _UNREADABLE)
    warnings.showwarning = remove_or_show


def quick_jit(function: Callable[..., Any], **rest: Any) -> Callable[..., Any]:
    """Compiles in half the time on a CPU, to nearly as fast code. It cannot be nested in `jit`."""
    # Asking for the backend starts it, which must not happen on import.
    jitted = functools.cache(lambda: jax.jit(function, compiler_options=quick_options(), **rest))
    return functools.wraps(function)(lambda *arguments: jitted()(*arguments))


def lasting_jit(step: Callable[..., Any], entries: int) -> Callable[..., Any]:
    """For a training step on `entries` measurements that runs for long enough to repay a second."""
    if jax.default_backend() != "cpu" or jax.__version_info__ < (0, 12):
        return quick_jit(step)
    return jax.jit(step, compiler_options=_LESS_MEMORY if entries >= _LARGE_BATCH else {})


def quick_options() -> dict[str, Any]:
    """The compiler options of `quick_jit`, for the default backend."""
    if jax.default_backend() != "cpu":
        return {}
    options: dict[str, Any] = {"xla_backend_optimization_level": 1}
    if jax.__version_info__ >= (0, 12):
        options["xla_cpu_opt_preset"] = "CPU_OPT_PRESET_FAST_COMPILE"
        options |= _LESS_MEMORY
    return options
