"""Plain NumPy functions for `ssluq assess`. None is told the noise: each has its fixed setting."""

import functools
import importlib
import itertools
from collections import Counter
from typing import Any

import numpy as np
from scipy import ndimage

from experiments.peers import bart

SIGMA = 25.0
calls: Counter[str] = Counter()
network: Any = None


def bm3d(y: np.ndarray, sigma: float = SIGMA) -> np.ndarray:
    return importlib.import_module("bm3d").bm3d(y, sigma)


def non_local_means(y: np.ndarray, strength: float = 0.6) -> np.ndarray:
    denoise = importlib.import_module("skimage.restoration").denoise_nl_means
    return denoise(y, 5, 6, strength * SIGMA, sigma=SIGMA)


non_local_means_smoother = functools.partial(non_local_means, strength=0.75)


def median(y: np.ndarray) -> np.ndarray:
    """On 8 bits, as in an image editor."""
    calls["median"] += 1
    return ndimage.median_filter(y.round().clip(0, 255).astype(np.uint8), 5)


def pytorch(y: np.ndarray) -> np.ndarray:
    import torch

    with torch.no_grad():
        return y - 255 * network(torch.tensor(y / 255 - 0.5)[None, None])[0, 0].numpy()


def train(clean: np.ndarray, steps: int, seed: int) -> None:
    """Makes `pytorch` a small DnCNN, from clean images (N, H, W) that are not scored."""
    import torch
    from torch import nn

    global network
    torch.manual_seed(seed)
    widths = [1, 24, 24, 24, 24, 1]
    layers = [nn.Conv2d(a, b, 3, padding=1) for a, b in itertools.pairwise(widths)]
    network = nn.Sequential(*(each for layer in layers for each in (layer, nn.ReLU())))[:-1]
    optimiser = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, steps)
    images = torch.tensor(clean / 255 - 0.5)[:, None]
    for _ in range(steps):
        top, left = torch.randint(min(clean.shape[1:]) - 32, (2,))
        x = images[torch.randint(len(images), (8,)), :, top : top + 32, left : left + 32]
        noise = SIGMA / 255 * torch.randn_like(x)
        optimiser.zero_grad()
        (network(x + noise) - noise).square().mean().backward()
        optimiser.step()
        schedule.step()


def _pics(weight: float, kspace: np.ndarray, maps: np.ndarray) -> np.ndarray:
    return bart.pics(kspace, maps, "W", weight)


pics_light, pics_medium, pics_heavy = (functools.partial(_pics, w) for w in (0.002, 0.008, 0.032))
