import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from ssluq import linalg

RNG = np.random.default_rng(0)
Q = np.linalg.qr(RNG.normal(size=(12, 12)))[0]
SPECTRUM = np.geomspace(8, 0.5, 12)
M = Q * SPECTRUM @ Q.T
B = RNG.normal(size=12)


@jax.jit
def solve(m, b, iterations=100):
    return linalg.conjugate_gradient(lambda x: m @ x, b, iterations=iterations)


@pytest.mark.parametrize("scale", [1.0, 1e-30, 1e25])
def test_conjugate_gradient_solves_at_any_scale(scale):
    x, residual = solve(M, scale * B)
    assert_allclose(np.asarray(x) / scale, np.linalg.solve(M, B), atol=2e-5)
    assert residual <= 2e-6


def test_conjugate_gradient_maps_zero_to_zero():
    x, residual = solve(M, 0 * B)
    assert not np.any(x) and residual == 0


def test_conjugate_gradient_reports_the_true_residual_when_cut_short():
    x, residual = solve(M, B, 2)
    assert residual > 0.05
    assert residual == pytest.approx(
        np.linalg.norm(B - M @ np.asarray(x)) / np.linalg.norm(B), 1e-4
    )


def test_conjugate_gradient_finds_the_shortest_solution_of_a_singular_system():
    singular = Q[:, :5] * SPECTRUM[:5] @ Q[:, :5].T
    assert_allclose(solve(singular, singular @ B).x, Q[:, :5] @ Q[:, :5].T @ B, atol=2e-5)


def test_conjugate_gradient_has_the_implicit_gradient_even_at_zero():
    gradient = jax.jit(jax.grad(lambda b: solve(M, b).x.sum()))
    for b in (B, 0 * B):
        assert_allclose(gradient(b), np.linalg.solve(M, np.ones(12)), atol=2e-5)


@pytest.mark.parametrize("steps", [1, 2, 6])
def test_chebyshev_leaves_the_chebyshev_polynomial_as_its_residual(steps):
    x = jax.jit(lambda b: linalg.chebyshev(lambda x: M @ x, b, 0.5, 8.0, steps))(B)
    polynomial = np.polynomial.Chebyshev.basis(steps, domain=[0.5, 8.0])
    expected = Q * (polynomial(SPECTRUM) / polynomial(0)) @ Q.T @ B
    assert_allclose(B - M @ np.asarray(x), expected, atol=1e-5)


def test_top_eigenpairs_are_the_largest_and_have_the_shape_of_the_signal():
    matvec = lambda x: (M @ x.ravel()).reshape(3, 4)
    values, vectors = jax.jit(lambda key: linalg.top_eigenpairs(key, matvec, jnp.zeros((3, 4)), 3))(
        jax.random.key(0)
    )
    assert vectors.shape == (3, 3, 4)
    assert_allclose(values, SPECTRUM[:3], rtol=1e-5)
    assert_allclose(np.abs(np.reshape(vectors, (3, 12)) @ Q[:, :3]), np.eye(3), atol=1e-4)


def test_dividing_by_zero_gives_zero_with_a_finite_gradient():
    divide = jax.jit(jax.value_and_grad(linalg.divide, (0, 1)))
    assert jax.device_get(divide(3.0, 0.0)) == (0, (0, 0))
    assert jax.device_get(divide(3.0, 2.0)) == (1.5, (0.5, -0.75))
