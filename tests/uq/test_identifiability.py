"""The unidentified subspace, against the eigenvalues of a dense M = E[TᵀAᵀAT]."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ssluq import Batch, Grid, operators
from ssluq.groups import Flips, Shifts, Tilts
from ssluq.noise import Gaussian
from ssluq.uq.calibration.identifiability import THRESHOLD, unidentified

KEY = jax.random.key(0)
HOLE = np.arange(64) >= 24


@jax.jit
def probed(operator, group):
    """What `unidentified` finds, and draws of T as matrices on one channel."""
    sizes = operator.grid.sizes(operator.shape)
    basis = jnp.eye(np.prod(sizes)).reshape(*sizes, -1)
    grid = Grid(operator.grid.axes.rstrip("C") + "C")
    moves = jax.lax.map(lambda key: group.apply(key, basis, grid), jax.random.split(KEY, 32))
    batch = Batch.of(jnp.zeros((1, *operator.output_shape)), operator, Gaussian(0.1))
    found = unidentified(KEY, batch, jnp.ones((1, *operator.shape)), group)
    return found, moves.reshape(32, -1, np.prod(sizes))


def compared(operator, rows, group):
    found, moves = jax.device_get(probed(operator, group))
    stacked = (rows @ moves).reshape(-1, rows.shape[1])
    weights = np.linalg.eigvalsh(stacked.conj().T @ stacked)
    return found, np.mean(weights < THRESHOLD * weights.mean())


@pytest.mark.parametrize(
    ("group", "expected"),
    [(Shifts(1.0), 0), (Shifts(0.1), 0.25), (Flips(), 0.25)],
    ids=["every shift", "short shifts", "no shift"],
)
def test_a_hole_is_unidentified_where_the_group_cannot_bring_it_into_view(group, expected):
    mask = HOLE if group.shifts else abs(np.arange(64) - 35.5) > 12
    found, dense = compared(operators.inpainting(mask), np.eye(64)[mask], group)
    assert dense == pytest.approx(expected, abs=0.02)
    assert found.share == pytest.approx(dense, abs=0.04)
    # Estimates of one there may miss signals as strong by a mean square of two.
    assert 2 * found.share <= found.mse + 1e-6 < 3 * found.share + 1e-5


def test_short_shifts_and_tilts_identify_part_of_what_mri_misses():
    # On a much smaller image, what a tilt wraps around leaks weight to every frequency.
    down, across = np.indices((24, 24)) / 24
    maps = np.stack([np.cos(down + across), 1j * np.sin(down + across)], -1)
    lines = abs(np.arange(24) - 12) < 4
    # Whole lines along the first axis leave only the transform along the second.
    fourier = np.kron(np.eye(24), np.fft.fftshift(np.fft.fft(np.eye(24)), 0)[lines])
    rows = np.complex64(np.vstack([fourier * each.ravel() for each in np.moveaxis(maps, -1, 0)]))
    found, dense = compared(operators.mri(maps, lines), rows, Shifts(0.1) * Tilts())
    assert found.share == pytest.approx(dense, abs=0.05)
    assert 0.3 < dense < 0.45  # Without tilts, about 17 lines of 24.
