"""Each loss and inference rule against its closed form, with a matrix in place of a network."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from numpy.testing import assert_allclose
from scipy import ndimage

from ssluq import Grid, InputError, Observation, methods, operators, uq
from ssluq.groups import Group, Shifts
from ssluq.methods.neighbor2neighbor import neighbours
from ssluq.methods.splitting import partition
from ssluq.networks import Net
from ssluq.noise import Gaussian, Poisson

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
SIGMA, DRAWS = 0.5, 4000
KEEP = np.arange(6) != 2
FULL = RNG.normal(size=(6, 8)) / 2
A, Y = FULL * KEEP[:, None], RNG.normal(size=6) * KEEP
W = RNG.normal(size=(8, 6)) / 3 * KEEP
SQUARE, NOISY = RNG.normal(size=(10, 10)) / 3, RNG.normal(size=10)
# The entry that is not measured holds a NaN, which must reach no loss, gradient or estimate.
SENSED = Observation(
    np.where(KEEP, Y, np.nan),
    jax.jit(operators.matrix)(FULL).replace(mask=KEEP),
    Gaussian(SIGMA),
)
DENOISED = Observation(NOISY, operators.identity(10), Gaussian(SIGMA))


class Linear(nn.Module):
    """W y. It reads whatever it is given, hidden or not, and takes NaN as zero."""

    def __call__(self, observation):
        return self.get_variable("params", "w") @ jnp.nan_to_num(observation.y)


class Backprojected(nn.Module):
    """W Aᵀy, which follows the operator."""

    def __call__(self, observation):
        return self.get_variable("params", "w") @ observation.operator.adjoint(observation.y)


def net(w, module=Linear, multiplier=0.0):
    return Net(module(), {"w": w}, multiplier)


def draw(function, network, observation, count=DRAWS):
    many = jax.vmap(function, (None, 0, None))
    run = jax.jit(lambda network, each: many(network, jax.random.split(KEY, count), each))
    return jax.device_get(run(network, observation))


def losses(method, network, observation):
    """Draws of the loss, and of its gradient in W."""
    values, gradients = draw(jax.value_and_grad(method.loss), network, observation)
    assert np.isfinite(gradients.params["w"]).all()
    return values, gradients.params["w"]


def assert_mean(draws, expected):
    error = abs(draws.mean(0, float) - expected)
    assert np.all(error <= 4 * draws.std(0) / np.sqrt(len(draws)) + 1e-5), error.max()


def square(x):
    return np.sum(np.square(x))


MISFIT, TRACE = square(A @ W @ Y - Y) / 5, np.trace(A @ W) / 5
SURE = MISFIT - SIGMA**2 + 2 * SIGMA**2 * TRACE
SURE_GRADIENT = 2 * A.T @ (np.outer(A @ W @ Y - Y, Y) + SIGMA**2 * np.eye(6)) / 5


@pytest.mark.parametrize("method", [methods.SURE(), methods.SUGAR()], ids=repr)
def test_sure_has_steins_value_and_gradient_on_average(method):
    values, gradients = losses(method, net(W), SENSED)
    assert_mean(values, SURE)
    assert_mean(gradients, SURE_GRADIENT)


def test_antithetic_r2r_is_sure_plus_the_noise_of_its_step():
    values = draw(methods.AntitheticR2R(step=0.5, share=0.0).loss, net(W), SENSED)
    assert_mean(values, SURE + (0.5 * SIGMA) ** 2 * square(A @ W) / 5)


def test_unsure_descent_raises_the_multiplier_while_the_divergence_is_positive():
    method, w = methods.UNSURE(speed=2.0), 0.6 * np.eye(10)
    both = lambda *given: (jax.value_and_grad(method.loss)(*given), method.validation_loss(*given))
    (value, gradient), validation = draw(both, net(w, multiplier=0.5), DENOISED, 1)
    misfit, penalty = 0.16 * np.mean(NOISY**2), 2 * SIGMA**2 * 0.6
    eta = np.exp(3 * np.tanh(1 / 3))
    assert_allclose(value, misfit + eta * penalty, rtol=1e-5)
    assert_allclose(gradient.multiplier, -2 * eta * penalty / np.cosh(1 / 3) ** 2, rtol=1e-5)
    assert_allclose(validation, misfit - SIGMA**2 + penalty, rtol=1e-5)


def test_r2r_is_sure_at_the_input_noise_plus_a_constant():
    values, _ = losses(methods.R2R(alpha=0.2), net(W), SENSED)
    assert_mean(values, SURE + SIGMA**2 * (square(A @ W) / 5 / 4 + 1 + 4))


def test_r2r_averages_its_draws_at_inference():
    estimates = draw(methods.R2R(alpha=0.2, draws=3).reconstruct, net(W), SENSED)
    assert_mean(estimates, W @ Y)
    assert_mean((estimates - W @ Y) ** 2, SIGMA**2 / 4 / 3 * (W**2).sum(1))


def test_noisier2noise_predicts_y_from_a_noisier_copy():
    values, _ = losses(methods.Noisier2Noise(alpha=1.5), net(W), SENSED)
    assert_mean(values, MISFIT + (1.5 * SIGMA) ** 2 * square(A @ W) / 5)


def test_noisier2noise_turns_its_minimiser_into_the_posterior_mean_given_z():
    # For a white prior the minimiser is E[y|z], and the correction must give E[x|z] at z = y.
    signal = A @ A.T
    inverse = np.linalg.inv(signal + SIGMA**2 * (1 + 1.5**2) * np.eye(6))
    minimiser = np.linalg.pinv(A) @ (signal + SIGMA**2 * np.eye(6)) @ inverse
    (estimate,) = draw(methods.Noisier2Noise(alpha=1.5).reconstruct, net(minimiser), SENSED, 1)
    assert_allclose(estimate, A.T @ inverse @ Y, atol=1e-4)


def test_ei_adds_the_error_on_moved_copies_and_holds_the_copies_fixed():
    values, gradients = losses(methods.EI(Shifts(), weight=2.0), net(W), SENSED)
    copies = np.stack([np.roll(W @ Y, shift) for shift in range(8)], 1)
    misses = W @ A @ copies - copies
    assert_mean(values, SURE + 2 * (np.mean(misses**2) + SIGMA**2 * square(W) / 8))
    equivariance = 2 * (misses @ (A @ copies).T / 8 + SIGMA**2 * W) / 8
    assert_mean(gradients, SURE_GRADIENT + 2 * equivariance)


def hidden_error(hidden):
    return np.mean((A @ W @ (Y * ~hidden) - Y)[hidden] ** 2) if hidden.any() else 0.0


def test_noise2self_scores_one_part_at_a_time_with_that_part_hidden():
    values, _ = losses(methods.Noise2Self(parts=3), net(W), SENSED)
    expected = np.array([hidden_error(KEEP & (np.arange(6) % 3 == part)) for part in range(3)])
    matches = np.isclose(values[:, None], expected, rtol=1e-4)
    assert matches.any(1).all()
    assert_mean(matches, 1 / 3)


def test_ssdu_scores_exactly_the_entries_that_never_reach_the_network():
    values, gradients = losses(methods.SSDU(share=0.5), net(W), SENSED)
    hidden = ~gradients.any(1) & KEEP
    assert_allclose(values[:50], [hidden_error(each) for each in hidden[:50]], rtol=1e-3)
    # When the draw would hide nothing, one entry is hidden.
    assert_mean(hidden[:, KEEP], 0.5 + 0.5**5 / 5)


def test_noise2self_denoises_each_entry_without_its_own_part():
    (estimate,) = draw(methods.Noise2Self().reconstruct, net(SQUARE), DENOISED, 1)
    part = np.arange(10) % 5
    assert_allclose(estimate, (SQUARE * (part[:, None] != part)) @ NOISY, atol=1e-5)


def test_invariant_noise2self_is_blind_through_any_operator():
    method = methods.Noise2Self(parts=3, invariant=True)
    (estimate,) = draw(method.reconstruct, net(W), SENSED, 1)
    part = np.arange(6) % 3
    assert_allclose(A @ estimate, (A @ W * (part[:, None] != part)) @ Y, atol=1e-4)


def test_ssdu_denoising_never_uses_an_output_whose_own_pixel_was_visible():
    # Those outputs are never trained. This network leaves them as noisy as they came.
    estimates = draw(methods.SSDU().reconstruct, net(np.eye(10)), DENOISED, 100)
    assert np.mean(abs(estimates) > 1e-5) == 0


@pytest.mark.parametrize("name", ["noise2self", "ssdu", "ei", "sure", "unsure", "supervised"])
def test_plain_methods_infer_from_all_of_y(name):
    method = methods.BY_NAME[name]
    assert method.is_plain(SENSED.operator)
    assert_allclose(jax.jit(method.reconstruct)(net(W), KEY, SENSED), W @ Y, atol=1e-5)


def conjugates(w):
    return [np.roll(w, (shift, shift), (0, 1)) for shift in range(len(w))]


def test_equivariant_splitting_averages_the_network_over_the_group():
    method = methods.EquivariantSplitting(Shifts())
    estimates = draw(method.reconstruct, net(SQUARE, Backprojected), DENOISED)
    assert_mean(estimates, np.mean(conjugates(SQUARE), 0) @ NOISY)


def test_equivariant_splitting_scores_hidden_entries_plainly_and_visible_ones_by_r2r():
    # A share of zero hides exactly one entry, so the expectation is a short sum.
    method = methods.EquivariantSplitting(Shifts(), share=0.0, alpha=0.5)
    values, _ = losses(method, net(SQUARE, Backprojected), DENOISED)
    expected = []
    for w in conjugates(SQUARE):
        for visible in ~np.eye(10, dtype=bool):
            gain = w * visible
            errors = (gain @ NOISY - NOISY) ** 2 + SIGMA**2 * ((gain + np.diag(visible)) ** 2).sum(
                1
            )
            expected.append(errors[~visible].mean() + errors[visible].mean())
    assert_mean(values, np.mean(expected))


@pytest.mark.parametrize(("shape", "axes"), [((9,), "X"), ((5, 7, 2), "YXC"), ((4, 2, 5), "ZYX")])
def test_neighbours_are_adjacent_pixels_of_their_own_cell(shape, axes):
    x, grid = np.arange(np.prod(shape)).reshape(shape), Grid(axes)
    pairs = np.array(draw(lambda _, key, x: neighbours(key, x, grid), None, x, 50))
    first, second = np.moveaxis(np.unravel_index(pairs, shape), 1, 0)
    assert np.all(abs(first - second).sum(0) == 1)
    for axis, cells in enumerate(np.indices(pairs.shape[2:])[: grid.rank]):
        assert np.all(first[axis] // 2 == cells) and np.all(second[axis] // 2 == cells)


class Scaled(nn.Module):
    def __call__(self, observation):
        return self.get_variable("params", "w") * observation.y


def test_neighbor2neighbor_matches_its_formula_and_holds_the_gap_fixed():
    method = methods.Neighbor2Neighbor(gamma=2.0)
    values, gradients = losses(method, net(0.7, Scaled), DENOISED)
    source, target = NOISY, NOISY[np.arange(10) ^ 1]
    d = 0.7 * source - target
    corrected = d - 0.7 * (source - target)
    assert_mean(values, np.mean(d**2 + 2 * corrected**2))
    assert_mean(gradients, np.mean(2 * source * (d + 2 * corrected)))
    assert_mean(draw(method.validation_loss, net(0.7, Scaled), DENOISED), np.mean(d**2))


VOLUME = Observation(
    RNG.normal(size=(4, 4, 6, 2)), operators.identity((4, 4, 6, 2), Grid("ZYXC")), Gaussian(SIGMA)
)


@pytest.mark.parametrize("name", sorted(set(methods.BY_NAME) - {"supervised", "paired"}))
def test_a_method_hands_the_grid_to_its_network_and_its_group(name):
    method, grids = methods.BY_NAME[name], []

    class Recording(Group):
        def apply(self, key, x, grid=None):
            return grids.append(grid) or x

        invert = apply

    class Watching(nn.Module):
        def __call__(self, observation):
            return grids.append(observation.operator.grid) or observation.operator.adjoint(
                observation.y
            )

    if hasattr(method, "group"):
        method = dataclasses.replace(method, group=Recording())
    holed = VOLUME.replace(operator=VOLUME.operator.replace(mask=VOLUME.y > -1))
    for rule in (method.loss, method.reconstruct):
        jax.eval_shape(rule, net(0.0, Watching), KEY, holed)
    assert set(grids) == {Grid("ZYXC")}


@pytest.mark.parametrize(("guard", "reach"), [((0, 1), (0, 0, 1)), ((1, 0, 0), (1, 0, 0))])
def test_a_guard_hides_the_neighbours_along_its_own_axes(guard, reach):
    class Summing(nn.Module):
        def __call__(self, observation):
            return jnp.sum(self.get_variable("params", "w") * observation.y) + 0 * observation.y

    gradient = jax.grad(methods.Noise2Self(11, guard=guard).loss)
    hidden = draw(gradient, net(np.ones(VOLUME.y.shape), Summing), VOLUME, 1).params["w"][0] == 0
    window = np.ones([2 * each + 1 for each in (*reach, 0)])
    parts = np.asarray(jax.jit(partition, static_argnums=1)(VOLUME.operator, 11))
    assert any(np.all(ndimage.binary_dilation(part, window) == hidden) for part in parts)


def test_neighbor2neighbor_refuses_other_operators():
    with pytest.raises(InputError, match="only denoises"):
        methods.Neighbor2Neighbor().loss(net(W), KEY, SENSED)


def test_supervised_loss_is_the_mse():
    loss = jax.jit(methods.Supervised().loss)(net(W), KEY, SENSED, np.ones(8))
    assert loss == pytest.approx(np.mean((W @ Y - 1) ** 2), 1e-5)


@pytest.mark.parametrize("name", sorted(set(methods.BY_NAME) - {"supervised", "paired"}))
def test_self_supervised_losses_refuse_a_clean_target(name):
    with pytest.raises(TypeError, match="positional arguments"):
        methods.BY_NAME[name].loss(net(SQUARE), KEY, DENOISED, NOISY)


def test_sure_of_a_recorrupting_rule_is_finite_where_no_photon_was_counted():
    observation = Observation(np.arange(10.0), operators.identity(10), Poisson())
    estimator = lambda key, each: methods.R2R().reconstruct(net(SQUARE), key, each)
    assert np.isfinite(jax.jit(lambda each: uq.sure(KEY, estimator, each).value)(observation))
