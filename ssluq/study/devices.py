"""Runs a function of one cell over a stack of cells."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from ssluq.compiling import quick_jit


@functools.cache
def batched(function: Callable[..., Any], *settings: Any) -> Callable[..., Any]:
    """`function` of one cell, compiled over a stack of cells of which only some are active."""
    one = jax.jit(functools.partial(function, *settings))
    if jax.default_backend() != "cpu":
        return jax.jit(lambda _, *arguments: jax.vmap(one)(*arguments))

    # On a CPU a loop keeps each cell in cache, and skips the padding.
    def if_active(item: tuple) -> Any:
        active, arguments = item
        blank = jax.tree.map(jnp.zeros_like, one.eval_shape(*arguments))
        return jax.lax.cond(active, lambda: one(*arguments), lambda: blank)

    return quick_jit(lambda active, *arguments: jax.lax.map(if_active, (active, arguments)))
