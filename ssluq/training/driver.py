"""`train`: in one `scan` where JAX must trace it, and otherwise in rounds."""

import copy
import dataclasses
import functools
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tqdm.auto import tqdm

from ssluq import require
from ssluq.errors import InputError
from ssluq.io import checkpoints
from ssluq.methods import Method
from ssluq.metrics import mse
from ssluq.observation import Batch, check_lengths
from ssluq.training import rounds
from ssluq.training.model import Model
from ssluq.training.step import Trainer, averaged
from ssluq.training.tasks import Examples, Task, held_out, take, validation_loss

_take = jax.jit(take)


def train(
    key: jax.Array,
    trainer: Trainer,
    data: Batch | Task | Sequence[Task],
    *targets: Any,
    steps: int | None = None,
    minutes: float | None = None,
    validation: Examples | None = None,
    patience: int | None = None,
    folder: Path | str | None = None,
    average: bool = False,
    progress: bool = True,
) -> tuple[Model, jax.Array]:
    """Trains until `steps` or `minutes` run out, and returns the model and each step's loss.

    Given only a batch and `steps`, the call can be jitted and vmapped over trials and noise
    levels. The model's method is `concluded` by its held-out loss, or else by its loss on `data`.

    Args:
      data: A batch to draw from, or a `Task`. Several tasks train a network each, side by side,
        for a model that is their mean; the losses are then the first one's.
      targets: For a supervised method, the clean signal of each observation. For a paired one,
        the batch of second observations.
      validation: A batch that is not trained on, alone or in a tuple with its targets. The
        weights that do best on it, after any of 20 rounds, are returned.
      patience: Stop once this many rounds in a row have not lowered the validation loss.
      folder: Each round is saved here. The same call resumes from it, or returns at once.
      average: Take the moving average of the weights, as suits a score network or a long run.
      progress: Show a bar once training has taken a second.
    """
    if not any((steps, minutes)) or not all(each > 0 for each in (steps or 1, minutes or 1)):
        raise InputError(f"training needs positive steps or minutes, not {steps} and {minutes}")
    if patience is not None and patience < 1:
        raise InputError(f"patience is a number of rounds from 1, not {patience}")
    # Compiled steps are looked up by the method, so theirs must not change with the caller's.
    trainer = dataclasses.replace(trainer, method=copy.copy(trainer.method))
    if isinstance(data, Batch):
        check_lengths(data, *targets)
        examples = data, *targets
        is_plain = steps and (minutes, validation, folder, patience) == (None,) * 4
        # A step on 1-D signals is over sooner than Python could start the next.
        if is_plain and (len(data.stacked.operator.shape) == 1 or _is_traced(key, examples)):
            model, losses = scanned(key, trainer, examples, steps or 0, average)
            return _concluded(model, final_loss(key, model, examples), data), losses
        data = Task(
            lambda random: _take(
                random.integers(len(examples[0]), size=trainer.batch_size), examples
            ),
            None if validation is None else held_out(trainer.method, [validation]),
        )
    elif targets or validation is not None:
        raise InputError("a Task holds its own targets and validation")
    else:
        examples = ()
    tasks = [data] if isinstance(data, Task) else list(data)
    if patience and not all(task.validate for task in tasks):
        raise InputError("patience needs a validation")
    limits = steps or math.inf, 60 * (minutes or math.inf)
    schedule = rounds.Schedule(*limits, average, patience or math.inf)
    runs = _in_rounds(key, trainer, tasks, schedule, folder, progress)
    history, nets = np.stack([run.history for run in runs]), [run.best for run in runs]
    model = Model(trainer.method, nets if len(nets) > 1 else nets[0], history=history)
    examples = examples or tasks[0].sample()
    loss = (
        np.nanmin(history[..., 2], 1).mean()
        if tasks[0].validate
        else final_loss(key, model, examples)
    )
    return _concluded(model, loss, examples[0]), jnp.asarray(runs[0].losses)


def _is_traced(*arguments: Any) -> bool:
    # Under `jit`, even a new constant is a tracer.
    return any(
        isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((arguments, jnp.sin(0.0)))
    )


def _in_rounds(
    key: jax.Array,
    trainer: Trainer,
    tasks: list[Task],
    schedule: rounds.Schedule,
    folder: Path | str | None,
    progress: bool,
) -> list[rounds.Run]:
    *keys, key = jax.random.split(key, len(tasks) + 1)
    runs = [
        rounds.start(each, trainer, task, schedule) for each, task in zip(keys, tasks, strict=True)
    ]
    # A function's address and the devices may differ after a restart; nothing else may.
    identity = dataclasses.replace(trainer, devices=()), schedule, jax.random.key_data(key).tolist()
    settings = re.sub(" at 0x[0-9a-fA-F]+", "", repr(identity))
    if folder is not None:
        runs = checkpoints.load_latest(Path(folder), runs, settings)
    if schedule.is_over(runs):
        return runs
    options = {"desc": "training", "unit": "round", "delay": 1} | (
        {} if progress else {"disable": True}
    )
    with tqdm(total=schedule.rounds, initial=runs[0].rounds, **options) as bar:
        for runs in rounds.advance(key, trainer, tasks, schedule, runs):  # noqa: B020
            if folder is not None:
                checkpoints.save_latest(Path(folder), runs[0].rounds, runs, settings)
            _, loss, held_out_loss = np.mean([run.history[run.rounds] for run in runs], 0)
            bar.set_postfix(loss=loss, held_out_loss=held_out_loss, refresh=False)
            bar.update()
    return runs


@functools.partial(jax.jit, static_argnums=(1, 3, 4))
def scanned(
    key: jax.Array, trainer: Trainer, examples: tuple, steps: int, average: bool
) -> tuple[Model, jax.Array]:
    """All the steps as one program, up to the conclusion."""
    init_key, step_key = jax.random.split(key)

    def step(carry: tuple, moment: tuple) -> tuple[tuple, jax.Array]:
        (state, mean), (key, count) = carry, moment
        draw_key, loss_key = jax.random.split(key)
        drawn = (jax.random.uniform(draw_key, (trainer.batch_size,)) * len(examples[0])).astype(int)
        state, loss = trainer.step(state, loss_key, (count + 0.5) / steps, *take(drawn, examples))
        return (state, mean and averaged(mean, state.net, count)), loss

    state = trainer.init(init_key, examples[0][0])
    moments = jax.random.split(step_key, steps), jnp.arange(steps)
    (state, mean), losses = jax.lax.scan(step, (state, state.net if average else None), moments)
    return Model(trainer.method, mean or state.net), losses


@jax.jit
def final_loss(key: jax.Array, model: Model, examples: tuple) -> jax.Array | None:
    """The validation loss by which a method concludes, or None for one that has no use for it."""
    if type(model.method).concluded is Method.concluded:
        return None
    return validation_loss(model.method, model.nets[0], key, examples)


def _concluded(model: Model, loss: Any, data: Batch) -> Model:
    if loss is None:
        return model
    return model.concluded(float(loss) if require.is_known(loss) else loss, data[0])


def diverged(losses: jax.Array, data: Batch) -> jax.Array:
    """Whether training ended in NaNs, or above its start by more than the data's own power."""
    power = data.map(lambda _, each: mse(each.y, 0.0, each.operator.mask), jax.random.key(0)).mean()
    tenth = max(len(losses) // 10, 1)
    return ~(losses[-tenth:].mean() < losses[0] + power)
