"""Operators held as matrices, among them the three of the validity study."""

import math
from collections.abc import Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ssluq.errors import InputError
from ssluq.grid import Grid
from ssluq.linalg import LinearMap, divide, full_precision
from ssluq.operators.base import Operator
from ssluq.operators.convolution import downsampling

# Past these sizes a factorisation costs more than the iterations that replace it.
_INVERTED_ROWS = 32
_DECOMPOSED_RANK = 2048


class Matrix(Operator):
    """y = a @ x.ravel(). `svd` is that of `a`, with negligible singular values set to zero."""

    a: jax.Array
    largest_singular_value: ArrayLike
    svd: tuple[jax.Array, jax.Array, jax.Array] | None = None

    backprojection_steps: ClassVar[int] = 8

    @full_precision()
    def measure(self, x: jax.Array) -> jax.Array:
        return self.a @ x.ravel()

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.a.shape[-2:-1]

    @property
    def norm(self) -> ArrayLike:
        return self.largest_singular_value

    @property
    def leverage(self) -> jax.Array:
        rows = divide(self.a**2, jnp.sum(self.a**2, axis=1, keepdims=True))
        return jnp.minimum(self.support @ rows, 1).reshape(self.shape)

    @full_precision()
    def adjoint(self, y: jax.Array) -> jax.Array:
        return (self.masked(y) @ self.a).reshape(self.shape)

    @full_precision()
    def pinv(self, y: jax.Array, damping: ArrayLike = 0.0) -> jax.Array:
        if self.svd is None or jnp.ndim(self.mask):
            return super().pinv(y, damping)
        u, s, vt = self.svd
        return ((self.masked(y) @ u * divide(s, s**2 + damping)) @ vt).reshape(self.shape)

    @full_precision()
    def backprojection(self, damping: ArrayLike) -> LinearMap:
        if len(self.a) > _INVERTED_ROWS:
            return super().backprojection(damping)
        # The floor keeps the Gram matrix positive definite in float32 at any rank.
        diagonal = (damping + 1e-4 * jnp.square(self.norm)) * jnp.eye(len(self.a))
        gain = jnp.linalg.inv(self.a @ self.a.T * jnp.outer(self.support, self.support) + diagonal)
        return lambda y: self.adjoint(jnp.sum(gain * self.masked(y), axis=1))


def matrix(a: ArrayLike, shape: Sequence[int] | None = None, grid: Grid | None = None) -> Matrix:
    """The operator of a real m × n matrix, on signals of `shape` (by default, vectors)."""
    a = jnp.asarray(a)
    if a.ndim != 2 or jnp.iscomplexobj(a):
        raise InputError(f"the matrix must be real and 2-D, not {a.dtype} of shape {a.shape}")
    shape = a.shape[1:] if shape is None else tuple(shape)
    if math.prod(shape) != a.shape[1]:
        raise InputError(f"a matrix with {a.shape[1]} columns cannot act on shape {shape}")
    a = a.astype(jnp.result_type(a, float))
    if min(a.shape) > _DECOMPOSED_RANK:
        return Matrix(a, Matrix(a, 1.0, shape=shape).measured_norm(), shape=shape, layout=grid)
    u, s, vt = jnp.linalg.svd(a, full_matrices=False)
    kept = s > s[0] * max(a.shape) * jnp.finfo(s.dtype).eps
    return Matrix(a, s[0], (u, s * kept, vt), shape=shape, layout=grid)


def to_dense(operator: Operator) -> jax.Array:
    """The matrix of any operator. For small sizes only."""
    basis = jnp.eye(math.prod(operator.shape))
    return jax.vmap(lambda x: operator(x.reshape(operator.shape)).ravel(), out_axes=1)(basis)


def gaussian(key: jax.Array, rows: int, shape: Sequence[int], grid: Grid | None = None) -> Matrix:
    """Compressed sensing: independent entries of variance 1 / rows."""
    return matrix(jax.random.normal(key, (rows, math.prod(shape))) / math.sqrt(rows), shape, grid)


def subsampling(
    key: jax.Array, rows: int, shape: Sequence[int], grid: Grid | None = None
) -> Matrix:
    """Keeps `rows` entries, chosen at random, in their order."""
    kept = jnp.sort(jax.random.permutation(key, math.prod(shape))[:rows])
    return matrix(jax.nn.one_hot(kept, math.prod(shape)), shape, grid)


def blurring(
    shape: Sequence[int], width: float = 1.0, factor: int = 2, grid: Grid | None = None
) -> Matrix:
    """A circular Gaussian blur of standard deviation `width`, then decimation in space."""
    return matrix(to_dense(downsampling(shape, factor, width, grid)), shape, grid)
