"""What an operator derives from `measure` alone: its norm and its pseudoinverse."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

from ssluq import operators
from ssluq.compiling import quick_jit
from ssluq.operators.pixels import Pixels

RNG = np.random.default_rng(0)


class Product(operators.Operator):
    a: jax.Array

    def measure(self, x):
        return self.a @ x


def conditioned(rows, columns, rank, condition):
    u, v = (np.linalg.qr(RNG.normal(size=(size, rank)))[0] for size in (rows, columns))
    return u * np.geomspace(1, 1 / condition, rank) @ v.T


def distance(found, expected):
    return np.linalg.norm(np.asarray(found) - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("parent", [operators.Operator, Pixels])
def test_a_new_measure_brings_its_own_norm_adjoint_and_inverse(parent):
    class Sevenfold(parent):
        def measure(self, x):
            return 7 * x

    x = RNG.normal(size=5)
    derive = lambda A: (A.norm, A.adjoint(x), A.pinv(7 * x), A.backprojection(0.0)(7 * x))
    norm, adjoint, inverted, backprojected = jax.jit(derive)(Sevenfold(shape=(5,)))
    assert 7 <= norm < 7.3
    assert_allclose([adjoint / 7, inverted], [x, x], rtol=1e-5)
    assert distance(backprojected, x) < 0.2


def test_an_operator_may_have_a_field_called_grid():
    class Sampled(operators.Operator):
        grid: jax.Array

        def measure(self, x):
            return x[self.grid]

    assert jax.jit(Sampled(np.array([2]), shape=(3,)).adjoint)(np.ones(1)).tolist() == [0, 0, 1]


@jax.jit
def solve_and_transpose(a, y, cotangent):
    operator = Product(a, shape=a.shape[1:])
    return operator.solve(y), jax.vjp(operator.pinv, y)[1](cotangent)[0]


@pytest.mark.parametrize("rank", [40, 96])
@pytest.mark.parametrize("noise", [0.0, 0.1])
def test_pinv_and_its_transpose_are_right_at_a_condition_of_1000(rank, noise):
    a, x = conditioned(128, 96, rank, 1000), RNG.normal(size=96)
    y, inverse = a @ x + noise * RNG.normal(size=128), np.linalg.pinv(a, 1e-6)
    solution, transposed = solve_and_transpose(a, y, x)
    assert solution.converged and solution.message.startswith("converged")
    assert distance(solution.x, inverse @ y) < 5e-3
    assert distance(transposed, inverse.T @ x) < 5e-3


def test_a_linear_function_of_condition_1000_is_inverted_at_image_size():
    weights, x = np.geomspace(1e-3, 1, 48**2).reshape(48, 48), RNG.normal(size=(48, 48))
    operator = operators.linear(lambda x: weights * x, x.shape)
    assert distance(quick_jit(operator.pinv)(weights * x), x) < 2e-3


def test_a_circular_blur_of_condition_1000_is_inverted():
    kernel, x = np.array([0.24975, 0.5005, 0.24975]), RNG.normal(size=512)
    found = jax.jit(operators.blur(kernel, x.shape).pinv)(ndimage.convolve(x, kernel, mode="wrap"))
    assert distance(found, x) < 2e-4


def test_a_solve_that_is_cut_short_says_so():
    class Hasty(Product):
        solve_steps = 5

    operator, y = Hasty(conditioned(30, 30, 30, 1000), shape=(30,)), RNG.normal(size=30)
    solution = jax.jit(operator.solve)(y)
    assert not solution.converged and solution.steps == 5
    with pytest.warns(RuntimeWarning, match="after 5 steps.*damping"):
        assert_allclose(operator.pinv(y), solution.x, rtol=1e-3)


def test_zero_converges_at_once_and_nan_does_not():
    a = conditioned(128, 96, 96, 10)
    zero, nan = (solve_and_transpose(a, np.full(128, v), np.ones(96))[0] for v in (0.0, np.nan))
    assert zero.converged and zero.steps == 0 and not np.any(zero.x)
    assert not nan.converged and "not finite" in nan.message


def test_derivatives_in_the_operator_and_the_damping_are_those_of_a_dense_solve():
    def dense(a, y, damping):
        return jnp.linalg.solve(a.T @ a + damping * jnp.eye(6), a.T @ y)

    def iterated(a, y, damping):
        return Product(a, shape=(6,)).pinv(y, damping)

    arguments = RNG.normal(size=(4, 6)), RNG.normal(size=4), 0.3
    found, expected = (
        jax.jit(jax.grad(lambda *each, f=f: jnp.sum(f(*each) ** 3), (0, 1, 2)))(*arguments)
        for f in (iterated, dense)
    )
    for ours, theirs in zip(found, expected, strict=True):
        assert distance(ours, theirs) < 1e-4
