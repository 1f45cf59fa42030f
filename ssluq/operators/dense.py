"""Operators held as matrices, among them the three of the validity study."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ssluq.errors import InputError
from ssluq.linalg import divide, full_precision
from ssluq.operators.base import Operator
from ssluq.operators.convolution import downsampling

# Above this many rows, a factorisation for each mask costs more than the network that uses it.
_FACTORISED_ROWS = 512


class Matrix(Operator):
    """y = a @ x.ravel()."""

    a: jax.Array
    largest_singular_value: ArrayLike

    @full_precision()
    def measure(self, x: jax.Array) -> jax.Array:
        return self.a @ x.ravel()

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.a.shape[-2:-1]

    @property
    def norm(self) -> ArrayLike:
        return self.largest_singular_value

    @full_precision()
    def adjoint(self, y: jax.Array) -> jax.Array:
        return (jnp.where(self.mask, y, 0) @ self.a).reshape(self.shape)

    @full_precision()
    def pinv(self, y: jax.Array, damping: ArrayLike = 0.0) -> jax.Array:
        u, s, vt = jnp.linalg.svd(self.a * self.support[:, None], full_matrices=False)
        s = jnp.where(s > s[0] * max(self.a.shape) * jnp.finfo(s.dtype).eps, s, 0)
        weights = divide(s, s**2 + damping)
        return ((jnp.where(self.mask, y, 0) @ u * weights) @ vt).reshape(self.shape)

    @full_precision()
    def backproject(self, y: jax.Array, damping: ArrayLike) -> jax.Array:
        if len(self.a) > _FACTORISED_ROWS:
            return super().backproject(y, damping)
        # The floor keeps the Gram matrix positive definite in float32 at any rank.
        diagonal = (damping + 1e-4 * jnp.square(self.norm)) * jnp.eye(len(self.a))
        gram = self.a @ self.a.T * jnp.outer(self.support, self.support) + diagonal
        root = jax.scipy.linalg.solve_triangular(
            jnp.linalg.cholesky(gram), jnp.eye(len(self.a)), lower=True
        )
        return self.adjoint(root @ jnp.where(self.mask, y, 0) @ root)


def matrix(a: ArrayLike, shape: Sequence[int] | None = None) -> Matrix:
    """The operator of a real m × n matrix, on signals of `shape` (by default, vectors)."""
    a = jnp.asarray(a)
    if a.ndim != 2 or jnp.iscomplexobj(a):
        raise InputError(f"the matrix must be real and 2-D, not {a.dtype} of shape {a.shape}")
    shape = a.shape[1:] if shape is None else tuple(shape)
    if math.prod(shape) != a.shape[1]:
        raise InputError(f"a matrix with {a.shape[1]} columns cannot act on shape {shape}")
    a = a.astype(jnp.result_type(a, float))
    operator = Matrix(a, 1.0, shape=shape)
    return operator.replace(largest_singular_value=operator.measured_norm())


def to_dense(operator: Operator) -> jax.Array:
    """The matrix of any operator. For small sizes only."""
    basis = jnp.eye(math.prod(operator.shape))
    return jax.vmap(lambda x: operator(x.reshape(operator.shape)).ravel(), out_axes=1)(basis)


def gaussian(key: jax.Array, rows: int, shape: Sequence[int]) -> Matrix:
    """Compressed sensing: independent entries of variance 1 / rows."""
    return matrix(jax.random.normal(key, (rows, math.prod(shape))) / math.sqrt(rows), shape)


def subsampling(key: jax.Array, rows: int, shape: Sequence[int]) -> Matrix:
    """Keeps `rows` entries, chosen at random, in their order."""
    size = math.prod(shape)
    return matrix(jax.nn.one_hot(jnp.sort(jax.random.permutation(key, size)[:rows]), size), shape)


def blurring(shape: Sequence[int], width: float = 1.0, factor: int = 2) -> Matrix:
    """A circular Gaussian blur of standard deviation `width`, then decimation on each axis."""
    return matrix(to_dense(downsampling(shape, factor, width)), shape)
