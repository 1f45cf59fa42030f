"""Trains the starting network on generated scenes. It reads no data.

    python -m experiments.pretraining --workdir=runs/pretraining

It writes the model to WORKDIR/weights/model, and resumes after a kill. It is sized for a GPU, and
only `--quick` has been run.
"""

import jax
import jax.numpy as jnp
import numpy as np

from experiments import common
from experiments.pretraining import curriculum
from ssluq import methods, training
from ssluq.networks import Starting

STEPS, BATCH_SIZE, SCENES = 24_000, 16, 4096


def weights(setting: common.Setting) -> common.Scores:
    steps, batch_size, count, size = (
        (2, 1, 2, 32) if setting.quick else (STEPS, BATCH_SIZE, SCENES, 256)
    )
    train_key, held_out_key = jax.random.split(jax.random.key(setting.seed))
    pool, unseen = (curriculum.pool(key, count, size) for key in (train_key, held_out_key))
    trainer = training.Trainer(
        curriculum.Pretraining(),
        Starting(dtype=None if jax.default_backend() == "cpu" else jnp.bfloat16),
        learning_rate=2e-3,
        batch_size=batch_size,
        orthogonalise=True,
        weight_decay=0.05,
    )
    held_out = [curriculum.batch(seed, unseen, batch_size, size) for seed in range(8)]
    task = training.Task(
        lambda random: curriculum.batch(int(random.integers(2**31)), pool, batch_size, size),
        training.held_out(trainer.method, held_out),
    )
    key, folder = jax.random.key(setting.seed), setting.workdir / "checkpoints"
    model, _ = training.train(key, trainer, task, steps=steps, folder=folder, average=True)
    assert model.history is not None
    if not (setting.workdir / "model").exists():
        net = model.net.replace(module=Starting())
        model.replace(method=methods.Method(), net=net).save(setting.workdir / "model")
    return {
        "starting": {"held_out_loss": np.nanmin(model.history[..., 2])},
        "untrained": {"held_out_loss": model.history[0, 0, 2]},
    }


if __name__ == "__main__":
    common.main({"weights": weights})
