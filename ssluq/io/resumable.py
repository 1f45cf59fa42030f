"""Long training that shows its progress, and resumes after a kill."""

import math
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
from tqdm.auto import tqdm

from ssluq.io import checkpoints
from ssluq.training import Trainer, timed


def train(
    trainer: Trainer,
    tasks: Sequence[timed.Task],
    minutes: float,
    *,
    steps: float = math.inf,
    seed: int = 0,
    folder: Path | None = None,
) -> list[timed.Run]:
    """Trains a network for each task, until `minutes` or `steps` run out.

    Each round is saved in `folder`. Called again, it goes on from there, or returns at once.
    """
    keys = jax.random.split(jax.random.key(seed), len(tasks))
    runs = [timed.start(key, trainer, task) for key, task in zip(keys, tasks, strict=True)]
    if folder is not None:
        runs = checkpoints.load_latest(folder, runs)
    if runs[0].rounds == timed.ROUNDS:
        return runs

    with tqdm(total=timed.ROUNDS, initial=runs[0].rounds, desc="training", unit="round") as bar:
        for runs in timed.train_for(60 * minutes, seed, trainer, tasks, runs, steps):  # noqa: B020
            if folder is not None:
                checkpoints.save_latest(folder, runs[0].rounds, runs)
            loss = np.mean([run.history[run.rounds, 2] for run in runs])
            bar.set_postfix(held_out_loss=loss, refresh=False)
            bar.update()
    return runs
