"""One cell of the validity study in deepinv: the same network, losses, steps and tools.

deepinv's splitting loss builds new operators at each step and is for images, so the splitting
losses are written on the matrix, which is quicker. It has none of the tools, which are batched
over the test signals. The calibrated tool is left out, in deepinv's favour.
"""

from collections.abc import Callable, Mapping
from typing import Any

import deepinv
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from experiments.speed import recipe_deepinv, twins

_SAMPLES, _REPEATS = 99, 5


def _circular(kernel: Tensor, bias: Tensor) -> Callable[[Tensor], Tensor]:
    """Five taps as one matrix product, which at this size beats `conv1d`."""

    def convolve(x: Tensor) -> Tensor:
        padded = torch.cat([x[:, -2:], x, x[:, :2]], 1)
        taps = torch.cat([padded[:, tap : tap + x.shape[1]] for tap in range(5)], -1)
        return F.linear(taps, kernel, bias)

    return convolve


class Unrolled(nn.Module):
    """The default `networks.Unrolled` for one matrix and noise level."""

    def __init__(self, weights: Mapping[str, Any], a: Tensor, sigma: float) -> None:
        super().__init__()
        body, stages = weights["body"], range(len(weights["steps"]))
        self.kernels, self.biases = (
            nn.ParameterList(
                twins.tensor(body[name][part][stage].T) for stage in stages for name in sorted(body)
            )
            for part in ("kernel", "bias")
        )
        self.steps = nn.ParameterList(map(twins.tensor, weights["steps"]))
        self.a, self.gram = a, a @ a.T
        damping = sigma**2 / 0.1 + 1e-4 * torch.linalg.matrix_norm(a, 2) ** 2
        self.diagonal = damping * torch.eye(len(a))
        self.gain = torch.linalg.solve(self.gram + self.diagonal, a)

    def forward(self, y: Tensor, physics: Any = None, visible: Tensor | None = None) -> Tensor:
        gain = self.gain
        if visible is not None:
            gram = self.gram * (visible[:, None] & visible[..., None]) + self.diagonal
            gain = torch.linalg.solve(gram, self.a * visible[..., None])

        def backproject(residual: Tensor) -> Tensor:
            return (residual[:, None] @ gain).mT

        layers = map(_circular, self.kernels, self.biases)
        x = change = backproject(y)
        memory = torch.zeros(*x.shape[:2], 3)
        for step in self.steps:
            hidden = next(layers)(torch.cat([x, change, memory], -1))
            hidden = twins.residual_blocks(hidden, layers, 1)
            output = next(layers)(F.silu(hidden))
            x, memory = x + output[..., :1], memory + output[..., 1:]
            change = backproject(y - x[..., 0] @ self.a.T)
            x = x + step * change
        return x[..., 0]


def _elements(count: int, size: int) -> Tensor:
    """Random circular shifts and flips, as the entry of x that each entry of Tx takes."""
    direction = 2 * torch.randint(2, (count, 1)) - 1
    return (direction * torch.arange(size) + torch.randint(size, (count, 1))) % size


def _loss(method: str, model: Unrolled, physics: Any, sigma: float) -> Callable[[Tensor], Tensor]:
    sure = deepinv.loss.SureGaussianLoss(sigma)
    equivariance = deepinv.loss.EILoss(lambda x: x.gather(1, _elements(*x.shape)), no_grad=True)

    def hiding(y: Tensor, hidden: Tensor) -> Tensor:
        squares = (physics.A(model(y * ~hidden, visible=~hidden)) - y).square()
        return ((squares * hidden).sum(1) / hidden.sum(1)).mean()

    def noise2self(y: Tensor) -> Tensor:
        return hiding(y, torch.arange(y.shape[1]) % 5 == torch.randint(5, (len(y), 1)))

    def ssdu(y: Tensor) -> Tensor:
        ranks = torch.rand_like(y)
        return hiding(y, ranks <= ranks.amin(1, keepdim=True).clamp(min=0.25))

    def ei(y: Tensor) -> Tensor:
        x = model(y)
        return sure(y, x, physics, model).mean() + equivariance(x, physics, model)

    def noisier2noise(y: Tensor) -> Tensor:
        return F.mse_loss(physics.A(model(y + sigma * torch.randn_like(y))), y)

    return {each.__name__: each for each in (noise2self, ssdu, ei, noisier2noise)}[method]


