"""Annealed Langevin sampling of a 16 × 64 MIMO channel from 38 pilots, with the same network.

deepinv's samplers have no annealing with momentum, so its side is a batched loop on a
`LinearPhysics`. The results are compared at temperature zero, where no noise is drawn.
"""

import dataclasses
import math
from collections.abc import Callable

import deepinv
import jax
import numpy as np
import torch
from torch import Tensor

from experiments.common import Scores, Setting
from experiments.speed import contest, subjects, twins
from ssluq import Observation, data, networks, noise, operators, score

CHAINS = 16
SIGMA = math.sqrt(64 * 10**-1 / 2)  # A pilot SNR of 10 dB.


def _score(weights: dict, channels_last: bool) -> Callable[[Tensor, float], Tensor]:
    """The score of `networks.ScoreNetwork` at a signal variance of one, on (batch, H, W, 2)."""
    body = twins.Body(weights["body"], channels_last)

    def score(x: Tensor, sigma: float) -> Tensor:
        variance = sigma**2
        gain = 1 / (1 + variance)
        hints = torch.tensor([gain, math.log(variance) / 8, 0]).expand(*x.shape[:-1], -1)
        features = torch.cat([x * gain**0.5, hints], -1)
        correction = body(features.movedim(-1, 1)).movedim(1, -1)
        return correction * (gain / variance) ** 0.5 - gain * x

    return score


@torch.inference_mode()
def _posterior(
    sampler: score.Langevin, prior: Callable[[Tensor, float], Tensor], y: Tensor, pilots: Tensor
) -> Tensor:
    """`Langevin.posterior`."""
    physics = deepinv.physics.LinearPhysics(
        A=lambda x: torch.view_as_real(torch.view_as_complex(x) @ pilots),
        A_adjoint=lambda y: torch.view_as_real(torch.view_as_complex(y) @ pilots.mH),
    )
    norm, (low, high) = torch.linalg.matrix_norm(pilots, 2).item(), sampler.levels
    last = np.clip(0.2 * SIGMA / norm, low, (low * high) ** 0.5 / 2)
    start = (physics.A_adjoint(y) / norm**2).expand(CHAINS, -1, -1, -1)

    fall = (last / high) ** (2 / sampler.steps)
    momentum = min(sampler.momentum, fall**8)
    fresh = sampler.temperature * (fall - momentum)
    x = start + high * (fresh / (1 - momentum)) ** 0.5 * torch.randn(start.shape)
    move, earlier = torch.zeros(start.shape), torch.randn(start.shape)
    for sigma in np.geomspace(high, last, sampler.steps).tolist():
        alpha, eta = sampler.step_size * (1 + momentum) * sigma**2, torch.randn(start.shape)
        likelihood = physics.A_adjoint(y - physics.A(x)) / max(SIGMA, norm * sigma) ** 2
        move.mul_(momentum).add_(likelihood + prior(x, sigma), alpha=alpha)
        move.add_(earlier + eta, alpha=(alpha * fresh / 2) ** 0.5)
        x, earlier = x.add_(move), eta
    return x + last**2 * prior(x, float(last))


def run(setting: Setting) -> Scores:
    channel_key, pilot_key, noise_key, key = jax.random.split(jax.random.key(setting.seed), 4)
    channel, pilots = data.cdl_channel(channel_key), data.qpsk(pilot_key)
    operator = operators.pilots(pilots, len(channel))
    observation = Observation.simulate(noise_key, channel, operator, noise.Gaussian(SIGMA))
    net = subjects.random_net(networks.ScoreNetwork(), subjects.observed(channel), scale=0.3)
    net = net.replace(params=net.params | {"variance": np.float32(0)})
    sampler = score.Langevin(steps=30) if setting.quick else score.Langevin()
    cold = dataclasses.replace(sampler, steps=30, temperature=0.0)

    def program(sampler: score.Langevin) -> Callable[..., jax.Array]:
        return jax.jit(lambda key, net, y: sampler.posterior(key, score.learned(net), y, CHAINS))

    def make(channels_last: bool, sampler: score.Langevin = cold) -> Callable[[], Tensor]:
        arguments = twins.tensor(observation.y), twins.tensor(pilots)
        prior = _score(net.params, channels_last)
        return lambda: _posterior(sampler, prior, *arguments)

    ours = contest.ours(program(sampler), key, net, observation)
    best = contest.best_setting(make, channels_last=contest.LAYOUTS)
    sample = make(best["channels_last"], sampler)
    theirs = contest.Side(sample, sample(), best)
    figures = contest.race(ours, theirs)

    modes = make(best["channels_last"])().numpy(), program(cold)(key, net, observation)
    distance = contest.disagreement("chains without noise", *modes, 1e-3)
    spreads = theirs.result.numpy().var(0).mean(), ours.result.var(0).mean()
    contest.disagreement("posterior variances", *spreads, 0.1)
    work = contest.flops(make(best["channels_last"])) * (sampler.steps + 1) / (cold.steps + 1)
    return contest.scores(figures[0], figures[1], distance, (work, work))
