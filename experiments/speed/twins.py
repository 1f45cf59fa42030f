"""ssluq's networks in PyTorch, built from the same weights. It does not load JAX."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

Layers = Iterator[Callable[[Tensor], Tensor]]


def tensor(array: Any) -> Tensor:
    return torch.from_numpy(np.array(array))


def images(array: Any) -> Tensor:
    """From (batch, H, W, C) to PyTorch's order."""
    return tensor(np.moveaxis(array, -1, 1)).contiguous()


def array(images: Tensor) -> np.ndarray:
    """The inverse of `images`."""
    return images.detach().movedim(1, -1).numpy()


def residual_blocks(x: Tensor, layers: Layers, count: int) -> Tensor:
    for _ in range(count):
        inner, outer = next(layers), next(layers)
        x = outer(F.silu(inner(x), inplace=not torch.is_grad_enabled())).add_(x)
    return x


def _fold(x: Tensor) -> Tensor:
    cells = x.movedim(1, -1).unflatten(2, (-1, 2)).unflatten(1, (-1, 2))
    return cells.transpose(2, 3).flatten(3).movedim(-1, 1)


def _unfold(x: Tensor) -> Tensor:
    cells = x.movedim(1, -1).unflatten(3, (2, 2, -1)).transpose(2, 3)
    return cells.flatten(3, 4).flatten(1, 2).movedim(-1, 1)


class Body(nn.Module):
    """A `ResNet` on images, or a `UNet` of two scales on sizes that its stride divides."""

    def __init__(self, weights: Mapping[str, Any], channels_last: bool) -> None:
        super().__init__()
        self.layout = torch.channels_last if channels_last else torch.contiguous_format
        self.layers = nn.ModuleDict()
        for name in sorted(weights, key=lambda name: int(name.split("_")[1])):
            kernel = np.array(weights[name]["kernel"], ndmin=4).transpose(3, 2, 0, 1)
            outputs, inputs, size, _ = kernel.shape
            layer = self.layers[name] = nn.Conv2d(inputs, outputs, size, padding=size // 2)
            layer.load_state_dict({"weight": tensor(kernel), "bias": tensor(weights[name]["bias"])})
        self.to(memory_format=self.layout)

    def forward(self, x: Tensor) -> Tensor:
        convolutions, dense = (
            [layer for name, layer in self.layers.items() if kind in name]
            for kind in ("Conv", "Dense")
        )
        first, *inner, last = convolutions
        layers, count = iter(inner), len(inner) // 2
        if not dense:
            x = first(x.contiguous(memory_format=self.layout))
            return last(F.silu(residual_blocks(x, layers, count)))
        (down, up), count = dense, count // 3
        skip = first(_fold(x).contiguous(memory_format=self.layout))
        skip = residual_blocks(skip, layers, count)
        x = residual_blocks(down(_fold(skip).contiguous(memory_format=self.layout)), layers, count)
        return _unfold(last(residual_blocks(skip + _unfold(up(x)), layers, count)))

    def exported(self, gradients: bool = False) -> dict[str, dict[str, np.ndarray]]:
        """A copy of the weights, or of their gradients, in Flax's layout."""
        weights: dict[str, dict[str, np.ndarray]] = {name: {} for name in self.layers}
        for (name, layer), part in itertools.product(self.layers.items(), ("kernel", "bias")):
            parameter: Any = layer.bias if part == "bias" else layer.weight
            values = (parameter.grad if gradients else parameter).detach().numpy().copy()
            if part == "kernel":
                values = values.transpose(2, 3, 1, 0)[(0, 0) if "Dense" in name else ...]
            weights[name][part] = values
        return weights


class Denoiser(nn.Module):
    """`networks.Denoiser` for Gaussian noise, as a deepinv model."""

    def __init__(self, weights: Mapping[str, Any], sigma: float, channels_last: bool) -> None:
        super().__init__()
        self.body, self.hint = Body(weights["body"], channels_last), 4 * sigma**2

    def forward(self, y: Tensor, physics: Any = None, mask: Tensor | None = None) -> Tensor:
        hint = torch.full_like(y, self.hint)
        if mask is not None:
            totals, counts = (F.avg_pool2d(values, 3, 1, 1) for values in (y, mask.float()))
            y = torch.where(mask, y, totals / counts.clamp(min=1e-9))
            hint = torch.where(mask, hint, -1)
        return y + self.body(torch.cat([y, hint], 1)) / 4
