"""Training for a fixed number of steps."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from ssluq.metrics import mse
from ssluq.observation import Batch
from ssluq.training.step import Model, State, Trainer


def train(
    key: jax.Array, trainer: Trainer, data: Batch, *targets: Any, steps: int
) -> tuple[Model, jax.Array]:
    """Trains on random minibatches of `data`, and returns the model and each step's loss.

    On 1-D signals all the steps run in one `scan`, so the call can be jitted and vmapped over
    trials and noise levels. On images they are driven from Python, because on CPU the gradient
    of a convolution is tens of times slower inside `scan`.

    Args:
      targets: For a supervised method, the clean signal of each observation.
    """
    init_key, step_key = jax.random.split(key)
    state = _init(trainer, init_key, data)
    schedule = jax.random.split(step_key, steps), (jnp.arange(steps) + 0.5) / steps
    step = functools.partial(_step, trainer, data, targets)
    if len(data.stacked.operator.shape) == 1:
        state, losses = jax.lax.scan(step, state, schedule)
    else:
        history = []
        for moment in zip(*schedule, strict=True):
            state, loss = step(state, moment)
            history.append(loss)
        losses = jnp.array(jax.device_get(history))
    return Model(trainer.method, state.net), losses


def diverged(losses: jax.Array, data: Batch) -> jax.Array:
    """Whether training ended in NaNs, or above its start by more than the data's own power."""
    power = data.map(lambda _, each: mse(each.y, 0.0, each.operator.mask), jax.random.key(0)).mean()
    tenth = max(len(losses) // 10, 1)
    return ~(losses[-tenth:].mean() < losses[0] + power)


@functools.partial(jax.jit, static_argnums=0)
def _init(trainer: Trainer, key: jax.Array, data: Batch) -> State:
    return trainer.init(key, data[0])


@functools.partial(jax.jit, static_argnums=0)
def _step(
    trainer: Trainer, data: Batch, targets: tuple, state: State, moment: tuple
) -> tuple[State, jax.Array]:
    key, progress = moment
    draw_key, loss_key = jax.random.split(key)
    drawn = (jax.random.uniform(draw_key, (trainer.batch_size,)) * len(data)).astype(int)
    targets = jax.tree.map(lambda target: target[drawn], targets)
    return trainer.step(state, loss_key, progress, data.take(drawn), *targets)
