"""`train` with validation, a folder, a clock or an optimiser, on one gain whose best is known."""

import itertools

import jax
import numpy as np
import optax
import pytest
from flax import linen as nn
from numpy.testing import assert_array_equal

from ssluq import Batch, InputError, methods, operators
from ssluq.noise import Gaussian
from ssluq.training import Model, Task, Trainer, train

KEY = jax.random.key(0)


class Gain(nn.Module):
    link: object = None

    @nn.compact
    def __call__(self, observation):
        gain = self.param("gain", nn.initializers.ones, ())
        return (self.link(gain) if self.link else gain) * observation.y


TRAINER = Trainer(methods.SURE(), Gain(), learning_rate=0.05)


def draw(random, scale=1.0):
    """Signal and noise of unit variance, so that the Wiener gain is 0.5."""
    ys = random.normal(0, scale * np.sqrt(2), (8, 32))
    return Batch.of(ys, operators.identity(32), Gaussian(1.0))


def gain(net):
    return float(net.params["gain"])


def task(wanted, draw=draw):
    return Task(draw, lambda net: (gain(net) - wanted) ** 2)


def test_each_network_keeps_the_weights_with_its_lowest_held_out_loss():
    model, losses = train(KEY, TRAINER, [task(0.8), task(1.0), task(0.5)], steps=50)
    assert [gain(net) for net in model.nets] == pytest.approx([0.8, 1, 0.5], abs=0.06)
    assert losses.shape == (50,) and model.history[:, -1, 0].tolist() == [50] * 3
    observation = draw(np.random.default_rng(0))[0]
    mean = np.mean([gain(net) for net in model.nets])
    np.testing.assert_allclose(model(KEY, observation), mean * observation.y, rtol=1e-5)


def test_a_validation_batch_picks_the_weights():
    data = draw(np.random.default_rng(0))
    trainer = Trainer(methods.Supervised(), Gain(), learning_rate=0.05)
    targets = [share * data.stacked.y for share in (0.0, 0.7)]
    model, _ = train(KEY, trainer, data, targets[0], steps=40, validation=(data, targets[1]))
    assert gain(model.net) == pytest.approx(0.7, abs=0.06)


def test_a_killed_run_resumes_to_the_same_end_and_no_other_run_does(tmp_path):
    calls = itertools.count()

    def killed(random):
        if next(calls) == 6:
            raise KeyboardInterrupt
        return draw(random)

    unbroken = train(KEY, TRAINER, task(0.5), steps=6, average=True)
    with pytest.raises(KeyboardInterrupt):
        train(KEY, TRAINER, task(0.5, killed), steps=6, average=True, folder=tmp_path)
    resumed = train(KEY, TRAINER, task(0.5, killed), steps=6, average=True, folder=tmp_path)
    jax.tree.map(assert_array_equal, resumed, unbroken)
    assert [path.name for path in tmp_path.iterdir()] == ["6"]
    with pytest.raises(InputError, match="other settings"):
        train(KEY, TRAINER, task(0.5), steps=7, average=True, folder=tmp_path)


def test_training_recovers_from_nans_at_the_best_weights():
    calls = itertools.count()
    poisoned = task(0.5, lambda random: draw(random, np.nan if next(calls) == 12 else 1.0))
    model, losses = train(KEY, TRAINER, poisoned, steps=100)
    assert np.isnan(losses).any() and np.isnan(model.history[0, 1:, 1]).sum() == 1
    assert gain(model.net) == pytest.approx(0.5, abs=0.05)


def test_the_clock_or_the_steps_end_training_whichever_is_first():
    assert len(train(KEY, TRAINER, task(0.5), minutes=1e-12, steps=1000)[1]) == 20
    assert len(train(KEY, TRAINER, task(0.5), minutes=1e6, steps=33)[1]) == 33
    with pytest.raises(InputError, match="steps or minutes"):
        train(KEY, TRAINER, task(0.5))


@pytest.mark.parametrize("optimiser", [optax.sgd(0.25), optax.lbfgs()])
def test_any_optimiser_is_used_as_it_is(optimiser):
    # The loss is 2(g − 0.3)², so one step at a rate of 1/4 lands on its minimum.
    data = Batch.of(np.full((2, 4), np.sqrt(2)), operators.identity(4), Gaussian(1.0))
    trainer = Trainer(methods.Supervised(), Gain(), optimiser=optimiser)
    model, _ = train(KEY, trainer, data, 0.3 * data.stacked.y, steps=3)
    assert gain(model.net) == pytest.approx(0.3, abs=1e-4)


@pytest.mark.parametrize("deterministic", [None, False, True])
def test_dropout_is_on_in_the_loss_and_off_in_the_model(deterministic):
    class Dropping(nn.Module):
        @nn.compact
        def __call__(self, observation):
            return nn.Dropout(0.5, deterministic=deterministic)(Gain()(observation))

    # Dropout of a half doubles the output's power, which halves the best gain.
    data = draw(np.random.default_rng(0))
    trainer = Trainer(methods.Supervised(), Dropping(), 0.05)
    model, _ = train(KEY, trainer, data, data.stacked.y, steps=150)
    np.testing.assert_allclose(model(KEY, data[0]), 0.5 * data[0].y, rtol=0.06)


def test_batch_statistics_are_refused_with_advice():
    class Normalised(nn.Module):
        @nn.compact
        def __call__(self, observation):
            return nn.BatchNorm(use_running_average=False)(observation.y)

    with pytest.raises(InputError, match=r"batch_stats.*GroupNorm"):
        train(KEY, Trainer(methods.SURE(), Normalised()), draw(np.random.default_rng(0)), steps=1)


def test_a_saved_model_keeps_its_conclusion_and_asks_for_a_function(tmp_path):
    data, network = draw(np.random.default_rng(0)), Gain(nn.sigmoid)
    model, _ = train(KEY, Trainer(methods.SureScore(), network), data, steps=2, minutes=1)
    model.save(tmp_path / "model")
    with pytest.raises(InputError, match="pass network="):
        Model.load(tmp_path / "model")
    loaded = Model.load(tmp_path / "model", network=network)
    assert loaded.method == model.method and loaded.method.widening > 0
    assert_array_equal(loaded(KEY, data[0]), model(KEY, data[0]))


def test_patience_stops_once_no_network_gains_and_a_rerun_stays_stopped(tmp_path):
    def rounds_taken(*wanted, **options):
        tasks = [task(each) for each in wanted]
        model, _ = train(KEY, TRAINER, tasks, steps=40, patience=3, **options)
        return np.isfinite(model.history[0, 1:, 0]).sum()

    assert rounds_taken(1.0, folder=tmp_path) == rounds_taken(1.0, folder=tmp_path) == 3
    assert 5 < rounds_taken(1.0, 0.7) < 20
    with pytest.raises(InputError, match="patience needs a validation"):
        train(KEY, TRAINER, Task(draw), steps=40, patience=3)
