import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from numpy.testing import assert_allclose

from ssluq import jacobian
from ssluq.networks import convolution, layers, winograd

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def plain(x, kernel):
    layout = "NHWC", "HWIO", "NHWC"
    return jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layout)


def assert_close(found, expected):
    for a, b in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        assert_allclose(a, b, atol=1e-5 * np.abs(b).max())


def test_winograds_form_matches_the_plain_one_where_tiles_overhang():
    x, kernel = normal(2, 5, 11, 3), normal(3, 3, 3, 2)
    assert_close(jax.jit(winograd.correlate)(x, kernel), plain(x, kernel))


@pytest.mark.parametrize(
    ("form", "inputs", "outputs"),
    [
        (winograd.kernel_gradient, 3, 2),
        (convolution._thin_gradient, 3, 2),
        (convolution._thin_gradient, 2, 3),
    ],
)
def test_each_kernel_gradient_matches_autodiff(form, inputs, outputs):
    x, cotangent = normal(2, 5, 11, inputs), normal(2, 5, 11, outputs)
    transposed = jax.linear_transpose(
        lambda kernel: plain(x, kernel), normal(3, 3, inputs, outputs)
    )
    assert_close(jax.jit(form)(x, cotangent), transposed(cotangent))


def sure_like(correlate, x, kernel):
    def one(image):
        run = lambda image: jnp.sin(correlate(image[None], kernel))
        value, change = jax.jvp(run, (image,), (jnp.cos(image),))
        return jnp.mean(value * change)

    return jax.vmap(one, 1)(x.swapaxes(0, 1)).sum()


def gradient(correlate, x, kernel):
    return jax.grad(sure_like, (1, 2))(correlate, x, kernel)


def second_gradient(correlate, x, kernel):
    size = lambda *arguments: sum(jnp.sum(each**2) for each in gradient(correlate, *arguments))
    return jax.grad(size, (0, 1))(x, kernel)


def over_kernels(correlate, x, kernel):
    return jax.vmap(lambda kernel: gradient(correlate, x, kernel))(jnp.stack([kernel, -kernel / 2]))


def in_a_loop(correlate, x, kernel):
    return jax.lax.map(lambda image: gradient(correlate, image[None], kernel), x)


@pytest.mark.parametrize("transformed", [gradient, second_gradient, over_kernels, in_a_loop])
def test_transformations_match_the_plain_convolution(transformed):
    arguments, run = (
        (normal(2, 4, 5, 3), normal(3, 3, 3, 2) / 5),
        jax.jit(transformed, static_argnums=0),
    )
    assert_close(run(convolution.correlate, *arguments), run(plain, *arguments))


def test_wide_layers_have_the_plain_gradient_and_an_exactly_local_jacobian():
    x, kernel = normal(1, 37, 38, 40), normal(3, 3, 40, 41) / 20
    run = jax.jit(gradient, static_argnums=0)
    assert_close(run(convolution.correlate, x, kernel), run(plain, x, kernel))
    layer = jax.jit(lambda image: convolution.correlate(image[None], kernel)[0])
    assert jacobian.radius(jax.random.key(0), layer, x[0], trials=1) == 1


def test_a_gradient_under_shard_map_matches_the_plain_one():
    mesh, spec = jax.sharding.Mesh(jax.devices()[:1], "batch"), jax.P("batch")
    local = lambda x, kernel: gradient(convolution.correlate, x, kernel)
    run = jax.shard_map(local, mesh=mesh, in_specs=(spec, jax.P()), out_specs=(spec, jax.P()))
    arguments = normal(2, 4, 5, 3), normal(3, 3, 3, 2) / 5
    assert_close(jax.jit(run)(*arguments), jax.jit(gradient, static_argnums=0)(plain, *arguments))


def test_the_layer_reads_the_weights_of_flaxs_own_convolution():
    class Layer(nn.Module):
        @nn.compact
        def __call__(self, x):
            return layers.convolve(x, 2)

    x, weights = normal(4, 5, 3), {"kernel": normal(3, 3, 3, 2), "bias": normal(2)}
    expected = nn.Conv(2, (3, 3)).apply({"params": weights}, x)
    assert_close(Layer().apply({"params": {"Conv_0": weights}}, x), expected)


def test_silu_has_the_value_and_first_two_derivatives_of_flaxs():
    def derivatives(function):
        each = lambda x: (*jax.value_and_grad(function)(x), jax.grad(jax.grad(function))(x))
        return jax.jit(jax.vmap(each))(np.float32([-100, -3, -0.5, 0, 1, 4, 100]))

    assert_allclose(derivatives(layers.silu), derivatives(nn.silu), atol=1e-6)
