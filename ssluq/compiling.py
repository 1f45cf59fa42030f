"""`jax.jit` for the jobs' own programs, which run too briefly to repay a slow compilation."""

import functools
from collections.abc import Callable
from typing import Any

import jax


def quick_jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compiles in half the time on a CPU, to nearly as fast code. It cannot be nested in `jit`."""
    # Asking for the backend starts it, which must not happen on import.
    jitted = functools.cache(lambda: jax.jit(function, compiler_options=_options(), **options))
    return functools.wraps(function)(lambda *arguments: jitted()(*arguments))


def _options() -> dict[str, Any]:
    if jax.default_backend() != "cpu":
        return {}
    options: dict[str, Any] = {"xla_backend_optimization_level": 1}
    if jax.__version_info__ < (0, 11):
        options["xla_cpu_use_fusion_emitters"] = False
    elif jax.__version_info__ >= (0, 12):
        options["xla_cpu_opt_preset"] = "CPU_OPT_PRESET_FAST_COMPILE"
    return options
