"""Checks of arguments, which raise `InputError` and add nothing to a compiled program.

Shapes and types are always checked. Values are checked unless JAX is tracing them.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ssluq.errors import InputError


@contextlib.contextmanager
def _or_refuse(message: str) -> Iterator[None]:
    try:
        yield
    except (AssertionError, ValueError):
        raise InputError(message) from None


def _array(values: Any) -> Any:
    # NumPy keeps a constant readable under `jit`.
    if hasattr(values, "shape"):
        return values
    return (np if all(map(is_known, jax.tree.leaves(values))) else jnp).asarray(values)


def shape(name: str, values: Any, expected: Sequence[Any]) -> None:
    """In `expected`, None is any length and `...` is any number of axes."""
    values = _array(values)
    wanted = str(tuple(expected)).replace("None", "any").replace("Ellipsis", "...")
    with _or_refuse(f"{name} must have shape {wanted}, not {values.shape}"):
        chex.assert_shape(values, tuple(expected))


def real(name: str, values: Any, expected: Sequence[Any] | None = None) -> jax.Array:
    """`values` as floats of at least 32 bits, in which squares neither wrap nor overflow."""
    values = _array(values)
    if jnp.iscomplexobj(values):
        raise InputError(f"{name} must be real, not complex: convert it with operators.to_real")
    if expected is not None:
        shape(name, values, expected)
    is_wide = jnp.issubdtype(values.dtype, jnp.floating) and values.dtype.itemsize >= 4
    return values if is_wide else jnp.asarray(values, float)


def alike(**arrays: Any) -> list[jax.Array]:
    """The arrays as `real`. They have one shape, but for leading axes that some may lack."""
    checked = [real(name, values) for name, values in arrays.items()]
    shapes = [values.shape for values in checked]
    with _or_refuse(f"{' and '.join(arrays)} must have one shape, not {shapes}"):
        chex.assert_equal_shape_suffix(
            [values for values in checked if values.ndim] or checked,
            min((values.ndim for values in checked if values.ndim), default=0),
        )
    return checked


def broadcasts(name: str, values: Any, target: Sequence[int]) -> None:
    own = _array(values).shape
    with _or_refuse(f"{name} has shape {own}, which does not broadcast to {tuple(target)}"):
        chex.assert_is_broadcastable(own, tuple(target))


def mask(name: str, values: Any, target: Sequence[int] | None = None) -> Any:
    """`values` as booleans that broadcast to `target`. Floats must be 0 or 1."""
    if isinstance(values, bool):
        return values
    values = _array(values)
    if target is not None:
        broadcasts(name, values, target)
    if values.dtype == bool:
        return values
    may_be_weights = jnp.issubdtype(values.dtype, jnp.inexact) and is_known(values)
    if may_be_weights and not np.isin(values, (0, 1)).all():
        raise InputError(f"{name} must be true or false at each entry: it cannot hold weights")
    return values != 0


def image(name: str, rank: int) -> None:
    """For what is 2-D by nature, given the `rank` of its signal's grid."""
    if rank != 2:
        raise InputError(f"{name} is for images: it needs two axes of space and time, not {rank}")


def level(value: ArrayLike) -> None:
    if is_known(value) and not np.all((np.asarray(value) >= 0) & (np.asarray(value) <= 1)):
        raise InputError(f"level must be from 0 to 1, such as 0.9 for 90%, not {value}")


def is_known(values: Any) -> bool:
    """Whether Python can read `values`, as it cannot read those that JAX is tracing."""
    return not isinstance(values, jax.core.Tracer)
