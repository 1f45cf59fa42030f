"""Trains the networks of a model on scans."""

import functools
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
from tqdm.auto import tqdm

from ssluq import metrics
from ssluq.compiling import quick_jit
from ssluq.io import checkpoints
from ssluq.methods import Method
from ssluq.networks import Net
from ssluq.observation import Batch, Observation
from ssluq.operators.lines import Lines
from ssluq.operators.pixels import Pixels
from ssluq.reconstruction import plan as planning
from ssluq.reconstruction.holdout import Holdout, Sampler, sampler
from ssluq.reconstruction.model import TrainedModel, channels_of
from ssluq.reconstruction.scans import Scan
from ssluq.training import Trainer, timed

_CROP, _STRIP = 48, 40
_VALIDATION_ENTRIES = 2**17


def fit(
    scans: Sequence[Scan],
    minutes: float = 2.0,
    method: str | None = None,
    *,
    seed: int = 0,
    checkpoint_folder: Path | None = None,
) -> TrainedModel:
    """Trains on the scans alone. With a `checkpoint_folder` it resumes after a kill."""
    trainer, group, reason = planning.choose(scans, minutes, method)
    holdout = Holdout.choose(scans)
    tasks = [_task(scans, holdout, index, trainer, seed) for index in range(holdout.networks)]
    keys = jax.random.split(jax.random.key(seed), len(tasks))
    runs = [timed.start(key, trainer, task) for key, task in zip(keys, tasks, strict=True)]
    if checkpoint_folder is not None:
        runs = checkpoints.load_latest(checkpoint_folder, runs)

    with tqdm(total=timed.ROUNDS, initial=runs[0].rounds, desc="training", unit="round") as bar:
        for runs in timed.train_for(60 * minutes, seed, trainer, tasks, runs):  # noqa: B020
            if checkpoint_folder is not None:
                checkpoints.save_latest(checkpoint_folder, runs[0].rounds, runs)
            bar.set_postfix(
                held_out_loss=np.mean([run.history[run.rounds, 2] for run in runs]), refresh=False
            )
            bar.update()
    return TrainedModel(
        kind=scans[0].kind,
        channels=channels_of(scans[0]),
        method=trainer.method,
        reason=reason,
        group=group,
        nets=[run.best for run in runs],
        holdout=holdout,
        noises={scan.digest: scan.noise for scan in scans},
        units={scan.digest: scan.units for scan in scans},
        history=np.stack([run.history for run in runs]),
    )


def check(scans: Sequence[Scan], minutes: float, method: str | None) -> None:
    """Raises the `InputError` that `fit` would, without training."""
    planning.choose(scans, minutes, method)
    holdout = Holdout.choose(scans)
    for network in range(holdout.networks):
        sampler(scans, holdout, network, _CROP)


def _task(
    scans: Sequence[Scan], holdout: Holdout, index: int, trainer: Trainer, seed: int
) -> timed.Task:
    """Network `index` trains on its own regions, and is validated on what it never sees."""
    own, other = (sampler(scans, holdout, k % holdout.networks, _CROP) for k in (index, index + 1))
    withheld, fixed = functools.cache(holdout.withheld), np.random.default_rng([seed, index])

    def draw(random: np.random.Generator, source: Sampler = own) -> Batch:
        observations = []
        for _ in range(trainer.batch_size):
            scan, frame, observation = source.draw(random)
            if holdout.by == "entries":
                observation = observation.without(withheld(scan, frame))
            observations.append(_varied(observation, random))
        return Batch.stack(observations)

    examples: list[tuple]
    if holdout.by == "entries":
        pieces = own.sample(fixed, 0, 8 * _VALIDATION_ENTRIES, 8)
        loss, examples = (
            _withheld_loss,
            [(piece, withheld(scan, frame)) for scan, frame, piece in pieces],
        )
    else:
        count = np.clip(_VALIDATION_ENTRIES // draw(fixed).stacked.y.size, 4, 32)
        loss, examples = _validation_loss, [(draw(fixed, other), number) for number in range(count)]
    return timed.Task(
        draw, lambda net: float(np.mean([loss(trainer.method, net, *each) for each in examples]))
    )


def _varied(observation: Observation, random: np.random.Generator) -> Observation:
    """A random view of an observation that is as valid, and as cheap or cheaper."""
    operator = observation.operator
    if isinstance(operator, Lines):
        top = random.integers(max(len(observation.y) - _STRIP, 0) + 1)
        rows = slice(top, top + _STRIP)
        return Observation(observation.y[rows], operator.strip(rows), observation.noise)
    is_window = isinstance(operator, Pixels) and operator.shape[1:2] == operator.shape[:1]
    return _turned(observation, random) if is_window else observation


def _turned(observation: Observation, random: np.random.Generator) -> Observation:
    """A square window mirrored and transposed at random, with its mask and its noise."""
    down, across, transposed = random.integers(2, size=3)
    if observation.noise.radius:
        # Only a half turn leaves the pattern of correlation as the network will meet it.
        down, transposed = across, 0

    def turn(leaf: np.ndarray) -> np.ndarray:
        if np.ndim(leaf) < 2:
            return leaf
        leaf = leaf[:: 1 - 2 * down, :: 1 - 2 * across]
        return leaf.swapaxes(0, 1) if transposed else leaf

    return jax.tree.map(turn, observation)


@functools.partial(quick_jit, static_argnums=0)
def _validation_loss(method: Method, net: Net, batch: Batch, seed: int) -> jax.Array:
    return batch.map(
        functools.partial(method.validation_loss, net), jax.random.key(seed), cost=None
    ).mean()


@functools.partial(quick_jit, static_argnums=0)
def _withheld_loss(
    method: Method, net: Net, observation: Observation, withheld: jax.Array
) -> jax.Array:
    estimate = method.reconstruct(net, jax.random.key(0), observation.without(withheld))
    return metrics.mse(observation.operator(estimate), observation.y, withheld)
