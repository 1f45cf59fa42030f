"""Methods that a user writes: their settings, and their conclusion."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from flax import serialization

from ssluq import Batch, groups, methods, operators, score, settings
from ssluq.noise import Gaussian
from ssluq.training import Trainer, train

KEY = jax.random.key(0)
SIGNALS, NOISE = np.random.default_rng(0).normal(size=(2, 500, 16))


class Gain(nn.Module):
    @nn.compact
    def __call__(self, observation):
        signal = jnp.exp(self.param("log_variance", nn.initializers.zeros, ()))
        return signal / (signal + observation.noise_variance) * observation.y


class Constant(methods.Method):
    def __init__(self, value=0.0):
        self.value = value

    def loss(self, net, key, observation):
        return jnp.sum(jnp.asarray(self.value))


def first_loss(method):
    data = Batch.of(np.ones((2, 2, 2)), operators.identity((2, 2)), Gaussian(1.0))
    return train(KEY, Trainer(method, Gain()), data, steps=1)[1][0]


def test_each_instance_trains_by_its_own_settings_even_after_a_change():
    method = Constant(1.0)
    assert first_loss(method) == 1
    method.value = 2.0
    assert [first_loss(each) for each in (method, Constant(np.ones(3)))] == [2, 3]


@pytest.mark.parametrize("decorate", [lambda kind: kind, dataclasses.dataclass(frozen=True)])
@pytest.mark.parametrize("parent", [methods.SureScore, operators.CameraShake, score.Langevin])
def test_what_an_init_stores_is_compared_shown_and_restored(parent, decorate):
    @decorate
    class Own(parent):
        def __init__(self, extra):
            object.__setattr__(self, "extra", extra)

    assert Own(1) == Own(1) != Own(2) and hash(Own(1)) == hash(Own(1))
    assert repr(Own(2)).endswith("extra=2)")
    assert settings.restored(Own, **settings.of(Own(2))) == Own(2)


def test_a_schedule_keeps_a_subclasss_settings():
    class Own(methods.SureScore):
        def __init__(self, extra=0, **rest):
            super().__init__(**rest)
            self.extra = extra

    assert Own(3).at(0.05).extra == 3


def test_a_dataclass_is_shown_as_saved_studies_know_it():
    assert repr(methods.SSDU()) == "SSDU(share=0.25, averaged=False, splits=12)"


@pytest.mark.parametrize("parent", [groups.Group, operators.Operator])
def test_a_pytree_cannot_take_a_setting_that_jax_would_lose(parent):
    with pytest.raises(TypeError, match="takes turns"):

        class Own(parent):
            def __init__(self, turns=1):
                object.__setattr__(self, "turns", turns)


def test_training_widens_a_prior_by_the_wiener_filters_error_with_or_without_jit():
    def learn(sigma):
        data = Batch.of(SIGNALS + sigma * NOISE, operators.identity(16), Gaussian(sigma))
        return train(KEY, Trainer(methods.SureScore(weight=0.0), Gain()), data, steps=20)[0]

    sigmas = np.array([0.5, 1.0])
    models, model = jax.jit(jax.vmap(learn))(sigmas), learn(0.5)
    assert models.method.widening == pytest.approx(sigmas**2 / (1 + sigmas**2), rel=0.05)
    assert model.method.widening == pytest.approx(float(models.method.widening[0]), rel=1e-3)
    blank = jax.tree.map(np.zeros_like, model)
    assert serialization.from_bytes(blank, serialization.to_bytes(model)).method == model.method
