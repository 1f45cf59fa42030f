"""The time to a Jacobian diagonal on 256 × 256 pixels with an RMS error of 0.03.

deepinv has no such tool, so its side averages Gaussian probes by finite differences, as its
`mc_div` does: one forward pass each. The exact diagonal tells both sides, off the clock, how many
probes are enough.
"""

import itertools
from collections.abc import Callable, Iterator

import jax
import numpy as np
import torch

from experiments.common import Scores, Setting
from experiments.speed import contest, recipe, subjects, twins
from experiments.speed.exact_divergence import exact_diagonal
from ssluq import jacobian, networks

TARGET = 0.03
_TAU = 1e-3
_MOST_PROBES = 4096


@torch.inference_mode()
def _gaussian_means(model: twins.Denoiser, y: torch.Tensor) -> Iterator[torch.Tensor]:
    """The estimate after each further probe. One image already fills the cache, and the cores."""
    value, total, random = model(y), torch.zeros_like(y), torch.Generator().manual_seed(0)
    for count in range(1, _MOST_PROBES):
        probe = torch.randn(y.shape, generator=random)
        yield total.addcmul_(probe, model(y + _TAU * probe) - value) / (_TAU * count)
    raise AssertionError("the Gaussian probes do not approach ssluq's exact diagonal")


def run(setting: Setting) -> Scores:
    net, key = subjects.trained_denoiser(setting), jax.random.key(setting.seed)
    y = subjects.with_noise(subjects.picture(setting, 32 if setting.quick else 256), setting.seed)
    exact, image = np.asarray(jax.jit(exact_diagonal)(key, net, y)), twins.images(y[None])

    def error(diagonal: np.ndarray) -> float:
        return float(np.sqrt(np.mean((diagonal - exact) ** 2)))

    for period in itertools.count(2):

        def estimate(
            key: jax.Array, net: networks.Net, y: jax.Array, period: int = period
        ) -> tuple:
            probes = jacobian.Probes(period, draws=1)
            return jacobian.diagonal(key, lambda y: net(subjects.observed(y)), y, probes)

        ours = contest.ours(jax.jit(estimate), key, net, y)
        if error(ours.result.value) <= TARGET:
            break

    def make(channels_last: bool) -> Callable[[], torch.Tensor]:
        means = _gaussian_means(twins.Denoiser(net.params, recipe.SIGMA, channels_last), image)
        return lambda: next(means)

    best = contest.best_setting(make, channels_last=contest.LAYOUTS)
    refine, count, reached = make(best["channels_last"]), 0, np.inf
    while reached > TARGET:
        mean, count = refine(), count + 1
        reached = error(twins.array(mean)[0])

    def reach() -> None:
        again = make(best["channels_last"])
        for _ in range(count):
            again()

    figures = contest.race(ours, contest.Side(reach, mean, best), rounds=3)
    one_pass = contest.flops(refine)
    return contest.scores(
        figures[0] | {"probes": period**2, "rms_error": error(ours.result.value)},
        figures[1] | {"probes": count, "rms_error": reached},
        # Each is within the target of the exact diagonal, so their means are far closer.
        contest.disagreement("mean diagonals", mean.mean().item(), exact.mean(), 0.03),
        ((period**2 + 1) * one_pass, (count + 1) * one_pass),
    )
