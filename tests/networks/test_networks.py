import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

from ssluq import Grid, InputError, Observation, networks, operators
from ssluq.networks import Cascade, Denoiser, FilterBank, Net, ResNet, UNet, Unrolled
from ssluq.noise import Gaussian, PoissonGaussian

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
MASK = RNG.uniform(size=(5, 7)) < 0.7
TINY = UNet((3, 4), blocks=0)
VOLUME = operators.inpainting(np.stack([MASK, ~MASK]), grid=Grid("ZYX"))


def random_weights(module, *inputs):
    """Fresh networks start as the identity, which would hide most faults."""
    rng = np.random.default_rng(1)
    shapes = jax.eval_shape(lambda: module.init(KEY, *inputs))
    return jax.tree.map(lambda leaf: rng.normal(0, 0.3, leaf.shape).astype(np.float32), shapes)


def bound(module, observation):
    return Net(module, random_weights(module, observation)["params"], 0.0)


CASES = {
    "denoiser, 1-D": (Denoiser(ResNet(3, 1)), operators.inpainting(MASK[0])),
    "denoiser, colour": (Denoiser(TINY), operators.inpainting(MASK, 3)),
    "filter bank, grey": (FilterBank(UNet((3,), 0, 1)), operators.inpainting(MASK)),
    "denoiser, volume": (Denoiser(ResNet(2, 0)), VOLUME),
    "unrolled, 1-D": (Unrolled(ResNet(3, 0)), operators.inpainting(MASK[0])),
    "unrolled, grey": (
        Unrolled(ResNet(3, 0), stages=2, shared=True),
        operators.blur(np.ones((2, 3)) / 6, (5, 7)).replace(mask=MASK),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_odd_sizes_work_and_only_measured_entries_matter(name):
    module, operator = CASES[name]
    y = RNG.uniform(size=operator.shape).astype(np.float32)
    observe = lambda y: Observation(y, operator, PoissonGaussian(0.1, 0.1))
    run = functools.partial(jax.jit(Net.__call__), bound(module, observe(y)))
    x = np.asarray(run(observe(y)))
    assert x.shape == operator.shape and np.isfinite(x).all()
    assert_allclose(run(observe(np.where(operator.mask, y, np.nan))), x)
    assert not np.allclose(run(observe(y + 1)), x)


@pytest.mark.parametrize(
    "name",
    ["BlindDeblurrer", "Cascade", "Denoiser", "FilterBank", "ImageScoreNetwork", "Shrinkage"],
)
def test_a_network_for_images_refuses_a_volume(name):
    observation = Observation(np.zeros(VOLUME.shape), VOLUME, Gaussian(0.1))
    with pytest.raises(InputError, match="is for images"):
        random_weights(getattr(networks, name)(), observation)


def untrained(module, observation):
    return np.asarray(jax.jit(lambda each: Net.init(KEY, module, each)(each))(observation))


def test_an_untrained_denoiser_keeps_measured_entries_and_fills_in_the_rest():
    mask, y = np.array([1, 0, 1, 1, 0, 0, 0], bool), np.array([2.0, 9, 4, 5, 9, 9, 9])
    observation = Observation(y, operators.inpainting(mask), Gaussian(0.1))
    assert_allclose(untrained(Denoiser(ResNet(2, 0)), observation), [2, 3, 4, 5, 5, 0, 0])


def test_an_untrained_unrolled_network_is_iterated_tikhonov():
    a, y = RNG.normal(size=(4, 7)), RNG.normal(size=4)
    observation = Observation(y, jax.jit(operators.matrix)(a), Gaussian(0.5))
    gain, x = a.T @ np.linalg.inv(a @ a.T + 0.25 / 0.1 * np.eye(4)), np.zeros(7)
    for _ in range(3):
        x += gain @ (y - a @ x)
    # The solve adds a floor of 1e-4 to its damping.
    assert_allclose(untrained(Unrolled(ResNet(2, 0), stages=2), observation), x, atol=1e-3)


def test_a_filter_bank_with_zero_weights_blends_scipys_gaussian_filters():
    y, module = RNG.uniform(size=(5, 7, 2)), FilterBank(UNet((2,), 0, 1), (1.2, 2.6))
    observation = Observation(y, operators.inpainting(MASK, 2), Gaussian(0.1))
    net = jax.tree.map(np.zeros_like, bound(module, observation))

    def filtered(width):
        smooth = lambda x: ndimage.gaussian_filter(x, width, mode="constant", axes=(0, 1))
        return smooth(y * MASK[..., None]) / smooth(1.0 * MASK[..., None])

    expected = 0.3 * filtered(1.2) + 0.7 * filtered(2.6)
    assert_allclose(jax.jit(Net.__call__)(net, observation), expected, atol=1e-3)


def body(module, x):
    weights = random_weights(module, x, 2)
    run = jax.jit(lambda weights, x: module.apply(weights, x, 2))
    return lambda x: np.asarray(run(weights, x))


def test_a_1d_resnet_commutes_with_circular_shifts():
    x = RNG.normal(size=(11, 1))
    run = body(ResNet(3, 1), x)
    assert_allclose(run(np.roll(x, 4, 0)), np.roll(run(x), 4, 0), atol=1e-5)


def test_an_image_resnet_has_its_stated_radius():
    x = np.zeros((13, 13, 1))
    run = body(ResNet(3, 1), x)
    before = run(x)
    x[6, 6] = 1
    assert abs(np.argwhere(run(x) != before)[:, :2] - 6).max() == 2 * 1 + 2


def test_a_unet_commutes_with_shifts_by_its_stride_away_from_the_border():
    x = RNG.normal(size=(7, 41, 1))
    run = body(TINY, x)
    mismatch = lambda by: abs(run(np.roll(x, by, 1)) - np.roll(run(x), by, 1))[:, 16:28].max()
    assert TINY.stride == 4
    assert mismatch(4) < 1e-5 and mismatch(2) > 0.01


def test_the_cascade_agrees_with_its_measurements_whatever_its_weights():
    random = np.random.default_rng(0)
    operator = operators.block_sensing(np.linalg.qr(random.normal(size=(16, 5)))[0].T, (8, 13))
    y = random.normal(size=operator.output_shape)
    observation = Observation(y, operator, Gaussian(0.0))

    def run():
        net = Net.init(jax.random.key(0), Cascade(4, 2), observation)
        return jax.tree.map(lambda leaf: leaf + 0.05, net)(observation)

    assert_allclose(operator(jax.jit(run)()), y, atol=1e-3)
    assert_allclose(operator(operator.interpolate(y)), y, atol=1e-4)
