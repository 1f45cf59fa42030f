"""The budget is so short that each round takes exactly one step, whatever the machine."""

import itertools

import jax
import numpy as np
import pytest
from flax import linen as nn
from numpy.testing import assert_array_equal

from ssluq import Batch, Observation, methods, operators
from ssluq.noise import Gaussian
from ssluq.training import Trainer, timed


class Gain(nn.Module):
    @nn.compact
    def __call__(self, observation):
        return self.param("gain", nn.initializers.ones, ()) * observation.y


TRAINER = Trainer(methods.SURE(), Gain(), learning_rate=0.05)


def draw(random, scale=1.0):
    ys = random.normal(0, scale * np.sqrt(2), (8, 32))
    noise = Gaussian(1.0)
    return Batch.stack([Observation(y, operators.identity(32), noise) for y in ys])


def gain(net):
    return float(net.params["gain"])


def task(wanted, draw=draw):
    return timed.Task(draw, lambda net: (gain(net) - wanted) ** 2)


def rounds(tasks, runs=None):
    runs = runs or [timed.start(jax.random.key(0), TRAINER, each) for each in tasks]
    return list(timed.train_for(1e-12, 0, TRAINER, tasks, runs))


def test_each_network_keeps_the_weights_with_its_lowest_held_out_loss():
    # Training takes the gain from 1 to the Wiener gain of 0.5, and passes 0.8 on the way.
    yielded = rounds([task(0.8), task(1.0)])
    passing, untrained = yielded[-1]
    assert len(yielded) == passing.rounds == timed.ROUNDS
    assert_array_equal(passing.history[:, 0], np.arange(timed.ROUNDS + 1))
    assert gain(passing.average) == pytest.approx(0.5, abs=0.1)
    averages = [gain(runs[0].average) for runs in yielded]
    assert gain(passing.best) == min(averages, key=lambda value: abs(value - 0.8))
    assert gain(untrained.best) == 1


def test_resuming_from_a_yielded_run_ends_exactly_where_an_unbroken_one_does():
    unbroken = rounds([task(0.5)])
    resumed = rounds([task(0.5)], jax.device_get(unbroken[6]))
    assert len(resumed) == timed.ROUNDS - 7
    jax.tree.map(assert_array_equal, resumed[-1], unbroken[-1])
    assert rounds([task(0.5)], unbroken[-1]) == []


def test_training_recovers_from_nans_at_the_best_weights_and_a_lower_rate():
    calls = itertools.count()
    poisoned = task(0.5, lambda random: draw(random, np.nan if next(calls) == 6 else 1.0))
    runs = [run for (run,) in rounds([poisoned])]
    (failed,) = np.flatnonzero(np.isnan(runs[-1].history[1:, 1]))
    assert gain(runs[failed].state.net) == gain(runs[failed - 1].best) < 1
    assert runs[-1].caution == pytest.approx(1 / 3)
    assert 0.5 < gain(runs[-1].best) < gain(runs[failed].best) - 0.05


@pytest.mark.parametrize("seconds", [1e6, np.inf])
def test_a_number_of_steps_ends_training_before_the_clock_does(seconds):
    tasks = [task(0.5)]
    runs = [timed.start(jax.random.key(0), TRAINER, tasks[0])]
    *_, (run,) = timed.train_for(seconds, 0, TRAINER, tasks, runs, steps=3 * timed.ROUNDS)
    assert_array_equal(run.history[:, 0], 3 * np.arange(timed.ROUNDS + 1))
    assert gain(run.best) == pytest.approx(0.5, abs=0.05)
