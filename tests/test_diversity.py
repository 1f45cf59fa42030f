import jax
import numpy as np
import pytest

from ssluq import Batch, Observation, diversity, operators
from ssluq.groups import Group, Shifts
from ssluq.noise import Gaussian

RNG = np.random.default_rng(0)
measured_share = jax.jit(
    lambda *arguments: diversity.measured_share(jax.random.key(0), *arguments, probes=64)
)


def family(members):
    return Batch.stack([Observation(np.zeros(A.output_shape), A, Gaussian(0.0)) for A in members])


def matrices(rows):
    return family([operators.dense.Matrix(a, 1.0, shape=(48,)) for a in rows])


@pytest.mark.parametrize("rank", [12, 40, 48])
def test_it_is_the_rank_of_the_dense_matrix(rank):
    rows = RNG.normal(size=(32, 6, rank)) @ np.linalg.qr(RNG.normal(size=(48, 48)))[0][:rank]
    share = measured_share(matrices(rows), Group())
    assert share == pytest.approx(np.linalg.matrix_rank(rows.reshape(-1, 48)) / 48, abs=0.03)
    assert (share >= diversity.FULL) == (rank == 48)


def test_shifts_make_one_mask_diverse_but_not_one_blur():
    masked = family([operators.inpainting(RNG.random((5, 10)) < 0.5)] * 16)
    assert measured_share(masked, Group()) < 0.7 < diversity.FULL < measured_share(masked, Shifts())
    # The mean of two neighbours along an even side removes one column of frequencies in ten.
    blurred = family([operators.blur(np.ones((1, 2)) / 2, (5, 10))] * 16)
    assert measured_share(blurred, Shifts()) == pytest.approx(0.9, abs=0.02)
