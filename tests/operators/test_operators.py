"""Every operator against a dense matrix that NumPy or SciPy builds."""

import functools
import math
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from ssluq import Grid, InputError, operators
from ssluq.groups import SHIFTS_AND_FLIPS
from ssluq.operators.lines import as_lines

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
WIDE, TALL = RNG.normal(size=(6, 15)) / 3, RNG.normal(size=(40, 6)) / 5
DEFICIENT = RNG.integers(-2, 3, (6, 3)) @ RNG.integers(-2, 3, (3, 15))
KERNEL = RNG.uniform(-0.15, 0.15, (2, 3)) + np.array([[0, 0, 0], [0, 1, 0]])
MASK, ROWS = RNG.uniform(size=(3, 5)) < 0.6, np.array([1, 0, 1, 1, 0, 1], bool)
MAPS = RNG.normal(size=(3, 4, 2)) + 1j * RNG.normal(size=(3, 4, 2))
LINES = np.array([True, False, True, True])
DAMPING = 0.3
PHI = np.linalg.qr(RNG.normal(size=(4, 2)))[0].T
SYMBOLS = RNG.normal(size=(3, 2)) + 1j * RNG.normal(size=(3, 2))
CUBE = RNG.uniform(-0.08, 0.08, (3, 2, 3)) + np.pad([[[1]]], [(1, 1), (1, 0), (1, 1)])
VOXELS, ZYX = RNG.uniform(size=(2, 3, 4)) < 0.6, Grid("ZYX")
BLOCKS = operators.block_sensing(PHI, (4, 5), (1, 0))


def centred_fft(x, axes=(0, 1)):
    coils = MAPS * (x[..., 0] + 1j * x[..., 1])[..., None]
    shifted = np.fft.fftn(np.fft.ifftshift(coils, axes), axes=axes, norm="ortho")
    kspace = np.fft.fftshift(shifted, axes) * LINES[:, None]
    return np.stack([kspace.real, kspace.imag], -1)


def gaussian_blur(x, width):
    radius = np.ceil(3 * np.array(width)).astype(int).tolist()
    return ndimage.gaussian_filter(x, width, mode="wrap", radius=radius)


@functools.cache
def moved_order():
    move = jax.jit(lambda x: SHIFTS_AND_FLIPS.apply(jax.random.key(3), x, ZYX))
    return np.asarray(move(np.arange(24).reshape(2, 3, 4)))


# Each case builds an operator, and does its work in NumPy.
CASES = {
    "wide matrix": (lambda: operators.matrix(WIDE, (3, 5)), lambda x: WIDE @ x.ravel()),
    "integer matrix of low rank": (
        lambda: operators.matrix(DEFICIENT, (3, 5)),
        lambda x: DEFICIENT @ x.ravel(),
    ),
    "restricted matrix": (
        lambda: operators.matrix(WIDE, (3, 5)).restrict(ROWS),
        lambda x: ROWS * (WIDE @ x.ravel()),
    ),
    "tall matrix": (lambda: operators.matrix(TALL), lambda x: TALL @ x),
    "blurring": (lambda: operators.blurring((9,)), lambda x: gaussian_blur(x, 1.0)[::2]),
    "reflected blur": (
        lambda: operators.reflected_blur(KERNEL, (3, 5)),
        lambda x: ndimage.convolve(x, KERNEL, mode="mirror"),
    ),
    "shifted blocks": (
        lambda: BLOCKS,
        lambda x: np.array([[PHI @ x[1:3, left : left + 2].ravel() for left in (0, 2)]]),
    ),
    "pilots": (
        lambda: operators.pilots(SYMBOLS, 2),
        lambda x: (x @ [1, 1j] @ SYMBOLS)[..., None].view(float),
    ),
    "identity": (lambda: operators.identity(7), lambda x: x),
    "inpainting": (lambda: operators.inpainting(MASK, 2), lambda x: x * MASK[..., None]),
    "blur": (
        lambda: operators.blur(KERNEL, (3, 5, 2)),
        lambda x: ndimage.convolve(x, KERNEL[..., None], mode="wrap"),
    ),
    "downsampling": (
        lambda: operators.downsampling((7, 6), 2),
        lambda x: gaussian_blur(x, 1.0)[::2, ::2],
    ),
    "linear": (
        lambda: operators.linear(lambda x: jnp.diff(x, axis=1), (3, 5)),
        lambda x: np.diff(x, axis=1),
    ),
    "mri": (lambda: operators.mri(MAPS, LINES), centred_fft),
    "mri by lines": (
        lambda: as_lines(MAPS, MAPS, np.broadcast_to(LINES, (3, 4)))[1],
        lambda x: centred_fft(x, (1,))[:, LINES],
    ),
    "transformed, then restricted, ZYX": (
        lambda: (
            operators.identity((2, 3, 4), ZYX)
            .after(SHIFTS_AND_FLIPS, jax.random.key(3))
            .restrict(VOXELS)
        ),
        lambda x: VOXELS * x.ravel()[moved_order()],
    ),
    "inpainting, ZYXC": (
        lambda: operators.inpainting(VOXELS, 2, Grid("ZYXC")),
        lambda x: x * VOXELS[..., None],
    ),
    "blur, ZYXC": (
        lambda: operators.blur(CUBE, (2, 3, 4, 2), grid=Grid("ZYXC")),
        lambda x: ndimage.convolve(x, CUBE[..., None], mode="wrap"),
    ),
    "reflected blur, ZYX": (
        lambda: operators.reflected_blur(CUBE, (2, 3, 4), ZYX),
        lambda x: ndimage.convolve(x, CUBE, mode="mirror"),
    ),
    "downsampling, TZYX with thick planes": (
        lambda: operators.downsampling((3, 4, 4, 2), 2, 0.5, Grid("TZYX", (1, 2, 0.5, 0.5))),
        lambda x: gaussian_blur(x, (0, 0.25, 1, 1))[:, ::2, ::2, ::2],
    ),
}


