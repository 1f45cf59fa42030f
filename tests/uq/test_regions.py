"""Intervals for linear functionals, against dense matrices and Monte Carlo."""

import jax
import numpy as np
import pytest
from scipy import ndimage

from ssluq import InputError, Observation, noise, operators, uq
from ssluq.data import coil_maps
from ssluq.operators.lines import as_kspace, as_lines
from ssluq.uq import Functionals
from ssluq.uq.calibration.draws import ErrorField
from ssluq.uq.regions.probing import quadratic_forms

KEY, SHAPE = jax.random.key(0), (24, 28)
LABELS = np.kron(np.arange(1, 43).reshape(6, 7), np.ones((4, 4), int))
MEANS = Functionals.means(LABELS)
TRUTH = np.float32(5 + ndimage.gaussian_filter(np.random.default_rng(0).normal(size=SHAPE), 1) * 9)


def white(spread, shape=SHAPE):
    return ErrorField(np.full(shape, spread, np.float32), np.zeros(0, np.float32))


def test_functionals_are_sums_means_and_differences():
    labels = np.array([[0, 7, 7], [3, 3, 3]])
    x = np.array([[100.0, 1, 3], [4, 5, 9]])
    np.testing.assert_allclose(Functionals.sums(labels)(x), [18, 4])
    means = Functionals.means(labels)
    np.testing.assert_allclose((means - means[1])(x), [4, 0])
    np.testing.assert_allclose(Functionals.of([x])(x), [np.sum(x**2)])
    coloured = np.stack([x, 2 * x], -1)
    np.testing.assert_allclose(means.by_channel(coloured.shape)(coloured), [6, 12, 2, 4])
    with pytest.raises(InputError, match="integers"):
        Functionals.sums(x)


def test_a_profile_interpolates_along_a_bent_line():
    x = np.random.default_rng(0).normal(size=SHAPE)
    profile = Functionals.profile(SHAPE, [(2, 3), (5, 7), (5, 9.5)])
    places = [[*np.linspace(2, 5, 6), 5, 5], [*np.linspace(3, 7, 6), 8, 9]]
    np.testing.assert_allclose(profile(x), ndimage.map_coordinates(x, places, order=1))
    wide = Functionals.profile(SHAPE, [(4, 0), (4, 27)], width=3)
    np.testing.assert_allclose(wide(x), x[3:6].mean(0))


def test_a_ring_leaves_out_other_regions_unless_they_fill_it():
    labels = np.zeros((9, 9), int)
    labels[4, 4], labels[4, 5] = 1, 2
    ring = Functionals.sums(labels).surroundings().matrix.toarray()[0].reshape(9, 9)
    distances = np.hypot(*(np.indices((9, 9)) - 4))
    np.testing.assert_allclose(ring, ((distances <= 2) & (labels == 0)) / 11)
    np.testing.assert_allclose(MEANS.surroundings()(np.ones(SHAPE)), 1)


def test_probing_is_exact_for_a_local_map_in_a_few_products():
    calls = []

    def blur(x):
        calls.append(x)
        return ndimage.uniform_filter(x, 3)

    found, count = quadratic_forms(MEANS, blur, 1, 2), len(calls)
    dense = MEANS.matrix.toarray().reshape(-1, *SHAPE)
    np.testing.assert_allclose(found, [np.vdot(w, blur(w)) for w in dense], rtol=1e-5)
    assert count == 4


@pytest.mark.parametrize(
    "model",
    [
        noise.PoissonGaussian(0.3, 0.5, -9.0),
        noise.Correlated(noise.Gaussian(2.0), operators.gaussian_kernel(0.6)),
        noise.Striped(noise.Gaussian(1.0), 0.7, 0.4),
    ],
)
def test_in_denoising_it_is_the_raw_mean_with_its_exact_variance(model):
    draws = jax.vmap(model.sample, (0, None))(jax.random.split(KEY, 3000), TRUTH)
    observation = Observation(draws[0], operators.identity(SHAPE), model)
    functionals = Functionals.join([MEANS, MEANS - MEANS[0]])
    found = uq.measure(KEY, observation, TRUTH * 0.9, functionals)
    np.testing.assert_allclose(found.value, functionals(draws[0]), atol=1e-4)
    scatter = np.std(functionals.matrix @ np.reshape(draws, (3000, -1)).T, 1)
    np.testing.assert_allclose(found.stderr, scatter, rtol=0.08, atol=1e-9)


