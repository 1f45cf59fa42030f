"""The exact divergence of eight layers on 64 × 64 pixels, against deepinv's `exact_div`.

`exact_div` takes one backward pass for each pixel and keeps the graph of each, which at this size
needs tens of gigabytes. So it is called on a few pixels of the whole image at a time, and timed
on every eighth row.
"""

import math
from collections.abc import Callable

import deepinv
import jax
import numpy as np
import torch
from deepinv.loss.sure import exact_div

from experiments.common import Scores, Setting
from experiments.speed import contest, recipe, subjects, twins
from ssluq import jacobian, networks

_PIXELS_A_CALL = 16
_ROW_STEP = 8


def exact_diagonal(key: jax.Array, net: networks.Net, y: jax.Array) -> jax.Array:
    """The Jacobian's diagonal for `subjects.EIGHT_LAYERS`, whose radius is 8."""
    probes = jacobian.Probes(period=9, draws=1)
    return jacobian.diagonal(key, lambda y: net(subjects.observed(y)), y, probes).value


def _sum_over_run(model: twins.Denoiser, y: torch.Tensor, row: int, column: int) -> float:
    run = ..., slice(row, row + 1), slice(column, column + _PIXELS_A_CALL)

    def restricted(part: torch.Tensor, _: object) -> torch.Tensor:
        whole = y.clone()
        whole[run] = part
        return model(whole)[run]

    return (
        _PIXELS_A_CALL * exact_div(y[run].clone(), deepinv.physics.Denoising(), restricted).item()
    )


def run(setting: Setting) -> Scores:
    size, net = 16 if setting.quick else 64, subjects.trained_denoiser(setting)
    y = subjects.with_noise(subjects.picture(setting, size), setting.seed)
    ours = contest.ours(jax.jit(exact_diagonal), jax.random.key(setting.seed), net, y)
    image = twins.images(y[None])

    def model(channels_last: bool) -> twins.Denoiser:
        return twins.Denoiser(net.params, recipe.SIGMA, channels_last).requires_grad_(False)

    def make(channels_last: bool) -> Callable[[], float]:
        twin = model(channels_last)
        return lambda: _sum_over_run(twin, image, 0, 0)

    best = contest.best_setting(make, channels_last=contest.LAYOUTS)
    twin, rows = model(best["channels_last"]), range(0, size, _ROW_STEP)
    runs = [(row, column) for row in rows for column in range(0, size, _PIXELS_A_CALL)]

    def sample() -> list[float]:
        return [_sum_over_run(twin, image, *each) for each in runs]

    works = ours.work, sample, lambda: twin(image.clone().requires_grad_())
    sums, (our_seconds, seconds, forward) = sample(), contest.shortest(works, 5)
    # One call on the whole image would need the forward pass only once.
    seconds = (seconds - len(runs) * forward) * _ROW_STEP + forward

    expected = np.asarray(ours.result)[::_ROW_STEP].reshape(-1, _PIXELS_A_CALL).sum(1)
    distance = contest.disagreement("divergences", sums, expected, 1e-4)
    one_pass = contest.flops(lambda: twin(image))
    theirs = {"seconds": seconds, "sampled_share": 1 / _ROW_STEP, **best}
    work = (9**2 + 1) * one_pass, (math.prod(y.shape) + 1) * one_pass
    return contest.scores({"seconds": our_seconds} | ours.figures, theirs, distance, work)
