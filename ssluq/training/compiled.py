"""Training for a fixed number of steps."""

import copy
import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp

from ssluq import require
from ssluq.methods import Method
from ssluq.metrics import mse
from ssluq.observation import Batch, check_lengths
from ssluq.training.model import Model
from ssluq.training.step import State, Trainer, averaged

_CONCLUDING_EXAMPLES = 512


def train(
    key: jax.Array, trainer: Trainer, data: Batch, *targets: Any, steps: int, average: bool = False
) -> tuple[Model, jax.Array]:
    """Trains on random minibatches of `data`, and returns the model and each step's loss.

    On 1-D signals all the steps run in one `scan`, so the call can be jitted and vmapped over
    trials and noise levels. On images they are driven from Python, so that Ctrl-C stops them.
    The model's method is `concluded`, by its final validation loss on `data`.

    Args:
      targets: For a supervised method, the clean signal of each observation. For a paired one,
        the batch of second observations.
      average: Return the moving average of the weights, as suits a score network.
    """
    model, losses = optimise(key, trainer, data, *targets, steps=steps, average=average)
    loss = final_loss(key, model, data, *targets)
    if loss is not None:
        model = model.concluded(float(loss) if require.is_known(loss) else loss, data[0])
    return model, losses


def optimise(
    key: jax.Array, trainer: Trainer, data: Batch, *targets: Any, steps: int, average: bool = False
) -> tuple[Model, jax.Array]:
    """`train`, up to the conclusion."""
    check_lengths(data, *targets)
    # Compiled steps are looked up by the method, so theirs must not change with the caller's.
    trainer = dataclasses.replace(trainer, method=copy.copy(trainer.method))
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


def final_loss(key: jax.Array, model: Model, data: Batch, *targets: Any) -> jax.Array | None:
    """The validation loss by which a method concludes, or None for one that has no use for it."""
    if type(model.method).concluded is Method.concluded:
        return None
    return _validation_loss(key, model, data, targets)


def diverged(losses: jax.Array, data: Batch) -> jax.Array:
    """Whether training ended in NaNs, or above its start by more than the data's own power."""
    power = data.map(lambda _, each: mse(each.y, 0.0, each.operator.mask), jax.random.key(0)).mean()
    tenth = max(len(losses) // 10, 1)
    return ~(losses[-tenth:].mean() < losses[0] + power)


@jax.jit
def _validation_loss(key: jax.Array, model: Model, data: Batch, targets: tuple) -> jax.Array:
    spaced = jnp.arange(0, len(data), math.ceil(len(data) / _CONCLUDING_EXAMPLES))
    batch, *rest = _take(spaced, data, *targets)
    return batch.map(functools.partial(model.method.validation_loss, model.net), key, *rest).mean()


def _take(indices: jax.Array, *stacks: Any) -> tuple:
    return jax.tree.map(
        lambda each: each.take(indices) if isinstance(each, Batch) else each[indices],
        stacks,
        is_leaf=lambda each: isinstance(each, Batch),
    )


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
    examples = _take(drawn, data, *targets)
    state, loss = trainer.step(state, loss_key, (count + 0.5) / steps, *examples)
    return (state, average and averaged(average, state.net, count)), loss
