"""Trains the starting network on generated scenes. It reads no data, and resumes after a kill.

    python -m experiments.pretraining --workdir=runs/pretraining

It writes WORKDIR/weights/weights.npz, which takes the place of the file of that name in
ssluq/networks/starting. docs/starting.md has its run time and the figures to expect.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from experiments import common
from experiments.pretraining import curriculum
from experiments.pretraining.curriculum import BLUR, COLOUR, GREY, MRI, PROJECTION, STACK, Lesson
from ssluq import training
from ssluq.networks import Starting, export_starting


class Course(NamedTuple):
    """Each step takes one of `timetable`'s sets of lessons at random. `scenes` is of each kind."""

    timetable: list[list[Lesson]]
    steps: int
    batch_size: int
    scenes: int
    learning_rate: float = 2.5e-3
    weight_decay: float = 0.03


_OTHERS = [BLUR(72, 1, 0.3)] * 5 + [MRI(64, 1, 0.3), COLOUR(48, 2, 0.3)] * 2
_OTHERS += [STACK(40, 1, 0.2), PROJECTION(48, 1, 0.2)]
_ALL = [GREY(128, 10, 0.45), COLOUR(80, 2, 0.09), STACK(64, 1, 0.04)]
_ALL += [BLUR(96, 2, 0.17), MRI(112, 1, 0.17), PROJECTION(96, 1, 0.08)]

QUICK = Course([[each._replace(side=32, windows=1) for each in _ALL]], 2, 1, 2)
DEFAULT = Course([[GREY(64, 6, 0.55), other] for other in _OTHERS], 18_600, 1, 768)
FULL = Course([_ALL], 24_000, 16, 4096, 2e-3, 0.05)


def weights(setting: common.Setting) -> common.Scores:
    course: Course = setting.size(QUICK, DEFAULT, FULL)
    pool_key, key = jax.random.split(jax.random.key(setting.seed))
    pool = curriculum.pool(pool_key, course.scenes, 32 if setting.quick else 256)
    trainer = training.Trainer(
        curriculum.Pretraining(),
        Starting(pretrained=False, dtype=None if jax.default_backend() == "cpu" else jnp.bfloat16),
        course.learning_rate,
        course.batch_size,
        orthogonalise=True,
        weight_decay=course.weight_decay,
    )

    def draw(random: np.random.Generator) -> tuple:
        lessons = course.timetable[random.integers(len(course.timetable))]
        return curriculum.batch(int(random.integers(2**31)), pool, course.batch_size, lessons)

    options: dict = {"steps": course.steps, "folder": setting.workdir / "checkpoints"}
    model, losses = training.train(key, trainer, training.Task(draw), average=True, **options)
    export_starting(model.net.params, setting.workdir / "weights.npz")
    first, *_, last = np.array_split(np.asarray(losses), min(course.steps, 20))
    return {"starting": {"first_loss": np.nanmean(first), "last_loss": np.nanmean(last)}}


if __name__ == "__main__":
    common.main({"weights": weights}, scalable=True)
