"""Training for a fixed number of steps."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from ssluq.metrics import mse
from ssluq.observation import Batch
from ssluq.training.step import Model, State, Trainer, averaged


def train(
    key: jax.Array, trainer: Trainer, data: Batch, *targets: Any, steps: int, average: bool = False
) -> tuple[Model, jax.Array]:
    """Trains on random minibatches of `data`, and returns the model and each step's loss.

    On 1-D signals all the steps run in one `scan`, so the call can be jitted and vmapped over
    trials and noise levels. On images they are driven from Python, so that Ctrl-C stops them.

    Args:
      targets: For a supervised method, the clean signal of each observation. For a paired one,
        the batch of second observations.
      average: Return the moving average of the weights, as suits a score network.
    """
    init_key, step_key = jax.random.split(key)
    state = _init(trainer, init_key, data)
    carry = state, state.net if average else None
    schedule = jax.random.split(step_key, steps), jnp.arange(steps)
    step = functools.partial(_step, trainer, steps, data, targets)
    if len(data.stacked.operator.shape) == 1:
        carry, losses = jax.lax.scan(step, carry, schedule)
    else:
        history = []
        for moment in zip(*schedule, strict=True):
            carry, loss = step(carry, moment)
            history.append(loss)
        losses = jnp.array(jax.device_get(history))
    return Model(trainer.method, carry[1] or carry[0].net), losses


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
    trainer: Trainer, steps: int, data: Batch, targets: tuple, carry: tuple, moment: tuple
) -> tuple[tuple, jax.Array]:
    (state, average), (key, count) = carry, moment
    draw_key, loss_key = jax.random.split(key)
    drawn = (jax.random.uniform(draw_key, (trainer.batch_size,)) * len(data)).astype(int)
    examples = jax.tree.map(
        lambda each: each.take(drawn) if isinstance(each, Batch) else each[drawn],
        (data, *targets),
        is_leaf=lambda each: isinstance(each, Batch),
    )
    state, loss = trainer.step(state, loss_key, (count + 0.5) / steps, *examples)
    return (state, average and averaged(average, state.net, count)), loss
