"""Damped least squares by CGLS (Hestenes and Stiefel, 1952), with a status.

Conjugate gradient on AᵀAx = Aᵀy loses the square of the condition number to rounding. CGLS takes
the same steps but keeps the residual y − Ax, and so loses only the condition number itself.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from ssluq.linalg import LinearMap, divide


def resolution(like: ArrayLike) -> float:
    """The relative size below which a result of this type is taken for rounding error."""
    return 16 * float(jnp.finfo(jnp.result_type(like)).eps)


class Solution(NamedTuple):
    """The result of a solve, with its status.

    Attributes:
      residual: The relative change to A or y that would make x exact. The condition number
        multiplies it in the error of x.
      steps: How many were taken.
    """

    x: jax.Array
    residual: jax.Array
    steps: jax.Array

    @property
    def converged(self) -> jax.Array:
        return self.residual <= resolution(self.x)

    @property
    def message(self) -> str:
        """The status of one solve in words. Not for use under `jit`."""
        if self.converged:
            return f"converged in {self.steps} steps"
        if not jnp.isfinite(self.x).all():
            return "the solution is not finite: look for NaNs in the operator and the measured y"
        return (
            f"the residual is still {self.residual:.1e} after {self.steps} steps: the operator is "
            "ill-conditioned, so give it damping, or give `solve` more steps"
        )


class _State(NamedTuple):
    x: jax.Array
    misfit: jax.Array
    direction: jax.Array
    gradient_power: jax.Array
    gain: jax.Array
    steps: jax.Array


def solve(A: LinearMap, At: LinearMap, y: jax.Array, damping: ArrayLike, steps: int) -> Solution:
    """The shortest x that minimises ‖y − Ax‖² + damping·‖x‖², with implicit derivatives."""
    # The misfit r and x solve a square system, as implicit differentiation needs. They share one
    # vector, since jax 0.11 cannot transpose a solve of which one part goes unused.
    zero = jnp.zeros_like(jax.eval_shape(At, y))
    sides, split = ravel_pytree((y.astype(zero.dtype), zero))

    def optimality(unknowns: jax.Array) -> jax.Array:
        r, x = split(unknowns)
        return ravel_pytree((r + A(x), At(r) - damping * x))[0]

    def solved(b: jax.Array, c: jax.Array) -> tuple:
        unknowns, status = _cgls(A, At, b, c, damping, steps)
        return ravel_pytree(unknowns)[0], status

    def forward(_: object, sides: jax.Array) -> tuple:
        return solved(*split(sides))

    def transposed(_: object, sides: jax.Array) -> tuple:
        # With no damping, a cotangent's part in the null space has no solution.
        b, c = split(sides)
        is_damped = jnp.greater(damping, 0)
        (_, w), _ = _cgls(At, A, jnp.where(is_damped, 0, c), jnp.zeros_like(b), 0.0, steps)
        return solved(b, jnp.where(is_damped, c, At(w)))

    unknowns, (residual, taken) = jax.lax.custom_linear_solve(
        optimality, sides, forward, transposed, symmetric=True, has_aux=True
    )
    return Solution(split(unknowns)[1], residual, taken.astype(int))


def _cgls(
    A: LinearMap, At: LinearMap, y: jax.Array, c: jax.Array, damping: ArrayLike, steps: int
) -> tuple[tuple, tuple]:
    """Solves Aᵀ(y − Ax) − damping·x = c. Returns y − Ax and x, then the residual and the steps."""
    # At unit scale, the squares of a tiny right-hand side do not underflow.
    scale = jnp.maximum(jnp.abs(y).max(), jnp.abs(c).max())
    y, c = divide(y, scale), divide(c, scale)

    def residual(state: _State) -> jax.Array:
        # The two tests of Paige and Saunders's LSQR, with `gain` as the estimate of ‖A‖².
        terms = state.gain * _power(state.misfit) + _power(c)
        stationary = jnp.where(state.gradient_power == 0, 0, state.gradient_power / terms)
        return jnp.sqrt(jnp.fmin(stationary, terms / (state.gain * _power(y))))

    def unfinished(state: _State) -> jax.Array:
        return (residual(state) > resolution(y)) & (state.steps < steps)

    def step(state: _State) -> _State:
        p, Ap = state.direction, A(state.direction)
        length = divide(state.gradient_power, _power(Ap) + damping * _power(p))
        x, misfit = state.x + length * p, state.misfit - length * Ap
        gradient = At(misfit) - damping * x - c
        direction = gradient + divide(_power(gradient), state.gradient_power) * p
        gain = jnp.maximum(state.gain, divide(_power(Ap), _power(p)))
        return _State(x, misfit, direction, _power(gradient), gain, state.steps + 1)

    gradient, zero = At(y) - c, jnp.zeros((), y.dtype)
    start = _State(0 * gradient, y, gradient, _power(gradient), zero, zero)
    end = jax.lax.while_loop(unfinished, step, start)
    return (scale * end.misfit, scale * end.x), (residual(end), end.steps)


def _power(values: jax.Array) -> jax.Array:
    return jnp.sum(values * values)
