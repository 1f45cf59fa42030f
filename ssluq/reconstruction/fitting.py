"""Trains the networks of a model on scans."""

import functools
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from ssluq import metrics
from ssluq.compiling import quick_jit
from ssluq.io import resumable
from ssluq.methods import Method, Paired
from ssluq.networks import Net
from ssluq.observation import Batch, Observation
from ssluq.operators.lines import Lines
from ssluq.operators.pixels import Pixels
from ssluq.reconstruction import plan as planning
from ssluq.reconstruction.holdout import Holdout, Sampler, sampler
from ssluq.reconstruction.model import TrainedModel, channels_of
from ssluq.reconstruction.scans import LocalScan, Scan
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
    trainer, holdout = trainer.across(jax.local_devices()), Holdout.choose(scans)
    tasks = [_task(scans, holdout, index, trainer, seed) for index in range(holdout.networks)]
    runs = resumable.train(trainer, tasks, minutes, seed=seed, folder=checkpoint_folder)
    return TrainedModel(
        kind=scans[0].kind,
        channels=channels_of(scans[0]),
        method=timed.concluded(trainer, tasks[0], runs),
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

    def example(random: np.random.Generator, source: Sampler) -> tuple[Observation, ...]:
        piece = source.draw(random)
        observation = piece.observation
        if holdout.by == "entries":
            observation = observation.without(withheld(piece.scan, piece.frame))
        if not isinstance(trainer.method, Paired):
            return _varied(random, observation)
        if isinstance(piece.scan, LocalScan) and piece.scan.kind == "blur":
            return _inner_target(random, (observation, piece.second), piece.scan.border)
        return _varied(random, observation, piece.second)

    def draw(random: np.random.Generator, source: Sampler = own) -> tuple[Batch, ...]:
        examples = (example(random, source) for _ in range(trainer.batch_size))
        return tuple(map(Batch.stack, zip(*examples, strict=True)))

    if holdout.by != "entries":
        count = np.clip(_VALIDATION_ENTRIES // draw(fixed)[0].stacked.y.size, 4, 32)
        batches = [draw(fixed, other) for _ in range(count)]
        return timed.Task(draw, timed.held_out(trainer.method, batches))
    pieces = own.sample(fixed, 0, 8 * _VALIDATION_ENTRIES, 8)
    examples = [(piece.observation, withheld(piece.scan, piece.frame)) for piece in pieces]
    return timed.Task(
        draw,
        lambda net: float(np.mean([_withheld_loss(trainer.method, net, *e) for e in examples])),
    )


def _inner_target(
    random: np.random.Generator, pair: tuple[Observation, Observation], border: int
) -> tuple[Observation, Observation]:
    """Blurred windows in a random order, of which the second keeps only its middle.

    Near the edge, each kernel gathers light that the other hardly sees. Guessing that light
    would outweigh the rest of the loss, and spoil the result everywhere else.
    """
    source, target = pair[:: random.choice([-1, 1])]
    side = len(target.y)
    margin = border + min(border, (side - 2 * border) // 4)
    edge = np.pad(np.zeros((side - 2 * margin,) * 2, bool), margin, constant_values=True)
    return source, target.without(edge[..., None])


def _varied(random: np.random.Generator, *observations: Observation) -> tuple[Observation, ...]:
    """One random view of observations of one image, that is as valid and as cheap or cheaper."""
    operator = observations[0].operator
    lines = [each.operator for each in observations if isinstance(each.operator, Lines)]
    if len(lines) == len(observations) and lines[0].transposed == lines[-1].transposed:
        top = random.integers(max(len(observations[0].y) - _STRIP, 0) + 1)
        rows = slice(top, top + _STRIP)
        return tuple(
            Observation(each.y[rows], own.strip(rows), each.noise)
            for each, own in zip(observations, lines, strict=True)
        )
    is_window = isinstance(operator, Pixels) and operator.shape[1:2] == operator.shape[:1]
    return _turned(observations, random) if is_window else observations


def _turned(
    observations: tuple[Observation, ...], random: np.random.Generator
) -> tuple[Observation, ...]:
    """Square windows mirrored and transposed at random, with their masks and their noise."""
    down, across, transposed = random.integers(2, size=3).tolist()
    if any(each.noise.radius for each in observations):
        # Only a half turn leaves the pattern of correlation as the network will meet it.
        down, transposed = across, 0

    def turn(leaf: np.ndarray) -> np.ndarray:
        if np.ndim(leaf) < 2:
            return leaf
        leaf = leaf[:: 1 - 2 * down, :: 1 - 2 * across]
        return leaf.swapaxes(0, 1) if transposed else leaf

    return jax.tree.map(turn, observations)


@functools.partial(quick_jit, static_argnums=0)
def _withheld_loss(
    method: Method, net: Net, observation: Observation, withheld: jax.Array
) -> jax.Array:
    estimate = method.reconstruct(net, jax.random.key(0), observation.without(withheld))
    return metrics.mse(observation.operator(estimate), observation.y, withheld)
