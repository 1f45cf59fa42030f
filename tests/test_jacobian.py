import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from ssluq import Grid, jacobian
from ssluq.jacobian import Probes

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
X = RNG.normal(size=(7, 10, 2)).astype(np.float32)
KERNELS = RNG.normal(size=(2, 3, 3, 2, 2)).astype(np.float32) / 3


def cnn(x):
    """Two 3 × 3 layers, so its radius is 2."""
    for kernel in KERNELS:
        layout = ("NHWC", "HWIO", "NHWC")
        x = jax.lax.conv_general_dilated(x[None], kernel, (1, 1), "SAME", None, None, layout)
        x = jnp.tanh(x[0])
    return x


@pytest.fixture(scope="module")
def dense():
    return np.asarray(jax.jit(jax.jacfwd(cnn))(X)).reshape(X.size, X.size)


def diagonal(function, x, probes, grid=None):
    return jax.device_get(jax.jit(lambda x: jacobian.diagonal(KEY, function, x, probes, grid))(x))


@pytest.mark.parametrize("probes", [None, Probes(3)], ids=["every entry", "radius + 1"])
def test_diagonal_equals_brute_force(dense, probes):
    value, variance = diagonal(cnn, X, probes)
    assert_allclose(value.ravel(), np.diag(dense), atol=1e-6)
    assert variance.max() < 1e-12


def test_probe_count_does_not_grow_with_the_image():
    assert jax.jit(lambda: Probes(3).colours(X.shape)[1])() == 3 * 3 * 2
    assert Probes.default((32, 32)) == Probes()
    assert Probes.default((33, 32)) == Probes(4)
    assert Probes.default((2000,)) == Probes(16)
    assert Probes.default((11, 11, 11), Grid("ZYX")) == Probes(3)


@pytest.mark.parametrize(
    ("shape", "axes", "count"),
    [((3, 4, 2), "YXC", 4 * 2), ((3, 4, 3), "ZYX", 8), ((3, 2, 2, 3, 2), "TZYXC", 16 * 2)],
)
def test_probes_follow_the_grid_and_are_exact_for_a_local_filter(shape, axes, count):
    grid, x = Grid(axes), RNG.normal(size=shape).astype(np.float32)
    positions = np.indices(shape).reshape(len(shape), -1)
    adjacent = abs(positions[:, None] - positions[..., None]).max(0) <= 1
    neighbourhood_sum = lambda x: (adjacent @ x.ravel() ** 2).reshape(shape)
    assert jax.jit(lambda: Probes(2).colours(shape, grid)[1])() == count
    assert_allclose(diagonal(neighbourhood_sum, x, Probes(2), grid).value, 2 * x, atol=1e-5)


def test_the_radius_counts_depth_but_not_channels():
    reversed_last = jax.jit(lambda x: x[..., ::-1])
    assert jacobian.radius(KEY, reversed_last, X) == 0
    assert jacobian.radius(KEY, reversed_last, X, 0, Grid("ZYX")) == 1


def test_too_few_signed_probes_are_unbiased_and_state_their_variance(dense):
    draw = jax.vmap(lambda key: jacobian.diagonal(key, cnn, X, Probes(2)))
    values, variances = jax.device_get(jax.jit(lambda: draw(jax.random.split(KEY, 500)))())
    i, j, channel = np.indices(X.shape).reshape(3, -1)
    colour = i % 2 + 2 * (j % 2) + 4 * channel
    # Each other entry of the same colour adds its Jacobian entry with a random sign.
    expected = ((colour[:, None] == colour) * dense**2).sum(1) - np.diag(dense) ** 2
    expected /= 2
    assert np.all(abs(values.mean(0).ravel() - np.diag(dense)) < 4.5 * np.sqrt(expected / 500))
    assert values.var(0).sum() == pytest.approx(expected.sum(), 0.05)
    assert variances.mean(0).sum() == pytest.approx(expected.sum(), 0.05)


def test_a_global_function_shows_itself_as_inexact():
    centred = jax.jit(lambda x: x - x.mean())
    value, variance = diagonal(centred, X, Probes(3))
    assert abs(value - (1 - 1 / X.size)).max() > 0.01
    assert variance.sum() > 0
    assert jacobian.radius(KEY, centred, X) >= 5


def test_radius_of_a_cnn_is_its_depth():
    assert jacobian.radius(KEY, jax.jit(cnn), X) == 2


def test_probes_from_the_measured_radius_are_exact_for_a_circular_filter():
    # The 1-D networks are circular. With 100 entries and a period of 3, entries 99 and 0 share a
    # probe and are neighbours.
    circular = jax.jit(lambda x: x + jnp.roll(x, 1) + jnp.roll(x, -2))
    x = np.zeros(100, np.float32)
    probes = Probes(jacobian.radius(KEY, circular, x) + 1, draws=3)
    assert_allclose(diagonal(circular, x, probes).value, 1)


def test_diagonal_is_the_same_when_probes_run_in_several_chunks():
    x = np.linspace(-1, 1, 200, dtype=np.float32)
    assert_allclose(diagonal(lambda x: x**3 + x[::-1], x, None).value, 3 * x**2, atol=1e-6)


def test_tangent_is_the_first_order_expansion(dense):
    step = RNG.normal(size=X.shape).astype(np.float32)
    moved, value = jax.jit(lambda x: (jacobian.tangent(cnn, x)(x + step), cnn(x)))(X)
    assert_allclose(np.ravel(moved), np.ravel(value) + dense @ step.ravel(), atol=1e-5)
