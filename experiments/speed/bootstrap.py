"""100 equivariant bootstrap samples for inpainting on 256 × 256 pixels, with eight layers.

deepinv has no bootstrap, so its side is a batched loop on its `Inpainting` operator.
"""

from collections.abc import Callable

import deepinv
import jax
import numpy as np
import torch

from experiments.common import Scores, Setting
from experiments.speed import contest, recipe, subjects, twins
from ssluq import Observation, networks, noise, operators, uq

SAMPLES = 100


@torch.inference_mode()
def _bootstrap(
    model: twins.Denoiser, y: torch.Tensor, mask: torch.Tensor, samples: int, batch: int
) -> tuple[torch.Tensor, torch.Tensor, np.ndarray]:
    """The estimate, the samples of its error, and their MSE in the range and the null space."""
    gaussian = deepinv.physics.GaussianNoise(recipe.SIGMA)
    physics = deepinv.physics.Inpainting(y.shape[1:], mask.float(), noise_model=gaussian)
    estimate, random = model(y, mask=mask), np.random.default_rng(0)
    errors, energies = [], np.zeros(2)
    for _ in range(samples // batch):
        shifts = random.integers(y.shape[2:], size=(batch, 2))
        flips = [[axis for axis in (1, 2) if random.random() < 0.5] for _ in range(batch)]
        elements = list(zip(shifts, flips, strict=True))
        moved = torch.stack(
            [estimate[0].roll(list(by), (1, 2)).flip(axes) for by, axes in elements]
        )
        error = model(physics.noise_model(moved) * physics.mask, mask=mask) - moved
        measured = physics.A(error)
        energies += [part.square().sum().item() for part in (measured, error - measured)]
        for each, (by, axes) in zip(error, elements, strict=True):
            errors.append(each.flip(axes).roll(list(-by), (1, 2)))
    return estimate, torch.stack(errors), energies / (samples * y.numel())


def run(setting: Setting) -> Scores:
    net, key = subjects.trained_denoiser(setting), jax.random.key(setting.seed)
    x = subjects.picture(setting, 32 if setting.quick else 256)
    mask = np.random.default_rng(setting.seed).random(x.shape) < 0.7
    y = subjects.with_noise(x, setting.seed) * mask
    observation = Observation(y, operators.inpainting(mask), noise.Gaussian(recipe.SIGMA))

    def bootstrap(key: jax.Array, net: networks.Net, observation: Observation) -> uq.Bootstrap:
        return uq.bootstrap(key, lambda _, each: net(each), observation, samples=SAMPLES)

    ours = contest.ours(jax.jit(bootstrap), key, net, observation)

    def make(channels_last: bool, batch: int, samples: int = 4) -> Callable[[], tuple]:
        model = twins.Denoiser(net.params, recipe.SIGMA, channels_last)
        arguments = twins.images(y[None]), twins.images(mask[None]), samples, batch
        return lambda: _bootstrap(model, *arguments)

    best = contest.best_setting(make, channels_last=contest.LAYOUTS, batch=(1, 4))
    sample = make(best["channels_last"], best["batch"], SAMPLES)
    theirs = contest.Side(sample, sample(), best)
    figures = contest.race(ours, theirs, rounds=4)

    found, (estimate, errors, energies) = ours.result, theirs.result
    distance = contest.disagreement("estimates", twins.array(estimate), found.estimate, 1e-4)
    # The two sides draw different samples.
    contest.disagreement("MSEs", energies, [found.range_mse, found.null_mse], 0.1)
    spreads = twins.array(errors).std(0), np.std(found.errors, 0)
    contest.disagreement("maps of the spread", *spreads, 0.25)
    work = contest.flops(make(best["channels_last"], 1, 1)) / 2 * (SAMPLES + 1)
    return contest.scores(figures[0], figures[1], distance, (work, work))
