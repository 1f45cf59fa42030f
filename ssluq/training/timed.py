"""Long training, by steps or against the clock, which keeps the weights of least held-out loss."""

import contextlib
import functools
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np
import optax
from flax import struct

from ssluq.compiling import lasting_jit, quick_jit
from ssluq.methods import Method
from ssluq.networks import Net
from ssluq.observation import Batch
from ssluq.training.step import State, Trainer, averaged

ROUNDS = 20
Examples = Batch | tuple
"""A batch, alone or followed by its targets."""


class Task(NamedTuple):
    """One network's data.

    Attributes:
      draw: Returns a training batch.
      validate: Returns the network's loss on data that `draw` never returns.
    """

    draw: Callable[[np.random.Generator], Examples]
    validate: Callable[[Net], float]


def held_out(method: Method, batches: Sequence[Examples]) -> Callable[[Net], float]:
    """A task's `validate`: the method's validation loss on these batches, with fixed keys."""
    return lambda net: float(
        np.mean([_validation_loss(method, net, *each) for each in enumerate(batches)])
    )


@functools.partial(quick_jit, static_argnums=0)
def _validation_loss(method: Method, net: Net, seed: int, examples: Examples) -> jax.Array:
    batch, *targets = _parts(examples)
    loss = functools.partial(method.validation_loss, net)
    return batch.map(loss, jax.random.key(seed), *targets, cost=None).mean()


def _parts(examples: Examples) -> tuple:
    return examples if isinstance(examples, tuple) else (examples,)


class Run(struct.PyTreeNode):
    """One network's training so far: all that is needed to go on.

    Attributes:
      average: A moving average of the weights, which is what gets validated.
      best: The average with the lowest held-out loss.
      history: After each round, the steps taken, the training loss and the held-out loss. Row 0
        is the untrained network, and rounds to come are NaN.
      caution: A factor on the learning rate, cut whenever training diverges.
    """

    state: State
    average: Net
    best: Net
    history: np.ndarray
    caution: np.ndarray

    @property
    def rounds(self) -> int:
        return int(np.isfinite(self.history[1:, 0]).sum())


def start(key: jax.Array, trainer: Trainer, task: Task) -> Run:
    """An untrained network."""
    state = _init(trainer, key, task.draw(np.random.default_rng(0)))
    history = np.full((ROUNDS + 1, 3), np.nan)
    history[0] = 0, np.nan, task.validate(state.net)
    return Run(state, state.net, state.net, history, np.ones(1))


def train_for(
    seconds: float,
    seed: int,
    trainer: Trainer,
    tasks: Sequence[Task],
    runs: Sequence[Run],
    steps: float = math.inf,
) -> Iterator[list[Run]]:
    """Trains the networks side by side for what is left of `seconds`, yielding after each round.

    With `steps` it takes that many, and the result does not depend on the machine unless time
    runs out first. The clock leaves out compilation. To resume, pass the last runs yielded.
    """
    step = _step(trainer, _parts(tasks[0].draw(np.random.default_rng(0)))[0].stacked.y.size)
    key = jax.random.key(seed)
    # Two programs that each need every device could wait on each other for ever.
    turn = threading.Lock() if len(trainer.devices) > 1 else contextlib.nullcontext()
    ahead = 1 if len(trainer.devices) > 1 or jax.default_backend() == "cpu" else 2
    for task, run in zip(tasks, runs, strict=True):
        jax.block_until_ready(
            step(run.state, run.average, key, 0, 0.0, 1.0, task.draw(np.random.default_rng(0)))
        )

    def train_round(index: int, task: Task, run: Run, deadline: float) -> Run:
        number, state, average = run.rounds, run.state, run.average
        random = np.random.default_rng([seed, index, number])
        own_key, taken = jax.random.fold_in(key, index), int(run.history[number, 0])
        losses: list[jax.Array] = []
        while True:
            left = deadline - time.monotonic()
            elapsed = 1 - left / (seconds / ROUNDS) if math.isfinite(left) else 0
            share = min(max(elapsed, len(losses) / (steps / ROUNDS)), 1)
            if share == 1 and losses:
                break
            progress = (number + share) / ROUNDS
            moment = own_key, taken + len(losses), progress, float(run.caution[0])
            examples = task.draw(random)
            with turn:
                state, average, loss = step(state, average, *moment, examples)
                losses.append(loss)
                # One step may run ahead, so that an accelerator does not wait for the next batch.
                losses[max(len(losses) - ahead, 0)].block_until_ready()
        history, score = run.history.copy(), task.validate(average)
        history[number + 1] = taken + len(losses), np.mean(jax.device_get(losses)), score
        if not np.isfinite(history[number + 1]).all():
            fresh = start(own_key, trainer, task).state.replace(net=run.best)
            return Run(fresh, run.best, run.best, history, run.caution / 3)
        best = average if score <= np.nanmin(history[:, 2]) else run.best
        return Run(state, average, best, history, run.caution)

    # Validation and saving count as training time: each round ends on a fixed beat.
    deadline = time.monotonic()
    with ThreadPoolExecutor(len(tasks)) as pool:
        for _ in range(runs[0].rounds, ROUNDS):
            deadline += seconds / ROUNDS
            runs = list(
                pool.map(train_round, range(len(tasks)), tasks, runs, [deadline] * len(tasks))
            )
            yield runs


def concluded(trainer: Trainer, task: Task, runs: Sequence[Run]) -> Method:
    """The method with which the best networks of finished runs reconstruct."""
    loss = np.mean([np.nanmin(run.history[:, 2]) for run in runs])
    return trainer.method.concluded(float(loss), _parts(task.draw(np.random.default_rng(0)))[0][0])


@functools.partial(quick_jit, static_argnums=0)
def _init(trainer: Trainer, key: jax.Array, examples: Examples) -> State:
    return trainer.init(key, _parts(examples)[0][0])


@functools.cache
def _step(trainer: Trainer, entries: int) -> Callable:
    def step(
        state: State,
        average: Net,
        key: jax.Array,
        count: int,
        progress: float,
        caution: float,
        examples: Examples,
    ) -> tuple[State, Net, jax.Array]:
        moved, loss = trainer.step(
            state, jax.random.fold_in(key, count), progress, *_parts(examples)
        )
        net = optax.incremental_update(moved.net, state.net, caution)
        return moved.replace(net=net), averaged(average, net, count), loss

    return lasting_jit(step, entries)
