"""Trains the networks of a model on scans."""

import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ssluq import metrics
from ssluq.compiling import quick_jit
from ssluq.io import resumable
from ssluq.methods import Method, Paired, ScoreMatching
from ssluq.networks import Net
from ssluq.noise import Striped, Varying
from ssluq.noise.models import layer, with_layer
from ssluq.observation import Batch, Observation
from ssluq.operators.lines import Lines
from ssluq.operators.pixels import Pixels
from ssluq.reconstruction import plan as planning
from ssluq.reconstruction import referee
from ssluq.reconstruction.holdout import Holdout, Sampler, sampler
from ssluq.reconstruction.model import TrainedModel, channels_of
from ssluq.reconstruction.scans import LocalScan, Scan, in_one_form
from ssluq.training import Trainer, timed

_CROP, _LEAST_CROP, _STRIP = 48, 16, 40
_VALIDATION_ENTRIES = 2**17
_MINUTES, _STEPS_A_MINUTE = 2.0, 1500
_PASSES, _LEAST_STEPS = 200, 400


def fit(
    scans: Sequence[Scan],
    minutes: float | None = None,
    method: str | None = None,
    *,
    steps: int | None = None,
    seed: int = 0,
    checkpoint_folder: Path | None = None,
) -> TrainedModel:
    """Trains on the scans alone. With a `checkpoint_folder` it resumes after a kill.

    It stops after `minutes` or `steps`; with `steps` alone the result repeats exactly. By default
    it takes two minutes, or as many steps as a small input repays.
    """
    trainer, group, reason = planning.choose(scans, _planned(minutes, steps), method)
    trainer, holdout = trainer.across(jax.local_devices()), Holdout.choose(scans)
    tasks = [_task(scans, holdout, index, trainer, seed) for index in range(holdout.networks)]
    if minutes is None and steps is None:
        minutes, steps = _MINUTES, _worthwhile_steps(scans, trainer)
    runs = resumable.train(
        trainer,
        tasks,
        minutes or math.inf,
        steps=steps or math.inf,
        seed=seed,
        folder=checkpoint_folder,
    )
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


def _planned(minutes: float | None, steps: int | None) -> float:
    """The minutes for which the network is sized."""
    return minutes or (steps / _STEPS_A_MINUTE if steps else _MINUTES)


def _worthwhile_steps(scans: Sequence[Scan], trainer: Trainer) -> int | None:
    """After this many, a network has little left to learn from these pixels but their noise."""
    if not isinstance(scans[0], LocalScan):
        return None
    pixels = sum(math.prod(scan.ys.shape[:3]) for scan in scans) / 2
    return max(round(_PASSES * pixels / (trainer.batch_size * _CROP**2)), _LEAST_STEPS)


def check(scans: Sequence[Scan], method: str | None) -> None:
    """Raises the `InputError` that `fit` would, without training."""
    planning.choose(scans, _MINUTES, method)
    holdout = Holdout.choose(scans)
    for network in range(holdout.networks):
        _windows(scans, holdout, network)


def _windows(scans: Sequence[Scan], holdout: Holdout, network: int) -> Sampler:
    """Training windows. They need room to move, or a network learns its few views by heart."""
    room = sampler(scans, holdout, network, _CROP).largest_side
    return sampler(scans, holdout, network, min(_CROP, max(2 * room // 3, _LEAST_CROP)))


def _task(
    scans: Sequence[Scan], holdout: Holdout, index: int, trainer: Trainer, seed: int
) -> timed.Task:
    """Network `index` trains on its own regions, and is validated on what it never sees."""
    scans = in_one_form(scans)
    own, other = (_windows(scans, holdout, k % holdout.networks) for k in (index, index + 1))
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

    if (
        scans[0].kind == "identity"
        and scans[0].second is None
        and not isinstance(trainer.method, ScoreMatching)
    ):
        return timed.Task(draw, _refereed(trainer.method, other, fixed))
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


def _refereed(
    method: Method, unseen: Sampler, random: np.random.Generator
) -> Callable[[Net], float]:
    """A task's `validate`: the referee's score on windows that the network never trains on."""
    side = min(2 * _CROP, unseen.largest_side)
    count = max(min(_VALIDATION_ENTRIES, 3 * unseen.area) // side**2, 1)
    pieces = [unseen.draw(random, side) for _ in range(count)]
    down, across = np.max([referee.guard_of(piece.scan.noise) for piece in pieces], axis=0).tolist()
    windows = Batch.stack([piece.observation for piece in pieces])
    return lambda net: float(_hidden_score(method, (down, across), net, windows))


@functools.partial(quick_jit, static_argnums=(0, 1))
def _hidden_score(method: Method, guard: referee.Guard, net: Net, windows: Batch) -> jax.Array:
    estimator = functools.partial(method.reconstruct, net)
    score = functools.partial(referee.rank, estimator, guard=guard)
    return windows.map(score, jax.random.key(0), cost=None).mean()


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
    if any(each.noise.radius or layer(each.noise, Striped) for each in observations):
        # Only a half turn leaves the pattern of correlation as the network will meet it.
        down, transposed = across, 0

    def turn(leaf: Any) -> Any:
        if np.ndim(leaf) < 2:
            return leaf
        leaf = leaf[:: 1 - 2 * down, :: 1 - 2 * across]
        return leaf.swapaxes(0, 1) if transposed else leaf

    def turned(each: Observation) -> Observation:
        noise = with_layer(each.noise, Varying, lambda own: own.replace(places=turn(own.places)))
        return Observation(turn(each.y), jax.tree.map(turn, each.operator), noise)

    return tuple(map(turned, observations))


@functools.partial(quick_jit, static_argnums=0)
def _withheld_loss(
    method: Method, net: Net, observation: Observation, withheld: jax.Array
) -> jax.Array:
    estimate = method.reconstruct(net, jax.random.key(0), observation.without(withheld))
    return metrics.mse(observation.operator(estimate), observation.y, withheld)