def lines(random):
    mask = np.broadcast_to((np.arange(28) % 2 == 0) | (abs(np.arange(28) - 14) < 3), SHAPE)
    maps = np.asarray(coil_maps(KEY, SHAPE, 3))
    return as_lines(np.zeros_like(maps), maps, mask)[1]


OPERATORS = {
    "holes": lambda random: operators.inpainting(random.random(SHAPE) < 0.5),
    "blur": lambda _: operators.blur(operators.gaussian_kernel(1.0), SHAPE),
    "mri": lines,
}


@pytest.mark.parametrize("name", OPERATORS)
def test_through_an_operator_it_covers_an_error_that_is_shaped_like_the_regions(name):
    random, covered = np.random.default_rng(1), []
    A = OPERATORS[name](random)
    means = MEANS.by_channel(A.shape)
    for key in jax.random.split(KEY, 6):
        x = np.float32(3 * random.normal(size=A.shape))
        lost = (means.matrix.T @ random.normal(0, 8, len(means))).reshape(A.shape)
        estimate = x + lost + random.normal(0, 0.5, A.shape)
        observation = Observation.simulate(key, x, A, noise.Gaussian(0.3))
        lower, upper = uq.measure(key, observation, estimate, means, white(0.5, A.shape)).interval()
        covered.append((lower <= means(x)) & (means(x) <= upper))
        # The estimate's own regions are off by about 0.5.
        assert np.median(upper - lower) < 0.7
    assert 0.85 < np.mean(covered) < 0.98


def test_a_region_that_is_not_seen_gets_a_wide_interval():
    A = operators.inpainting(LABELS != 9)
    observation = Observation.simulate(KEY, TRUTH, A, noise.Gaussian(0.1))
    found = uq.measure(KEY, observation, TRUTH, MEANS, white(0.1))
    assert found.seen[8] == 0 and found.stderr[8] > TRUTH.std() and np.isfinite(found.value).all()
    np.testing.assert_allclose(np.delete(found.stderr, 8), 0.1 / 4, rtol=1e-4)
    with pytest.raises(InputError, match="needs `errors`"):
        uq.measure(KEY, observation, TRUTH, MEANS)


def test_recovery_is_that_of_a_linear_estimator():
    A = operators.blur(operators.gaussian_kernel(0.6), SHAPE)
    observation = Observation.simulate(KEY, TRUTH, A, noise.Gaussian(0.1))
    apart = MEANS[[0, 2, 17, 33]]
    found = uq.recovery(KEY, lambda _, each: 0.8 * each.y, observation, apart)
    dense = np.float32(apart.matrix.toarray().reshape(-1, *SHAPE))
    np.testing.assert_allclose(found, [0.8 * np.vdot(w, A(w)) / np.vdot(w, w) for w in dense], 1e-4)


@pytest.mark.parametrize("name", ["blur", "mri"])
def test_a_prepared_inverse_is_the_damped_pseudoinverse(name):
    random = np.random.default_rng(0)
    A = OPERATORS[name](random)
    A = A.restrict(~A.split(KEY, 0.2))
    y = np.float32(random.normal(size=A.output_shape))
    np.testing.assert_allclose(A.inverse(0.05)(A, y), A.solve(y, 0.05, 500).x, atol=5e-3)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_lines_turn_back_into_their_kspace(is_transposed):
    random = np.random.default_rng(0)
    mask = np.broadcast_to(random.random(9) < 0.5, (6, 9))
    mask = mask.T if is_transposed else mask
    kspace = mask[..., None] * (random.normal(size=(*mask.shape, 2, 2)) @ [1, 1j])
    np.testing.assert_allclose(as_kspace(*as_lines(kspace, kspace, mask), mask), kspace, atol=1e-12)
