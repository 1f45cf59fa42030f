"""The denoising recipe in deepinv, as a bare loop."""

import copy
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import deepinv
import numpy as np
import torch
from torch import Tensor

from experiments.speed import recipe, twins


def rate(peak: float, progress: float) -> float:
    """The schedule of `Trainer`."""
    return peak * min(progress / 0.05, 1.5 * (1 - progress), 1)


def descend(model: torch.nn.Module, optimiser: Any, loss: Tensor, learning_rate: float) -> None:
    model.zero_grad()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
    optimiser.param_groups[0]["lr"] = learning_rate
    optimiser.step()


def adam(parameters: Any) -> torch.optim.Adam:
    return torch.optim.Adam(parameters, betas=(0.9, 0.99), fused=True)


def sure(rng: torch.Generator | None = None) -> Callable[[twins.Denoiser, Tensor], Tensor]:
    physics = deepinv.physics.Denoising(deepinv.physics.GaussianNoise(recipe.SIGMA))
    loss = deepinv.loss.SureGaussianLoss(recipe.SIGMA, rng=rng)
    return lambda model, y: loss(y=y, x_net=model(y), physics=physics, model=model).mean()


class _Muon:
    """optax's Muon for kernels, batched by shape. PyTorch's uses bfloat16, slow on most CPUs."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.groups: dict[tuple, list] = defaultdict(list)
        self.momenta: dict[tuple, Tensor] = {}
        for weight in model.parameters():
            if weight.ndim > 1:
                self.groups[weight.shape].append(weight)

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        for shape, weights in self.groups.items():
            gradient = torch.stack([weight.grad for weight in weights]).flatten(2)
            momentum = self.momenta.setdefault(shape, torch.zeros_like(gradient))
            x = gradient.lerp(momentum.lerp_(gradient, 0.1), 0.9)
            tall = x.shape[1] > x.shape[2]
            x = (x.mT if tall else x) / (x.norm(dim=(1, 2), keepdim=True) + 1e-8)
            for _ in range(5):
                gram = x @ x.mT
                polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
                x = torch.baddbmm(x, polynomial, x, beta=3.4445)
            updates = (x.mT if tall else x).reshape(-1, *shape).unbind()
            torch._foreach_add_(weights, updates, alpha=-0.2 * x.shape[2] ** 0.5 * learning_rate)


def train(
    weights: dict, noisy: np.ndarray, steps: int, seed: int, threads: int, channels_last: bool
) -> list[recipe.Checkpoint]:
    torch.manual_seed(seed)
    torch.set_num_threads(threads)
    model, loss = twins.Denoiser(weights, recipe.SIGMA, channels_last), sure()
    average, kernels = copy.deepcopy(model).requires_grad_(False), _Muon(model)
    biases = adam([weight for weight in model.parameters() if weight.ndim == 1])

    def step(ys: np.ndarray, _: int, progress: float, share: float) -> None:
        learning_rate = rate(recipe.LEARNING_RATE, progress)
        descend(model, biases, loss(model, twins.images(ys)), learning_rate)
        kernels.step(learning_rate)
        with torch.no_grad():
            torch._foreach_lerp_(list(average.parameters()), list(model.parameters()), share)

    return recipe.train(step, lambda: {"body": average.body.exported()}, noisy, steps, seed)
