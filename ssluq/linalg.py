"""Solves and eigenvectors for symmetric linear maps given as functions."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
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
    """Solves Mx = b for a positive semi-definite M, with implicit derivatives."""

    def solve(matvec: LinearMap, b: jax.Array) -> tuple[jax.Array, jax.Array]:
        # At unit scale, the squares of a tiny right-hand side do not underflow.
        scale = jnp.max(jnp.abs(b))
        b = divide(b, scale)
        initial = jnp.sum(b * b)

        def unfinished(state: tuple) -> jax.Array:
            *_, error, count = state
            return (error > tolerance**2 * initial) & (count < iterations)

        def step(state: tuple) -> tuple:
            x, residual, direction, error, count = state
            mapped = matvec(direction)
            length = divide(error, jnp.sum(direction * mapped))
            residual -= length * mapped
            new_error = jnp.sum(residual * residual)
            new_direction = residual + divide(new_error, error) * direction
            return x + length * direction, residual, new_direction, new_error, count + 1

        x, _, _, error, _ = jax.lax.while_loop(unfinished, step, (0 * b, b, b, initial, 0))
        return scale * x, jnp.sqrt(divide(error, initial))

    def transposed(matvec: LinearMap, c: jax.Array) -> tuple[jax.Array, jax.Array]:
        return solve(matvec, solve(matvec, matvec(c))[0])

    return Solution(
        *jax.lax.custom_linear_solve(matvec, b, solve, transposed, symmetric=True, has_aux=True)
    )


def chebyshev(
    matvec: LinearMap, b: jax.Array, low: ArrayLike, high: ArrayLike, steps: int
) -> jax.Array:
    """Approximates M⁻¹b by the polynomial in M that is best for eigenvalues in [low, high].

    Unlike a truncated conjugate gradient it is linear in b, so it can be a network layer.
    It takes `steps` − 1 products (Saad, Iterative Methods for Sparse Linear Systems, §12.3).
    """
    centre, half_width = jnp.add(high, low) / 2, jnp.subtract(high, low) / 2
    rho = half_width / centre
    x = direction = b / centre
    for _ in range(steps - 1):
        b -= matvec(direction)
        gain = 1 / (2 * centre - rho * half_width)
        direction = gain * (rho * half_width * direction + 2 * b)
        rho = gain * half_width
        x += direction
    return x


@full_precision()
def top_eigenpairs(
    key: jax.Array, matvec: LinearMap, like: jax.Array, count: int, iterations: int = 30
) -> tuple[jax.Array, jax.Array]:
    """The `count` leading eigenvalues and unit eigenvectors, by subspace iteration."""

    def apply(basis: jax.Array) -> jax.Array:
        return jax.vmap(lambda v: matvec(v.reshape(like.shape)).ravel(), 1, 1)(basis)

    # A few spare directions speed up the convergence of the wanted ones.
    basis = jax.random.normal(key, (like.size, min(count + 4, like.size)), like.dtype)
    basis = jax.lax.fori_loop(0, iterations, lambda _, v: jnp.linalg.qr(apply(v))[0], basis)
    values, rotation = jnp.linalg.eigh(basis.T @ apply(basis))
    vectors = (basis @ rotation).T.reshape(-1, *like.shape)
    return values[::-1][:count], vectors[::-1][:count]
