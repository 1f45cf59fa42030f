"""What `Starting` guarantees by its form, and what its shipped weights can do."""

from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

from ssluq import InputError, Observation, noise, operators, training
from ssluq.networks import Net, Starting
from ssluq.networks.starting import features, shipped
from tests.reconstruction.jobs import scene

KEY, RANDOM = jax.random.key(0), np.random.default_rng(0)
Y = np.float32(RANDOM.poisson(5, (9, 14, 2)))


@pytest.fixture(scope="module")
def net():
    blank = jax.eval_shape(lambda: Net.init(KEY, Starting(), observed(Y)))
    return jax.tree.map(lambda leaf: np.float32(RANDOM.normal(0, 0.03, leaf.shape)), blank)


def observed(y, gain=1.0, offset=0.0):
    return Observation(y, operators.identity(y.shape), noise.PoissonGaussian(gain, 0.0, offset))


def test_denoising_follows_the_units_and_the_order_of_channels(net):
    denoise = jax.jit(Net.__call__)
    image = denoise(net, observed(Y))
    assert np.abs(image - Y).mean() > 0.01
    assert_allclose(denoise(net, observed(1e4 * Y + 3e4, 1e4, 3e4)), 1e4 * image + 3e4, rtol=1e-4)
    assert_allclose(denoise(net, observed(Y[..., ::-1])), image[..., ::-1], atol=1e-4)


def test_the_same_weights_take_a_blur_and_mri(net):
    blur = operators.blur(operators.gaussian_kernel(1.0), (12, 17))
    for operator in (blur, operators.mri(np.ones((10, 12, 3)))):
        observation = Observation(np.zeros(operator.output_shape), operator, noise.Gaussian(1.0))
        assert jax.eval_shape(Net.__call__, net, observation).shape == operator.shape


def test_the_shipped_weights_are_small_plain_arrays_of_this_network(tmp_path):
    path = Path(shipped.__file__).with_name("weights.npz")
    assert path.stat().st_size < 4e6
    fresh = jax.eval_shape(lambda: Net.init(KEY, Starting(pretrained=False), observed(Y))).params
    params = Net.init(KEY, Starting(), observed(Y)).params
    assert jax.tree.map(np.shape, params) == jax.tree.map(np.shape, fresh)
    shipped.export_starting(params, tmp_path / "again.npz")
    with np.load(path, allow_pickle=False) as first, np.load(tmp_path / "again.npz") as again:
        assert all(np.array_equal(first[name], again[name]) for name in {*first, *again})


def test_one_line_denoises_better_than_any_filter_and_foresees_its_error():
    clean = np.float32(scene(0, (90, 75)))
    y = np.float32(RANDOM.normal(clean, 0.08))
    observation = Observation(y, operators.identity(y.shape), noise.Gaussian(0.08))
    image, spread = jax.jit(Net.with_spread)(training.starting().net, observation)
    filtered = [ndimage.gaussian_filter(y, width) for width in np.arange(0.5, 3, 0.1)]
    assert np.mean((image - clean) ** 2) < 0.8 * np.mean((filtered - clean) ** 2, (1, 2)).min()
    errors, doubtful = np.abs(image - clean), spread > np.median(spread)
    assert errors[doubtful].mean() > 1.5 * errors[~doubtful].mean()
    assert spread.mean() == pytest.approx(errors.mean(), rel=0.35)


def test_a_signal_is_refused():
    observation = Observation(np.zeros(32), operators.identity(32), noise.Gaussian(1.0))
    with pytest.raises(InputError, match="Starting"):
        training.starting()(KEY, observation)


def test_the_context_stays_bounded_where_the_centre_is_barely_measured():
    kept = np.zeros((16, 16), bool)
    kept[8, 11] = True
    blur = operators.blur(operators.gaussian_kernel(1.0), kept.shape).restrict(kept)
    assert np.abs(features.spread(blur.normal, kept.shape)).max() <= 1
