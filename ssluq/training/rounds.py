"""Training from Python, in rounds. Each ends with a validation, from which a run can resume."""

import contextlib
import dataclasses
import functools
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import optax
from flax import struct

from ssluq.compiling import lasting_jit, quick_jit
from ssluq.networks import Net
from ssluq.training.step import State, Trainer, averaged
from ssluq.training.tasks import Task, parts

ROUNDS = 20


@dataclasses.dataclass(frozen=True)
class Schedule:
    """Training ends when the steps or the seconds run out. `average` validates averaged weights."""

    steps: float
    seconds: float
    average: bool
    patience: float = math.inf

    @property
    def rounds(self) -> int:
        return int(min(ROUNDS, self.steps))

    def is_over(self, runs: Sequence["Run"]) -> bool:
        """Whether the rounds are used up, or no network has done better in the last `patience`."""
        done = runs[0].rounds
        waits = [done - np.nan_to_num(run.history[:, 2], nan=np.inf).argmin() for run in runs]
        return done == self.rounds or min(waits) >= self.patience

    def steps_in(self, number: int) -> float:
        if self.steps == math.inf:
            return math.inf
        return len(range(number, int(self.steps), self.rounds))


class Run(struct.PyTreeNode):
    """One network's training so far: all that is needed to go on.

    Attributes:
      candidate: The weights that get validated: the last ones, or their moving average.
      best: The candidate with the lowest held-out loss; with no validation, the last.
      history: After each round, the steps taken, the training loss and the held-out loss. Row 0
        is the untrained network, and rounds to come are NaN.
      losses: Each step's.
      caution: A factor on the learning rate, cut whenever training diverges.
    """

    state: State
    candidate: Net
    best: Net
    history: np.ndarray
    losses: np.ndarray
    caution: np.ndarray

    @property
    def rounds(self) -> int:
        return int(np.isfinite(self.history[1:, 0]).sum())


def start(key: jax.Array, trainer: Trainer, task: Task, schedule: Schedule) -> Run:
    """An untrained network."""
    state = _init(trainer, key, task.sample())
    history = np.full((schedule.rounds + 1, 3), np.nan)
    history[0] = 0, np.nan, task.validate(state.net) if task.validate else np.nan
    return Run(state, state.net, state.net, history, np.zeros(0, np.float32), np.ones(1))


def advance(
    key: jax.Array, trainer: Trainer, tasks: Sequence[Task], schedule: Schedule, runs: list[Run]
) -> Iterator[list[Run]]:
    """Trains the networks side by side through the rounds that are left, yielding after each.

    The result does not depend on the machine unless time runs out before the steps. The clock
    leaves out compilation.
    """
    step = _step(trainer, schedule.average, tasks[0].sample()[0].stacked.y.size)
    beat, seed = schedule.seconds / schedule.rounds, jax.random.key_data(key).tolist()
    # Two programs that each need every device could wait on each other for ever.
    turn = threading.Lock() if len(trainer.devices) > 1 else contextlib.nullcontext()
    # An accelerator runs one step behind, so that it does not wait for the next batch.
    lag = 1 if len(trainer.devices) > 1 or jax.default_backend() == "cpu" else 2
    for task, run in zip(tasks, runs, strict=True):
        jax.block_until_ready(step(run.state, run.candidate, key, 0, 0.0, 1.0, task.sample()))

    def train_round(index: int, task: Task, run: Run, deadline: float) -> Run:
        number, state, candidate, taken = run.rounds, run.state, run.candidate, len(run.losses)
        random, own_key = (
            np.random.default_rng([*seed, index, number]),
            jax.random.fold_in(key, index),
        )
        losses: list[jax.Array] = []
        while True:
            elapsed = 1 - (deadline - time.monotonic()) / beat if math.isfinite(beat) else 0
            share = min(max(elapsed, (len(losses) + 0.5) / schedule.steps_in(number)), 1)
            if share == 1 and losses:
                break
            progress = float(number + share) / schedule.rounds
            moment = own_key, taken + len(losses), progress, float(run.caution[0])
            examples = parts(task.draw(random))
            with turn:
                state, candidate, loss = step(state, candidate, *moment, examples)
                losses.append(loss)
                losses[max(len(losses) - lag, 0)].block_until_ready()
        history, new = run.history.copy(), np.array(jax.device_get(losses))
        score = task.validate(candidate) if task.validate else np.nan
        history[number + 1] = taken + len(new), new.mean(), score
        run = run.replace(history=history, losses=np.append(run.losses, new))
        if task.validate and not np.isfinite(history[number + 1]).all():
            fresh = _init(trainer, own_key, examples).replace(net=run.best)
            return run.replace(state=fresh, candidate=run.best, caution=run.caution / 3)
        is_beaten = (history[:, 2] < score).any()
        return run.replace(
            state=state, candidate=candidate, best=run.best if is_beaten else candidate
        )

    # Validation and saving count as training time: each round ends on a fixed beat.
    deadline, count = time.monotonic(), len(tasks)
    with ThreadPoolExecutor(count) as pool:
        # A lone network stays on this thread, which keeps its default device and sees Ctrl-C.
        each: Callable = pool.map if count > 1 else map
        while not schedule.is_over(runs):
            deadline += beat
            runs = list(each(train_round, range(count), tasks, runs, [deadline] * count))
            yield runs


@functools.partial(quick_jit, static_argnums=0)
def _init(trainer: Trainer, key: jax.Array, examples: tuple) -> State:
    return trainer.init(key, examples[0][0])


@functools.cache
def _step(trainer: Trainer, average: bool, entries: int) -> Callable:
    def step(
        state: State,
        candidate: Net,
        key: jax.Array,
        count: int,
        progress: float,
        caution: float,
        examples: tuple,
    ) -> tuple[State, Net, jax.Array]:
        moved, loss = trainer.step(state, jax.random.fold_in(key, count), progress, *examples)
        net = optax.incremental_update(moved.net, state.net, caution)
        return moved.replace(net=net), averaged(candidate, net, count) if average else net, loss

    return lasting_jit(step, entries)
