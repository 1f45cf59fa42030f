import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from ssluq import Observation, methods, networks, operators
from ssluq.noise import Gaussian

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
X, W, SIGMA = RNG.normal(size=6), RNG.normal(size=(6, 6)) / 2, 0.4
FAMILY = RNG.normal(size=(4, 2, 6))
SHAKE = operators.CameraShake(7)


class Backprojected(nn.Module):
    def __call__(self, observation):
        return self.get_variable("params", "w") @ observation.operator.adjoint(observation.y)


NET = networks.Net(Backprojected(), {"w": W}, 0.0)


def expected_loss(method, draw_operator):
    def loss(key):
        keys = jax.random.split(key, (2, 2))
        pair = (Observation.simulate(a, X, draw_operator(b), Gaussian(SIGMA)) for a, b in keys)
        return method.loss(NET, key, *pair)

    values = np.asarray(jax.jit(jax.vmap(loss))(jax.random.split(KEY, 40000)))
    return pytest.approx(float(values.mean()), abs=float(values.std()) / 50)


def supervised_error(thetas, metric):
    """E(x̂ − x)ᵀM(x̂ − x), over the first operator and its noise."""
    terms = [(W @ theta.T @ theta @ X - X, SIGMA * W @ theta.T) for theta in thetas]
    return np.mean([e @ metric @ e + np.trace(n.T @ metric @ n) for e, n in terms])


def from_family(key):
    a = jnp.asarray(FAMILY)[jax.random.randint(key, (), 0, len(FAMILY))]
    return operators.dense.Matrix(a, 1.0, shape=(6,))


@pytest.mark.parametrize("both", [True, False])
def test_expected_swap_loss_is_the_supervised_error_in_the_familys_metric_plus_the_noise(both):
    metric = np.mean([theta.T @ theta for theta in FAMILY], 0) / 2
    wanted = supervised_error(FAMILY, metric) + SIGMA**2
    assert wanted == expected_loss(methods.Paired(both=both), from_family)


def test_with_the_identity_it_is_noise2noise():
    wanted = supervised_error([np.eye(6)], np.eye(6) / 6) + SIGMA**2
    assert wanted == expected_loss(methods.Paired(), lambda _: operators.identity(6))


def test_absolute_swap_and_self_losses_follow_their_formula():
    ys, (a, b) = RNG.normal(size=(2, 2)), FAMILY[:2]
    pair = [
        Observation(y, jax.jit(operators.matrix)(m), Gaussian(SIGMA))
        for y, m in zip(ys, (a, b), strict=True)
    ]
    first, second = W @ a.T @ ys[0], W @ b.T @ ys[1]
    swap = np.abs([b @ first - ys[1], a @ second - ys[0]]).mean()
    own = np.abs([a @ first - ys[0], b @ second - ys[1]]).mean()
    loss = jax.jit(methods.Paired(self_weight=0.3, absolute=True).loss)(NET, KEY, *pair)
    assert loss == pytest.approx(swap + 0.3 * own, 1e-5)


class Blind(nn.Module):
    """A gain for the image, and one kernel for all."""

    def __call__(self, observation):
        return self.estimate(observation.y)[0]

    def estimate(self, y):
        logits = self.get_variable("params", "logits")
        return self.get_variable("params", "gain") * y, nn.softmax(logits, (0, 1))


BLIND = networks.Net(Blind(), {"gain": 0.9, "logits": RNG.normal(size=(7, 7))}, 0.0)
BLURRED = RNG.normal(size=(2, 12, 10))


def blurred_pair(kernel):
    return [Observation(y, SHAKE.operator(kernel, y.shape), Gaussian(0.01)) for y in BLURRED]


def test_blind_training_never_reads_the_true_kernels():
    method = methods.BlindPaired(family=SHAKE, self_weight=1.0)
    run = jax.jit(
        lambda *pair: (
            jax.value_and_grad(method.loss)(BLIND, KEY, *pair),
            method.validation_loss(BLIND, KEY, *pair),
        )
    )
    known, unknown = (run(*blurred_pair(np.full((7, 7), value))) for value in (1 / 49, np.nan))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(unknown))
    jax.tree.map(assert_array_equal, known, unknown)


def test_the_kernel_estimate_learns_from_the_proxy_loss_alone():
    method = methods.BlindPaired(family=SHAKE, self_weight=1.0, parameter_weight=0.0, both=False)
    gradient = jax.jit(jax.grad(method.loss))(BLIND, KEY, *blurred_pair(np.eye(7))).params
    assert gradient["gain"] != 0 and not gradient["logits"].any()


def test_the_proxy_loss_holds_its_target_fixed():
    # With f = g·y and no noise, the loss is ‖g·θt − t‖² for the target t = sg(g·y).
    def extra(gain):
        net = BLIND.replace(params=BLIND.params | {"gain": gain})
        pair = [each.replace(noise=Gaussian(0.0)) for each in blurred_pair(np.eye(7) / 7)]
        with_proxy, without = (methods.Paired(family=f, both=False) for f in (Halving(), None))
        return with_proxy.loss(net, KEY, *pair) - without.loss(net, KEY, *pair)

    power = np.mean((0.9 * BLURRED[0]) ** 2)
    assert_allclose(jax.jit(jax.value_and_grad(extra))(0.9), [0.55**2 * power, -0.55 * power], 1e-4)


class Halving(operators.Family):
    def draw(self, key):
        return jnp.full((1, 1), 0.5)

    def operator(self, theta, shape):
        return operators.blur(theta, shape)


def test_the_blind_deblurrer_starts_as_the_identity_with_a_centred_kernel():
    observation, module = blurred_pair(np.eye(7))[0], networks.BlindDeblurrer((4, 4), kernel_size=7)
    image, kernel = jax.jit(
        lambda: networks.Net.init(KEY, module, observation).estimate(observation.y)
    )()
    assert_allclose(image, observation.y, rtol=1e-6)
    assert kernel.sum() == pytest.approx(1, 1e-5) and kernel.argmax() == 24


def test_two_blurred_copies_give_away_their_kernels():
    image = np.kron(RNG.random((20, 20)), np.ones((3, 3)))
    kernels = np.asarray(jax.jit(jax.vmap(operators.CameraShake(11).draw))(jax.random.split(KEY)))
    blur = lambda kernels: np.stack([ndimage.convolve(image, k, mode="mirror") for k in kernels])
    ys = blur(kernels) + 0.008 * RNG.normal(size=(2, 60, 60))
    found = np.asarray(jax.jit(operators.kernels_of_pair, static_argnums=2)(ys, 0.008, 11))
    assert_allclose(found.sum((1, 2)), 1, atol=1e-3)
    assert np.std(blur(found) - blur(kernels)) < 0.15 * np.std(image - blur(kernels))
