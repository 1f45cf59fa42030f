import numpy as np
from numpy.testing import assert_allclose

from experiments.compressive_sensing import Pairs
from ssluq import operators


def test_both_halves_of_a_training_pair_measure_the_same_window():
    random = np.random.default_rng(0)
    images = random.normal(size=(3, 180, 180)).astype(np.float32)
    phi = np.linalg.qr(random.normal(size=(33**2, 2)))[0].T
    pairs = Pairs(random, images, operators.block_sensing(phi, (180, 180)))
    for index in np.arange(18) % 3:
        *observations, place = pairs.draw(random, index)
        for each in observations:
            assert_allclose(each.y, each.operator(images[index][place]), atol=1e-4)