def dense(function, shape):
    return np.stack([function(x.reshape(shape)).ravel() for x in np.eye(math.prod(shape))], 1)


@jax.jit
def exercise(operator, x, y, damping):
    return {
        "call": operator(x),
        "adjoint": operator.adjoint(y),
        "normal": operator.normal(x),
        "pinv": operator.pinv(y, damping),
        "norm": operator.norm,
        "support": operator.support,
    }


@functools.cache
def run(name):
    build, reference = CASES[name]
    # `linear` checks its function's values, so it cannot be built under `jit`.
    operator, rng = build() if name == "linear" else jax.jit(build)(), np.random.default_rng(1)
    a, x = dense(reference, operator.shape), rng.normal(size=operator.shape)
    support = a.any(1).reshape(reference(x).shape)
    y = rng.normal(size=support.shape) * support
    # What is not measured must be ignored, even if it is NaN.
    plain, damped = (
        jax.device_get(exercise(operator, x, np.where(support, y, np.nan), damping))
        for damping in (0.0, DAMPING)
    )
    return types.SimpleNamespace(
        **plain, damped=damped["pinv"], a=a, x=x, y=y.ravel(), measured=support, operator=operator
    )


@pytest.fixture(params=CASES)
def case(request):
    return run(request.param)


def assert_close(actual, expected, tolerance=1e-5):
    assert_allclose(np.ravel(actual), expected.ravel(), atol=tolerance * abs(expected).max())


def test_call_adjoint_and_normal_match_the_dense_matrix(case):
    a, x = case.a, case.x.ravel()
    assert_close(case.call, a @ x)
    assert_close(case.adjoint, a.T @ case.y)
    assert_close(case.normal, a.T @ a @ x)


def test_shapes_and_support_are_those_of_the_dense_matrix(case):
    assert case.call.shape == case.operator.output_shape == case.measured.shape
    assert case.adjoint.shape == case.normal.shape == case.pinv.shape == case.x.shape
    assert_array_equal(case.support, case.measured)


def test_pinv_matches_numpy_with_and_without_damping(case):
    a = case.a
    assert_close(case.pinv, np.linalg.pinv(a, 1e-6) @ case.y, 1e-4)
    damped = np.linalg.solve(a.T @ a + DAMPING * np.eye(a.shape[1]), a.T @ case.y)
    assert_close(case.damped, damped, 1e-4)


def test_norm_is_an_upper_bound_and_no_more_than_double(case):
    assert 1 - 1e-5 <= case.norm / np.linalg.norm(case.a, 2) < 2


@pytest.mark.parametrize("name", ["restricted matrix", "tall matrix", "inpainting", "blur"])
def test_backprojection_is_near_the_damped_pinv(name):
    case = run(name)
    x = jax.jit(lambda operator, y: operator.backprojection(DAMPING)(y))(
        case.operator, np.where(case.measured, case.y.reshape(case.measured.shape), np.nan)
    )
    assert_close(x, case.damped, 0.02)


def test_gradient_through_pinv_is_right_when_there_is_a_null_space():
    case = run("restricted matrix")
    gradient = jax.jit(jax.grad(lambda y: jnp.vdot(case.x, case.operator.pinv(y))))(case.y)
    assert_close(gradient, np.linalg.pinv(case.a).T @ case.x.ravel(), 1e-3)


def test_adjoint_accepts_integer_measurements():
    case = run("blur")
    y = np.arange(30, dtype=np.uint8).reshape(3, 5, 2)
    assert_close(jax.jit(case.operator.adjoint)(y), case.a.T @ y.ravel())