def _tools(
    estimator: Callable[[Tensor, Tensor], Tensor], physics: Any, sigma: float, x: Tensor, y: Tensor
) -> dict[tuple[str, str], Tensor]:
    """The scores by tool and metric. The estimator's second argument is its own noise."""
    (count, rows), own = y.shape, torch.randn_like(y)
    copies = y.repeat_interleave(rows, 0).requires_grad_()
    estimates = estimator(copies, own.repeat_interleave(rows, 0))
    basis = torch.eye(rows).repeat(count, 1)
    J = torch.autograd.grad(physics.A(estimates), copies, basis)[0].view(count, rows, rows)
    with torch.no_grad():
        estimate = estimates[::rows]
        diagonal, misfit = J.diagonal(dim1=1, dim2=2), (y - physics.A(estimate)).square()
        sure = (misfit - sigma**2 + 2 * sigma**2 * diagonal).mean()
        R = 4 * sigma**2 * misfit.sum(1) + sigma**4 * (4 * (J * J.mT).sum((1, 2)) - 2 * rows)

        again = physics(x.repeat(_REPEATS, 1))
        fixed = torch.randn_like(again)
        risks = deepinv.loss.SureGaussianLoss(sigma)(
            again, estimator(again, fixed), physics, lambda y, _: estimator(y, fixed)
        )

        elements = _elements(_SAMPLES * count, x.shape[1])
        moved = estimate.repeat(_SAMPLES, 1).gather(1, elements)
        # In pieces that fit the cache.
        pieces = [estimator(each, torch.randn_like(each)) for each in physics(moved).split(512)]
        errors = torch.empty_like(moved).scatter_(1, elements, torch.cat(pieces) - moved)
        margins = errors.view(_SAMPLES, count, -1).abs().sort(0).values
        return {
            ("reconstruction", "mse"): F.mse_loss(estimate, x),
            ("sure", "estimate"): (sure + _REPEATS * risks.mean()) / (_REPEATS + 1),
            ("higher_order_sure", "squared_error"): R.mean() / rows**2,
            ("tweedie", "estimate"): sigma**2 * diagonal.mean(),
            ("bootstrap", "estimate"): errors.square().mean(),
            ("bootstrap", "coverage_90"): ((estimate - x).abs() <= margins[89]).float().mean(),
        }


def run_cell(
    method: str, model: Unrolled, sigma: float, steps: int, ys: Tensor, test: tuple[Tensor, Tensor]
) -> dict[tuple[str, str], float]:
    """Trains on the measurements `ys`, and scores on the `test` signals and measurements."""
    a, pinv = model.a, torch.linalg.pinv(model.a)
    physics = deepinv.physics.LinearPhysics(
        lambda x: x @ a.T, lambda y: y @ a, noise_model=lambda y: y + sigma * torch.randn_like(y)
    )
    loss, optimiser = _loss(method, model, physics, sigma), recipe_deepinv.adam(model.parameters())
    for progress in (np.arange(steps) + 0.5) / steps:
        batch = ys[torch.randint(len(ys), (8 if method == "ei" else 16,))]
        recipe_deepinv.descend(model, optimiser, loss(batch), recipe_deepinv.rate(2e-2, progress))
    model.requires_grad_(False)

    def estimator(y: Tensor, eta: Tensor) -> Tensor:
        if method != "noisier2noise":
            return model(y)
        f = model(torch.cat([y + sigma * eta, y - sigma * eta])).unflatten(0, (2, -1)).mean(0)
        return f + (physics.A(f) - y) @ pinv.T

    return {name: value.item() for name, value in _tools(estimator, physics, sigma, *test).items()}
