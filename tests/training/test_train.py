import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

from ssluq import Batch, methods, operators
from ssluq.data import piecewise_smooth
from ssluq.networks import ResNet, Unrolled
from ssluq.noise import Gaussian
from ssluq.training import Trainer, diverged, train

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)


class Gain(nn.Module):
    @nn.compact
    def __call__(self, observation):
        return nn.Dense(1, False, kernel_init=nn.initializers.ones)(observation.y[..., None])[
            ..., 0
        ]


def gain(model):
    return np.ravel(model.net.params["Dense_0"]["kernel"])


def test_self_supervised_training_beats_the_pseudoinverse_on_new_signals():
    trainer = Trainer(methods.SSDU(), Unrolled(ResNet(8, 0), stages=2))
    mask = np.random.default_rng(0).permutation(32) < 20

    @jax.jit
    def run():
        signals = jax.vmap(lambda key: piecewise_smooth(key, 32))(jax.random.split(KEY, 300))
        data = Batch.simulate(jax.random.key(1), signals, operators.inpainting(mask), Gaussian(0.1))
        model, losses = train(KEY, trainer, data.take(slice(200)), steps=250)
        test = data.take(slice(200, None))
        errors = [
            jnp.mean((x - signals[200:]) ** 2) for x in (test.map(model, KEY), test.stacked.y)
        ]
        return *errors, diverged(losses, data)

    error, pinv_error, failed = jax.device_get(run())
    assert error < 0.4 * pinv_error and not failed


def test_sure_learns_the_wiener_gain_for_each_vmapped_noise_level():
    signals, noise = RNG.normal(size=(2, 500, 16))

    def learn(sigma):
        data = Batch.of(signals + sigma * noise, operators.identity(16), Gaussian(sigma))
        return train(KEY, Trainer(methods.SURE(), Gain()), data, steps=200)[0]

    gains = gain(jax.jit(jax.vmap(learn))(np.array([0.5, 1.0])))
    assert gains == pytest.approx([0.8, 0.5], abs=0.035)  # The sample's power is known to 1.6%.


@pytest.mark.parametrize("orthogonalise", [False, True])
def test_supervised_training_on_images_pairs_each_observation_with_its_target(orthogonalise):
    ys = RNG.normal(size=(20, 3, 4)).astype(np.float32)
    trainer = Trainer(methods.Supervised(), Gain(), 0.1, orthogonalise=orthogonalise)
    data = Batch.of(ys, operators.identity((3, 4)), Gaussian(1.0))
    model, losses = train(KEY, trainer, data, 0.4 * ys, steps=100)
    assert losses.shape == (100,)
    assert gain(model) == pytest.approx(0.4, abs=0.02)


def has_diverged(losses, unmeasured=0.0):
    operator = operators.inpainting(np.array([True, True, False]))
    data = Batch.of(np.array([[1.0, -1.0, unmeasured]]), operator, Gaussian(0.1))
    return bool(jax.jit(diverged)(losses, data))


def test_diverged_flags_nans_and_blow_ups_but_not_a_negative_or_level_loss():
    assert has_diverged(np.append(np.ones(19), np.nan))
    assert has_diverged(np.linspace(1, 5, 20))
    assert not has_diverged(np.linspace(1, -0.2, 20))
    assert not has_diverged(np.linspace(1, 1.1, 20))


def test_diverged_ignores_unmeasured_entries():
    assert not has_diverged(np.linspace(1, 0, 20), unmeasured=np.nan)
    assert has_diverged(np.linspace(1, 5, 20), unmeasured=1e3)
