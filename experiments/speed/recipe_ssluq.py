"""The denoising recipe in ssluq."""

from typing import Any

import jax
import numpy as np
import optax

from experiments.speed import recipe
from ssluq import Batch, methods, networks, noise, operators, training
from ssluq.compiling import lasting_jit, quick_jit


def batch_of(ys: Any) -> Batch:
    return Batch.of(ys, operators.identity(ys.shape[1:]), noise.Gaussian(recipe.SIGMA))


def train(
    body: networks.ResNet | networks.UNet, noisy: np.ndarray, steps: int, seed: int
) -> list[recipe.Checkpoint]:
    trainer = training.Trainer(
        methods.SURE(), networks.Denoiser(body), recipe.LEARNING_RATE, orthogonalise=True
    )

    def start(ys: jax.Array) -> tuple:
        state = trainer.init(jax.random.key(seed), batch_of(ys)[0])
        return state, state.net.params

    def advance(carry: tuple, ys: jax.Array, count: int, progress: float, share: float) -> tuple:
        key = jax.random.fold_in(jax.random.key(seed), count)
        state, _ = trainer.step(carry[0], key, progress, batch_of(ys))
        return state, optax.incremental_update(state.net.params, carry[1], share)

    example = recipe.crops(np.random.default_rng(seed), noisy)
    carry, program = quick_jit(start)(example), lasting_jit(advance, example.size)

    def step(*arguments: Any) -> None:
        nonlocal carry
        carry = program(carry, *arguments)

    return recipe.train(step, lambda: jax.device_get(carry[1]), noisy, steps, seed)
