import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

from ssluq import Batch, Grid, InputError, operators
from ssluq.compiling import quick_jit
from ssluq.noise import (
    Correlated,
    Gaussian,
    Mixed,
    Poisson,
    PoissonGaussian,
    Quadratic,
    Rician,
    Striped,
    Varying,
)

CLEAN = np.linspace(2, 9, 4 * 3 * 2, dtype=np.float32).reshape(4, 3, 2)
KERNEL = jnp.array([[0.0, 1.0, 0.5], [2.0, 3.0, 0.0], [0.0, -1.0, 0.0]])
MODELS = {
    "gaussian": Gaussian(jnp.array([0.5, 2.0])),
    "few and many photons": Poisson(np.array([0.5, 1e-4])),
    "poisson-gaussian": PoissonGaussian(np.array([0.0, 2.0]), 1.5, 1.0),
    "correlated": Correlated(PoissonGaussian(0.5, 1.0), KERNEL),
    "mixed": Mixed(Gaussian(2.0), jnp.array([[1.0, 0.0], [0.6, 0.8]])),
    "striped": Striped(Gaussian(1.0), 0.7, 0.4),
    "varying": Varying(Poisson(0.5), np.arange(1.0, 9).reshape(2, 2, 2)),
}


@jax.jit
def dense_covariance(noise):
    basis = np.eye(CLEAN.size).reshape(-1, *CLEAN.shape)
    return jax.vmap(lambda v: noise.covariance(CLEAN, v).ravel())(basis)


@jax.jit
def draws_and_covariance(noise, keys):
    return jax.vmap(lambda key: noise.sample(key, jnp.asarray(CLEAN)))(keys), dense_covariance(
        noise
    )


@pytest.mark.parametrize("name", MODELS)
def test_samples_have_the_stated_mean_and_covariance(name):
    noise, keys = MODELS[name], jax.random.split(jax.random.key(0), 8000)
    draws, covariance = jax.device_get(draws_and_covariance(noise, keys))
    std = np.sqrt(covariance.diagonal())
    draws = (draws - CLEAN).reshape(len(keys), -1) / std
    np.testing.assert_allclose(draws.mean(axis=0), 0, atol=0.05)
    np.testing.assert_allclose(np.cov(draws.T), covariance / np.outer(std, std), atol=0.08)


def test_correlated_covariance_matches_a_dense_circulant():
    taps = np.asarray(KERNEL) / np.linalg.norm(KERNEL)
    shift = lambda size, by: np.roll(np.eye(size), by, axis=1)
    root = sum(taps[i, j] * np.kron(shift(4, i - 1), shift(3, j - 1)) for i, j in np.ndindex(3, 3))
    std = np.sqrt(0.5 * np.ravel(CLEAN) + 1)
    expected = np.outer(std, std) * np.kron(root @ root.T, np.eye(2))
    np.testing.assert_allclose(dense_covariance(MODELS["correlated"]), expected, atol=1e-5)
    assert MODELS["correlated"].radius == 2


@pytest.mark.parametrize(
    ("shape", "axes"), [((7,), "X"), ((4, 3, 5), "ZYX"), ((4, 3, 5, 2), "TYXC")]
)
def test_correlated_noise_is_scipys_filter_on_any_grid(shape, axes):
    rng, grid = np.random.default_rng(0), Grid(axes)
    kernel, white = rng.normal(size=(3, 1, 3)[: grid.rank]), rng.normal(size=shape)
    found = jax.jit(Correlated.colour)(Correlated(Gaussian(1.0), kernel, grid), white)
    expected = ndimage.correlate(white, np.expand_dims(kernel, grid.channels), mode="wrap")
    np.testing.assert_allclose(found, expected / np.linalg.norm(kernel), atol=1e-5)


@pytest.mark.parametrize("shape", [(5, 4), (5, 4, 3)])
def test_a_varying_level_is_interpolated_along_every_axis_and_in_any_window(shape):
    places = np.random.default_rng(0).random((2, 3, 2)[: len(shape)])
    noise, expected = (
        Varying(Gaussian(1.0), places[..., None]),
        ndimage.zoom(places, np.divide(shape, places.shape), order=1),
    )
    np.testing.assert_allclose(jax.jit(noise.variance)(np.ones(shape)), expected, atol=1e-6)
    window = (slice(1, 3),) * len(shape)
    np.testing.assert_allclose(
        noise.window(0, window, shape).places[..., 0], expected[window], atol=1e-6
    )


@pytest.mark.parametrize("name", ["correlated", "striped", "varying"])
def test_the_noise_of_an_image_is_refused_for_a_volume(name):
    volume, noise = operators.identity(CLEAN.shape, Grid("ZYX")), Rician(MODELS[name])
    with pytest.raises(InputError, match=r"spans 2 axes .* ZYX"):
        jax.eval_shape(lambda: Batch.of(CLEAN[None], volume, noise))


def test_variance_of_a_noisy_value_is_unbiased_even_below_the_offset():
    noise, clean = PoissonGaussian(2.0, 3.0, 1.0), np.full(100_000, 1.5)
    rng = np.random.default_rng(0)
    noisy = 1 + 2 * rng.poisson((clean - 1) / 2) + rng.normal(0, 3, clean.shape)
    assert noise.variance(noisy).mean() == pytest.approx(10, 0.01)


def test_speckle_has_an_unbiased_variance():
    noisy = 10 * np.random.default_rng(0).gamma(4, 1 / 4, 200_000)
    assert Quadratic(0.0, 0.0, 1 / 4).variance(noisy).mean() == pytest.approx(25, rel=0.01)


@quick_jit
def rician_moments(noise, y):
    mean = y.mean()
    return noise.variance(y), noise.stein_weight(y, mean), noise.std(mean), noise.signal(mean)


@pytest.mark.parametrize("signal", [0.0, 2.0, 5.0, 40.0])
def test_rician_noise_matches_simulated_magnitudes(signal):
    real, imaginary = 2 * np.random.default_rng(0).normal(size=(2, 400_000))
    noise, y = Rician(Gaussian(2.0)), np.hypot(signal + real, imaginary)
    variance, weight, std, found = jax.device_get(rician_moments(noise, y))
    assert variance.mean() == pytest.approx(y.var(), rel=0.035)
    assert np.mean(weight * np.cos(y)) == pytest.approx(np.cov(y, np.sin(y))[0, 1], abs=0.02)
    assert std == pytest.approx(y.std(), rel=0.01)
    assert found == pytest.approx(signal, abs=0.03 if signal else 0.2)


def test_changing_sigma_does_not_recompile():
    traces = []
    variance = jax.jit(lambda noise: traces.append(1) or noise.variance(CLEAN))
    assert [float(variance(Gaussian(sigma)).mean()) for sigma in (1.0, 2.0)] == [1, 4]
    assert len(traces) == 1
