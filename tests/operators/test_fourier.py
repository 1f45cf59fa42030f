import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from ssluq import operators

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("shape", [(6,), (5, 1)])
def test_a_mask_of_lines_acts_as_the_whole_mask_does(shape):
    maps = RNG.normal(size=(5, 6, 2)) + 1j * RNG.normal(size=(5, 6, 2))
    lines, x = np.resize([True, False, True], shape), RNG.normal(size=(5, 6, 2))

    @jax.jit
    def results(mask):
        A = operators.mri(maps, mask)
        return A(x), A.normal(x), A.adjoint(A(x)), A.split(jax.random.key(0), 0.4), A.leverage

    found, expected = results(lines), results(np.broadcast_to(lines, (5, 6)))
    for each in zip(found, expected, strict=True):
        assert_allclose(*each, atol=1e-5)
    assert_allclose(found[1], found[2], atol=1e-5)
