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


def test_conjugate_gradient_solves_and_maps_zero_to_zero():
    x, residual = solve(M, B)
    assert_allclose(x, np.linalg.solve(M, B), atol=2e-5)
    assert residual <= 3e-6
    x, residual = solve(M, 0 * B)
    assert not np.any(x) and residual == 0


def test_conjugate_gradient_reports_the_true_residual_when_cut_short():
    x, residual = solve(M, B, 2)
    assert residual > 0.05
    assert residual == pytest.approx(
        np.linalg.norm(B - M @ np.asarray(x)) / np.linalg.norm(B), 1e-4
    )


@pytest.mark.parametrize("steps", [1, 2, 6])
def test_chebyshev_leaves_the_chebyshev_polynomial_as_its_residual(steps):
    x = jax.jit(lambda b: linalg.chebyshev(lambda x: M @ x, b, 0.5, 8.0, steps))(B)
    polynomial = np.polynomial.Chebyshev.basis(steps, domain=[0.5, 8.0])
    expected = Q * (polynomial(SPECTRUM) / polynomial(0)) @ Q.T @ B
    assert_allclose(B - M @ np.asarray(x), expected, atol=1e-5)


@jax.jit
def top_three(m):
    matvec = lambda x: (m @ x.ravel()).reshape(3, -1)
    return linalg.top_eigenpairs(jax.random.key(0), matvec, jnp.zeros((3, len(m) // 3)), 3)


@pytest.mark.parametrize("size", [12, 90], ids=["dense", "iterated"])
@pytest.mark.parametrize("scale", [1.0, 1e-8])
@pytest.mark.parametrize("others", [0.0, -3.0], ids=["low rank", "indefinite"])
def test_top_eigenpairs_are_the_largest_and_have_the_shape_of_the_signal(size, scale, others):
    axes = np.linalg.qr(RNG.normal(size=(size, size)))[0]
    spectrum = scale * np.r_[2, 1.5, 1, others * RNG.random(size - 3)]
    values, vectors = jax.device_get(top_three(axes * spectrum @ axes.T))
    assert vectors.shape == (3, 3, size // 3)
    assert_allclose(values, spectrum[:3], rtol=1e-4)
    assert_allclose(np.abs(vectors.reshape(3, size) @ axes[:, :3]), np.eye(3), atol=1e-3)


@pytest.mark.parametrize("value", [0.0, 0.7])
def test_a_multiple_of_the_identity_has_orthonormal_eigenvectors(value):
    values, vectors = jax.device_get(top_three(value * np.eye(90)))
    assert_allclose(values, value, atol=1e-5)
    assert_allclose(np.tensordot(vectors, vectors, [(1, 2)] * 2), np.eye(3), atol=1e-5)


def test_dividing_by_zero_gives_zero_with_a_finite_gradient():
    divide = jax.jit(jax.value_and_grad(linalg.divide, (0, 1)))
    assert jax.device_get(divide(3.0, 0.0)) == (0, (0, 0))
    assert jax.device_get(divide(3.0, 2.0)) == (1.5, (0.5, -0.75))