def test_operators_keep_double_precision():
    x = np.random.default_rng(1).normal(size=(3, 4, 2))
    with jax.enable_x64():
        # Copies, since JAX remembers the single-precision values of constants it has seen.
        mri, blur = operators.mri(MAPS.copy(), LINES), operators.blur(KERNEL.copy(), x.shape)
        both = lambda x: (mri(x), blur.normal(x))
        kspace, normal = jax.device_get(jax.jit(both)(x))
    a = dense(CASES["blur"][1], x.shape)
    assert_close(kspace, centred_fft(x), 1e-12)
    assert_close(normal, a.T @ a @ x.ravel(), 1e-12)


def test_gaussian_entries_have_variance_one_over_the_rows():
    a = np.asarray(jax.jit(lambda: operators.to_dense(operators.gaussian(KEY, 40, (9, 11))))())
    assert a.shape == (40, 99)
    assert abs(a.mean()) < 0.01 and 40 * a.var() == pytest.approx(1, 0.09)  # Four standard errors.


def test_subsampling_keeps_distinct_entries_in_order_and_knows_which():
    operator = jax.jit(lambda: operators.subsampling(KEY, 6, (3, 5)))()
    a, leverage = jax.device_get(jax.jit(lambda o: (operators.to_dense(o), o.leverage))(operator))
    assert_array_equal(a, np.eye(15)[np.unique(a.argmax(1))])
    assert_array_equal(leverage.ravel(), a.sum(0))


@pytest.mark.parametrize("name", ["restricted matrix", "inpainting", "inpainting, ZYXC", "mri"])
def test_splits_and_parts_hide_whole_measured_pixels(name):
    case = run(name)

    @jax.jit
    def hidden(operator):
        full = lambda mask: jnp.broadcast_to(mask, case.measured.shape)
        split = jax.vmap(lambda key, share: full(operator.split(key, share)))
        splits = split(jax.random.split(KEY, 1000), np.repeat([0.0, 0.6], 500))
        return splits, jax.vmap(lambda index: full(operator.part(index, 5)))(jnp.arange(5))

    splits, parts = jax.device_get(hidden(case.operator))
    assert_array_equal(parts.sum(0), case.measured)
    sizes = case.operator.output_grid.sizes(case.measured.shape)
    pixels = splits.reshape(1000, math.prod(sizes), -1)
    assert_array_equal(pixels.any(2), pixels.all(2))
    assert np.all(pixels[:500].any(2).sum(1) == 1)
    expected = 0.6 * case.measured
    if name == "mri":
        expected[1, 2] = 0  # The centre of k-space stays visible.
    assert not splits[:, expected == 0].any()
    assert_allclose(splits[500:].mean(0), expected, atol=0.09)  # Four standard errors.


@pytest.mark.parametrize(
    ("axes", "count", "connectivity"), [("YX", 5, 2), ("ZYX", 4, 1), ("TZYX", 5, 1)]
)
def test_no_part_holds_two_neighbours(axes, count, connectivity):
    operator = operators.identity((5, 7, 6, 3)[: len(axes)], Grid(axes))
    adjacent = ndimage.generate_binary_structure(len(axes), connectivity)
    for part in np.asarray(jax.jit(jax.vmap(lambda i: operator.part(i, count)))(np.arange(count))):
        assert ndimage.label(part, adjacent)[1] == part.sum() > 0


@pytest.mark.parametrize(
    "build",
    [
        lambda grid: operators.matrix(np.ones((2, 8)), (2, 2, 2), grid),
        lambda grid: operators.gaussian(KEY, 2, (2, 2, 2), grid),
        lambda grid: operators.subsampling(KEY, 2, (2, 2, 2), grid),
        lambda grid: operators.blurring((2, 2, 2), grid=grid),
        lambda grid: operators.identity((2, 2, 2), grid),
    ],
)
def test_an_operator_keeps_a_grid_that_fits_and_has_one_form_of_the_default(build):
    built = lambda grid: jax.eval_shape(lambda: build(grid))
    assert built(ZYX).grid == ZYX
    assert jax.tree.structure(built(Grid("YXC"))) == jax.tree.structure(built(None))
    with pytest.raises(InputError, match="Grid of 3 axes"):
        built(Grid("YX"))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: operators.matrix(WIDE * 1j), "real"),
        (lambda: operators.matrix(WIDE, (4, 4)), "15 columns"),
        (lambda: operators.blur(KERNEL, (9,)), "kernel"),
        (lambda: operators.blur(CUBE, (4, 4, 4)), "grid is YXC"),
        (lambda: operators.mri(MAPS, grid=ZYX), "for images"),
        (lambda: operators.linear(jnp.negative, (3, 5), ZYX), "Grid of 2 axes"),
        (lambda: operators.mri(MAPS[0]), "coil maps"),
        (lambda: operators.linear(jnp.tanh, (3, 5)), "not linear"),
        (lambda: operators.linear(lambda x: x + 1, (3, 5)), "not linear"),
        (lambda: operators.linear(jnp.fft.fft2, (3, 5)), "complex"),
    ],
)
def test_an_unusable_definition_is_refused_with_its_cause(build, message):
    with pytest.raises(InputError, match=message):
        build()
