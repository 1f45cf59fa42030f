"""Solves and eigenvectors for symmetric linear maps given as functions."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.sparse.linalg import cg
from jax.typing import ArrayLike

LinearMap = Callable[[jax.Array], jax.Array]


def full_precision() -> Callable:
    """Decorates a function so that its products are not rounded to TF32 or bfloat16."""
    return jax.default_matmul_precision("highest")


def divide(numerator: ArrayLike, denominator: ArrayLike) -> jax.Array:
    """The quotient, or zero where the denominator is zero. Its gradient is finite too."""
    zero = jnp.equal(denominator, 0)
    return jnp.where(zero, 0.0, numerator / jnp.where(zero, 1.0, denominator))


class Solution(NamedTuple):
    """The result of a solve, with its status: ‖b − Mx‖ / ‖b‖."""

    x: jax.Array
    residual: jax.Array


def conjugate_gradient(
    matvec: LinearMap, b: jax.Array, *, iterations: int = 100, tolerance: float = 2e-6
) -> Solution:
    """JAX's solve of Mx = b for a positive definite M, with its status."""
    x, _ = cg(matvec, b, tol=tolerance, maxiter=iterations)
    return Solution(x, divide(jnp.linalg.norm(b - matvec(x)), jnp.linalg.norm(b)))


def chebyshev(
    matvec: LinearMap,
    b: jax.Array,
    low: ArrayLike,
    high: ArrayLike,
    steps: int,
    unroll: bool = True,
) -> jax.Array:
    """Approximates M⁻¹b by the polynomial in M that is best for eigenvalues in [low, high].

    Unlike a truncated conjugate gradient it is linear in b, so it can be a network layer.
    It takes `steps` − 1 products (Saad, Iterative Methods for Sparse Linear Systems, §12.3).
    """
    centre, half_width = jnp.add(high, low) / 2, jnp.subtract(high, low) / 2

    def step(_: int, state: tuple) -> tuple:
        x, residual, direction, rho = state
        residual -= matvec(direction)
        gain = 1 / (2 * centre - rho * half_width)
        direction = gain * (rho * half_width * direction + 2 * residual)
        return x + direction, residual, direction, gain * half_width

    state = b / centre, b, b / centre, half_width / centre
    if not unroll:
        return jax.lax.fori_loop(1, steps, step, state)[0]
    for index in range(1, steps):
        state = step(index, state)
    return state[0]


@full_precision()
def top_eigenpairs(
    key: jax.Array, matvec: LinearMap, like: jax.Array, count: int, iterations: int = 15
) -> tuple[jax.Array, jax.Array]:
    """The `count` largest eigenvalues and their unit eigenvectors, by LOBPCG."""
    from jax.experimental.sparse.linalg import lobpcg_standard  # It is slow to import.

    apply = jax.vmap(lambda v: matvec(v.reshape(like.shape)).ravel(), 1, 1)
    # LOBPCG needs over five entries for each pair, and a small matrix is quicker to form.
    if like.size <= 20 * count:
        values, vectors = jnp.linalg.eigh(apply(jnp.eye(like.size, dtype=like.dtype)))
        values, vectors = values[::-1][:count], vectors[:, ::-1][:, :count]
    else:
        start = jax.random.normal(key, (like.size, count), like.dtype)
        # It multiplies its tolerance by the size, which would stop an image at once, and it gives
        # NaNs for an eigenvalue of exactly zero.
        tolerance, shift = 1e-6 / like.size, 1e-18
        values, vectors, _ = lobpcg_standard(
            lambda v: apply(v) + shift * v, start, iterations, tolerance
        )
        values -= shift
    return values, vectors.T.reshape(-1, *like.shape)
