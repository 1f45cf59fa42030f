"""What the two SURE-Score experiments share: noisy training sets, and training a prior on one."""

import math
from pathlib import Path

import jax
import numpy as np

from experiments import common
from ssluq import Batch, operators
from ssluq.noise import Gaussian
from ssluq.training import Model, Task, Trainer, held_out

TRAINING_SNRS = {"train_snr_0": 0, "train_snr_10": 10}
MINUTES = 15


def sigma_at(snr: float, power: float = 1.0) -> float:
    """The noise level of each real component, for complex entries of this mean power."""
    return math.sqrt(power * 10 ** (-snr / 10) / 2)


def with_noise(seed: tuple[int, ...], signals: np.ndarray, sigma: float) -> np.ndarray:
    """The one noisy copy of each signal."""
    return signals + sigma * np.random.default_rng(seed).standard_normal(signals.shape, np.float32)


def train(
    setting: common.Setting,
    folder: Path,
    trainer: Trainer,
    signals: np.ndarray,
    sigma: float,
    steps: int,
    crop: int | None = None,
) -> Model:
    """Trains on signals that hold noise of level `sigma`. The first twentieth validates.

    With `crop`, it trains on random squares of that side, mirrored at random.
    """
    held, (height, width) = max(len(signals) // 20, 1), signals.shape[1:3]
    shape = signals.shape[1:] if crop is None else (crop, crop, 2)
    like = jax.device_get(
        Batch.of(np.zeros((1, *shape), np.float32), operators.identity(shape), Gaussian(sigma))
    )

    def view(random: np.random.Generator, signal: np.ndarray) -> np.ndarray:
        if crop is None:
            return signal
        top, left, mirrored = random.integers([height - crop + 1, width - crop + 1, 2])
        return signal[top : top + crop, left : left + crop][:, :: 1 - 2 * mirrored]

    def draw(random: np.random.Generator, low: int = held, high: int = len(signals)) -> Batch:
        chosen = random.integers(low, high, trainer.batch_size)
        ys = np.stack([view(random, signals[index]) for index in chosen])
        # A constant phase changes neither the signals' distribution nor that of the noise.
        phases = np.exp(2j * np.pi * random.random((len(ys), 1, 1, 1))).astype(np.complex64)
        return like.with_ys((ys.view(np.complex64) * phases).view(np.float32))

    fixed = np.random.default_rng(setting.seed)
    validation = [draw(fixed, 0, held) for _ in range(setting.size(1, 12, 12))]
    task = Task(draw, held_out(trainer.method, validation))
    return setting.train(folder, trainer, task, steps, MINUTES)
