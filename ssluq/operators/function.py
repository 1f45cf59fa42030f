"""An operator from a user's linear JAX function."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike

from ssluq.errors import InputError
from ssluq.grid import Grid
from ssluq.linalg import LinearMap, full_precision
from ssluq.operators.base import Operator


class Function(Operator):
    """y = function(x)."""

    function: LinearMap = struct.field(pytree_node=False)
    largest_singular_value: ArrayLike

    @full_precision()
    def measure(self, x: jax.Array) -> jax.Array:
        return self.function(x)

    @property
    def norm(self) -> ArrayLike:
        return self.largest_singular_value


def linear(function: LinearMap, shape: Sequence[int], grid: Grid | None = None) -> Function:
    """Wraps a linear function from real arrays of `shape` to real arrays, and checks that it is."""
    u, v = jax.random.normal(jax.random.key(0), (2, *shape))
    operator = Function(function, 1.0, shape=tuple(shape), layout=grid)
    combined = operator(2 * u - 3 * v)
    mismatch = jnp.linalg.norm(combined - 2 * operator(u) + 3 * operator(v))
    if not mismatch <= 1e-3 * jnp.linalg.norm(combined):
        raise InputError("the function is not linear: f(2u − 3v) differs from 2f(u) − 3f(v)")
    return operator.replace(largest_singular_value=operator.measured_norm())
