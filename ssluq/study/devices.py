"""Spreads a stack of cells over this host's devices. Cells never exchange data."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from ssluq import compiling

_CELLS_PER_DEVICE = 5


def stack_size() -> int:
    """How many cells `batched` takes. One length keeps one program for any number of cells."""
    return _CELLS_PER_DEVICE * jax.local_device_count()


def deal(size: int) -> np.ndarray:
    """The cell at each place of a stack, such that a part-filled stack loads devices evenly.

    Each device holds a run of consecutive places, and cells go to the devices in turn.
    """
    return np.arange(size).reshape(-1, min(size, jax.local_device_count())).T.ravel()


@functools.cache
def batched(function: Callable[..., Any], *settings: Any) -> Callable[..., Any]:
    """`function` of one cell, compiled over a stack of cells of which only some are active.

    A stack has `stack_size()` cells, or a single one, which stays on the default device.
    """
    one = jax.jit(functools.partial(function, *settings))

    def if_active(item: tuple) -> Any:
        active, arguments = item
        blank = jax.tree.map(jnp.zeros_like, one.eval_shape(*arguments))
        return jax.lax.cond(active, lambda: one(*arguments), lambda: blank)

    def on_one_device(active: jax.Array, *arguments: Any) -> Any:
        if jax.default_backend() != "cpu":
            return jax.vmap(one)(*arguments)
        # On a CPU a loop keeps each cell in cache, and skips the padding.
        return jax.lax.map(if_active, (active, arguments))

    def on_all_devices(active: jax.Array, *arguments: Any) -> Any:
        if jax.local_device_count() == 1:
            return on_one_device(active, *arguments)
        mesh, spec = Mesh(np.array(jax.local_devices()), ("cells",)), PartitionSpec("cells")
        # The check would have every loop in the library mark its carry as varying by device.
        return jax.shard_map(
            on_one_device, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False
        )(active, *arguments)

    # XLA ignores this preset when a program spans devices. With it, one device would round
    # differently from several, and training can grow that into a tenth of a score.
    options = {k: v for k, v in compiling.quick_options().items() if k != "xla_cpu_opt_preset"}
    single = compiling.quick_jit(on_one_device)
    stack = jax.jit(on_all_devices, compiler_options=options)
    return lambda active, *arguments: (single if len(active) == 1 else stack)(active, *arguments)
