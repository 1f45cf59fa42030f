import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from ssluq import Grid, InputError
from ssluq.groups import SHIFTS_AND_FLIPS, Flips, Group, Rotations, Shifts, Tilts

GROUPS = {"trivial": Group(), "product": Shifts(0.7) * Rotations() * Flips()}


def keys(count):
    bits = np.random.default_rng(0).integers(2**32, size=(count, 2), dtype=np.uint32)
    return jax.random.wrap_key_data(bits)


@functools.partial(jax.jit, static_argnums=3)
def _orbit(keys, group, x, grid):
    return jax.vmap(lambda key: group.apply(key, x, grid))(keys)


def orbit(group, x, count, grid=None):
    return np.asarray(_orbit(keys(count), group, x, grid))


def distinct(images):
    return {tuple(image.ravel()) for image in images}


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((7,), "X"), ((4, 4, 2), "YXC"), ((3, 3, 3, 2), "ZYXC"), ((2, 4, 5), "TYX")],
)
def test_every_element_is_orthogonal_and_inverted_by_its_transpose(shape, axes):
    size, grid = np.prod(shape), Grid(axes)
    basis = np.eye(size, dtype=np.float32).reshape(size, *shape)
    groups = GROUPS | ({"tilts": Tilts()} if len(shape) > 1 else {})

    def matrices(key):
        dense = lambda action: jax.vmap(lambda x: action(key, x, grid))(basis).reshape(size, size)
        return {name: (dense(group.apply), dense(group.invert)) for name, group in groups.items()}

    for name, (forward, back) in jax.device_get(jax.jit(jax.vmap(matrices))(keys(8))).items():
        assert_allclose(forward @ back, np.tile(np.eye(size), (8, 1, 1)), atol=1e-5, err_msg=name)
        assert_allclose(back, forward.swapaxes(1, 2), atol=1e-5, err_msg=name)
        assert (name == "trivial") == np.allclose(forward, np.eye(size)), name
        if grid.channels:
            assert_allclose(forward[:, 0::2, 1::2], 0, atol=1e-6, err_msg=f"{name} mixes channels")


@pytest.mark.parametrize(
    ("group", "size", "shifts"),
    [
        (Shifts(), 6, range(6)),
        (Shifts(), 5, range(5)),
        (Shifts().narrowed(0.25), 16, [0, 1, 2, 14, 15]),
        (Shifts().narrowed(0.0), 16, [0, 1, 15]),
    ],
)
def test_shifts_are_uniform_over_their_range(group, size, shifts):
    moved = orbit(group, np.arange(size, dtype=np.float32), 3000)
    assert np.all((moved - moved[:, :1]) % size == np.arange(size))
    found, counts = np.unique(moved[:, 0], return_counts=True)
    assert list(found) == list(shifts)
    assert_allclose(counts / 3000, 1 / len(found), atol=0.035)  # Four standard errors.


def test_flips_and_rotations_give_exactly_numpys_images():
    x = np.arange(9, dtype=np.float32).reshape(3, 3)
    assert distinct(orbit(Flips(), x, 40)) == distinct([x, x[::-1], x[:, ::-1], x[::-1, ::-1]])
    assert distinct(orbit(Rotations(), x, 40)) == distinct(np.rot90(x, k) for k in range(4))


@pytest.mark.parametrize(
    ("group", "grid", "count"),
    [
        (Flips(), None, 4),
        (Flips(), Grid("TYX"), 8),
        (Shifts(), Grid("ZYX"), 27),
        (Rotations(), Grid("ZYX"), 24),
        (Rotations(), Grid("ZYX", (3, 1, 1)), 8),
        (Rotations(), Grid("TYX"), 4),
    ],
)
def test_a_cube_has_the_symmetries_that_its_grid_allows(group, grid, count):
    assert len(distinct(orbit(group, np.arange(27.0).reshape(3, 3, 3), 400, grid))) == count


def test_tilts_mix_only_axes_of_space_with_equal_spacing():
    x = np.random.default_rng(0).normal(size=(3, 5, 6))
    by_plane = np.moveaxis(orbit(Tilts(), np.moveaxis(x, 0, -1), 2), -1, 1)
    assert_allclose(orbit(Tilts(), x, 2, Grid("ZYX", (3, 1, 1))), by_plane, atol=1e-5)
    with pytest.raises(InputError, match="equal spacing"):
        orbit(Tilts(), x[0], 1, Grid("YX", (1, 2)))


def test_a_group_that_takes_no_grid_works_in_a_product_on_any():
    class Negation(Group):
        def apply(self, key, x):
            return -x

        invert = apply

    group, x, key = Negation() * Group(), np.ones((2, 2, 2)), jax.random.key(0)
    assert_allclose([group.apply(key, x, Grid("ZYX")), group.invert(key, x)], [-x, -x])


def test_tilts_rotate_rigidly_about_the_centre_within_their_range():
    down, across = np.indices((33, 40))
    z = (across - 19.5) + 1j * (down - 16)
    blobs = lambda turn: np.stack([np.exp(-(abs(z - turn * c) ** 2) / 8) for c in (7, 5j)], -1)
    images = orbit(Tilts(60.0).narrowed(0.5), blobs(1), 40)
    angles = np.angle((images[..., 0] * z).sum((1, 2)))
    assert 25 < np.degrees(abs(angles)).max() <= 30.01
    assert angles.min() < 0 < angles.max()
    assert_allclose(images, [blobs(np.exp(1j * angle)) for angle in angles], atol=2e-3)


def test_a_product_knows_whether_it_holds_shifts():
    assert SHIFTS_AND_FLIPS.shifts and (Flips() * Shifts()).shifts
    assert not (Flips() * Rotations() * Tilts()).shifts
