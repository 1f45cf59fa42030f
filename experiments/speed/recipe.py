"""The denoising recipe that both libraries follow. It loads neither JAX nor PyTorch."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

# Networks learn soonest in units where the noise is 1/4. Here that stands for 25 grey levels.
SIGMA, GREY_LEVEL = 0.25, 0.01
CROP, BATCH = 48, 4
LEARNING_RATE = 5e-3
CHECKPOINTS = 40


class Checkpoint(NamedTuple):
    """The moving average of the weights after some steps, and the time of day."""

    time: float
    steps: int
    weights: Any


def crops(random: np.random.Generator, noisy: np.ndarray) -> np.ndarray:
    """A batch of random squares, each mirrored and transposed at random."""
    squares = []
    for image in random.integers(len(noisy), size=BATCH):
        top, left = random.integers(np.array(noisy.shape[1:3]) - CROP + 1)
        down, across, transposed = random.integers(2, size=3)
        square = noisy[image, top : top + CROP, left : left + CROP]
        square = square[:: 1 - 2 * down, :: 1 - 2 * across]
        squares.append(square.swapaxes(0, 1) if transposed else square)
    return np.stack(squares)


def train(
    step: Callable[[np.ndarray, int, float, float], None],
    weights: Callable[[], Any],
    noisy: np.ndarray,
    steps: int,
    seed: int,
) -> list[Checkpoint]:
    """Calls `step(crops, count, progress, the new weights' share of the average)`."""
    random, checkpoints = np.random.default_rng(seed), []
    for count in range(steps):
        step(crops(random, noisy), count, (count + 0.5) / steps, 30 / (30 + count))
        if (count + 1) * CHECKPOINTS % steps < CHECKPOINTS:
            saved = weights()
            checkpoints.append(Checkpoint(time.time(), count + 1, saved))
    return checkpoints
