"""A damped least-squares solve by conjugate gradients, for 8 coils on 320 × 320 pixels.

The mask is of whole lines, as deepinv's own masks are. `any_mask_speedup` is for a mask that ssluq
is not told has that form.
"""

from collections.abc import Callable

import deepinv
import jax
import numpy as np
import torch
from deepinv.optim.linear import conjugate_gradient

from experiments.common import Scores, Setting
from experiments.speed import contest, subjects, twins
from ssluq import data, operators

ITERATIONS, DAMPING, COILS = 30, 0.01, 8


def _solve(operator: operators.Operator, y: jax.Array) -> jax.Array:
    def normal(x: jax.Array) -> jax.Array:
        return operator.normal(x) + DAMPING * x

    b = operator.adjoint(y)
    return operators.conjugate_gradient(normal, b, iterations=ITERATIONS, tolerance=0.0).x


def run(setting: Setting) -> Scores:
    size, key = 32 if setting.quick else 320, jax.random.key(setting.seed)
    maps = data.coil_maps(key, (size, size), COILS)
    lines = np.random.default_rng(setting.seed).random(size) < 0.2
    lines |= np.abs(np.arange(size) - size // 2) < size // 25
    mask = np.broadcast_to(lines, (size, size))
    operator = operators.mri(maps, lines)
    magnitude = jax.numpy.asarray(subjects.picture(setting, size)[..., 0])
    y = operator(data.with_phase(key, magnitude))
    ours = contest.ours(jax.jit(_solve), operator, y)
    any_mask = contest.ours(jax.jit(_solve), operators.mri(maps, mask), y)

    physics = deepinv.physics.MultiCoilMRI(
        twins.tensor(mask).float(), twins.images(maps[None]), img_size=(size, size)
    )
    kspace = twins.tensor(np.transpose(y, (3, 2, 0, 1))[None]).contiguous()

    def make() -> Callable[[], torch.Tensor]:
        return torch.inference_mode()(
            lambda: conjugate_gradient(
                lambda x: physics.A_adjoint_A(x) + DAMPING * x,
                physics.A_adjoint(kspace),
                max_iter=ITERATIONS,
                tol=0.0,
            )
        )

    theirs = contest.theirs(make)
    distance = contest.disagreement("solutions", twins.array(theirs.result), ours.result, 1e-2)
    figures, general, peer = contest.race(ours, any_mask, theirs)
    figures["any_mask_speedup"] = peer["seconds"] / general["seconds"]
    return contest.scores(figures, peer, distance)
