"""Trains the networks of a model on scans."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from ssluq import problems
from ssluq.errors import InputError
from ssluq.networks import Starting, starting_net
from ssluq.observation import Batch, Observation
from ssluq.problems.scans import Scan, in_one_form, widest_guard
from ssluq.reconstruction import plan, validation
from ssluq.reconstruction.holdout import UNSEEN, Holdout, Sampler, has_windows, sampler
from ssluq.reconstruction.model import TrainedModel, channels_of
from ssluq.training import Model, Task, Trainer, starting, train

_CROP, _LEAST_CROP = 64, 16
_VALIDATION_ENTRIES, _LEAST_WINDOWS = 2**17, 8
_MINUTES, _PATIENCE = 2.0, 4
_PASSES, _LEAST_STEPS = 100, 200
_UNADAPTED = "the starting network alone, which has seen only generated scenes."
_NO_GAIN = "the starting network alone, because adapting it did not help on held-out data."


def fit(
    scans: Sequence[Scan],
    minutes: float | None = None,
    method: str | None = None,
    *,
    steps: int | None = None,
    seed: int = 0,
    checkpoint_folder: Path | None = None,
) -> TrainedModel:
    """Adapts the starting network to the scans, or trains a new one for signals or a prior.

    It stops after `minutes` or `steps`; with `steps` alone the result repeats exactly. By default
    it stops once held-out data show no more gain, and after two minutes at most. With
    `minutes=0` it returns the starting network. With a `checkpoint_folder` it resumes after a kill.
    """
    if minutes == 0:
        check(scans, method, minutes, steps)
        return _described(starting(), scans, UNSEEN, _UNADAPTED)
    trainer, reason = plan.choose(scans, method)
    trainer, holdout = trainer.across(jax.local_devices()), Holdout.choose(scans)
    tasks = [_task(scans, holdout, index, trainer, seed) for index in range(holdout.networks)]
    length: dict = {"steps": steps, "minutes": minutes}
    adapts = trainer.network == Starting()
    if minutes is None and steps is None:
        length = {"steps": _worthwhile_steps(scans, trainer), "minutes": _MINUTES}
        length["patience"] = _PATIENCE if adapts else None
    key = jax.random.key(seed)
    model, _ = train(key, trainer, tasks, average=True, folder=checkpoint_folder, **length)
    assert model.history is not None
    if adapts and not np.nanargmin(model.history[..., 2], 1).any():
        return _described(starting().replace(history=model.history), scans, UNSEEN, _NO_GAIN)
    return _described(model, scans, holdout, reason)


def _described(model: Model, scans: Sequence[Scan], holdout: Holdout, reason: str) -> TrainedModel:
    return TrainedModel(
        **vars(model),
        kind=scans[0].kind,
        channels=channels_of(scans[0]),
        reason=reason,
        group=problems.BY_NAME[scans[0].kind].group,
        holdout=holdout,
        noises={scan.digest: scan.noise for scan in scans},
        units={scan.digest: scan.units for scan in scans},
    )


def _worthwhile_steps(scans: Sequence[Scan], trainer: Trainer) -> int | None:
    """After this many, a network has little left to learn from these pixels but their noise."""
    if not has_windows(scans[0]):
        return None
    pixels = sum(math.prod(scan.ys.shape[:3]) for scan in scans) / 2
    return max(round(_PASSES * pixels / (trainer.batch_size * _CROP**2)), _LEAST_STEPS)


def check(
    scans: Sequence[Scan], method: str | None, minutes: float | None, steps: int | None
) -> None:
    """Raises the `InputError` that `fit` would, without training."""
    if minutes == 0:
        if method or steps:
            raise InputError("--minutes=0 trains nothing, so it takes no --method or --steps")
        if len(scans[0].image_shape) == 1:
            raise InputError(
                f"{scans[0].name}: holds 1-D signals, and the starting network takes images. "
                "Give --shape, or some --minutes"
            )
        return
    plan.choose(scans, method)
    holdout = Holdout.choose(scans)
    for network in range(holdout.networks):
        _windows(scans, holdout, network)


def _windows(scans: Sequence[Scan], holdout: Holdout, network: int) -> Sampler:
    """Training windows. They need room to move, or a network learns its few views by heart."""
    room = sampler(scans, holdout, network, _CROP).largest_side
    return sampler(scans, holdout, network, min(_CROP, max(2 * room // 3, _LEAST_CROP)))


def _task(scans: Sequence[Scan], holdout: Holdout, index: int, trainer: Trainer, seed: int) -> Task:
    """Network `index` trains on its own regions, and is validated on what it never sees."""
    scans, problem, needs = (
        in_one_form(scans),
        problems.BY_NAME[scans[0].kind],
        trainer.method.needs,
    )
    own, other = (_windows(scans, holdout, k % holdout.networks) for k in (index, index + 1))
    withheld, fixed = functools.cache(holdout.withheld), np.random.default_rng([seed, index])

    def example(random: np.random.Generator, source: Sampler) -> tuple[Observation, ...]:
        piece = source.draw(random)
        observation = piece.observation
        if holdout.by == "entries":
            observation = observation.without(withheld(piece.scan, piece.frame))
        second = [piece.second] if needs.target == "second" else []
        return problem.view(random, piece.scan, observation, *second)

    def draw(random: np.random.Generator, source: Sampler = own) -> tuple[Batch, ...]:
        examples = (example(random, source) for _ in range(trainer.batch_size))
        return tuple(map(Batch.stack, zip(*examples, strict=True)))

    method, start = trainer.method, starting_net() if trainer.network == Starting() else None
    # A loss that hides pixels or takes a second measurement is its own referee, and a denser one.
    if problem.denoises and scans[0].second is None and not needs.independent_noise:
        side = min(3 * _CROP // 2, max(other.largest_side // 2, other.side))
        count = min(_VALIDATION_ENTRIES, 2 * other.area) // side**2
        pieces = [other.draw(fixed, side) for _ in range(max(count, _LEAST_WINDOWS))]
        windows = Batch.stack([piece.observation for piece in pieces])
        guard = widest_guard([piece.scan for piece in pieces])
        return Task(draw, validation.by_referee(method, windows, guard, start))
    if holdout.by != "entries":
        entries = _VALIDATION_ENTRIES // draw(fixed)[0].stacked.y.size
        batches = [draw(fixed, other) for _ in range(np.clip(entries, _LEAST_WINDOWS, 16))]
        recipe = problem.recipe(scans)
        if start and recipe.judge:
            method, batches = recipe.method(recipe.judge), [each[:1] for each in batches]
        return Task(draw, validation.by_loss(method, batches, start))
    pieces = own.sample(fixed, 0, 2 * _VALIDATION_ENTRIES, 8)
    examples = [(piece.observation, withheld(piece.scan, piece.frame)) for piece in pieces]
    return Task(draw, validation.by_withheld(method, examples, start))
