"""Pilot measurements of a MIMO channel."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ssluq.errors import InputError
from ssluq.linalg import full_precision
from ssluq.operators.base import Operator
from ssluq.operators.fourier import to_real


class Pilots(Operator):
    """Y = HP. Channels are (receivers, transmitters, 2), and Y is (receivers, pilots, 2).

    Attributes:
      matrix: P as a real matrix, on rows whose real and imaginary parts alternate.
    """

    matrix: jax.Array
    largest_singular_value: ArrayLike

    @property
    def norm(self) -> ArrayLike:
        return self.largest_singular_value

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.shape[0], self.matrix.shape[-1] // 2, 2

    @full_precision()
    def measure(self, x: jax.Array) -> jax.Array:
        return (x.reshape(len(x), -1) @ self.matrix).reshape(len(x), -1, 2)


def pilots(symbols: ArrayLike, receivers: int) -> Pilots:
    """The operator of a complex matrix P of shape (transmitters, pilots)."""
    symbols = jnp.asarray(symbols)
    if symbols.ndim != 2:
        raise InputError(f"pilots must have shape (transmitters, pilots), not {symbols.shape}")
    matrix = to_real(jnp.stack([symbols, 1j * symbols], 1)).reshape(2 * len(symbols), -1)
    return Pilots(matrix, jnp.linalg.norm(symbols, 2), shape=(receivers, len(symbols), 2))
