"""One SURE step with Adam on eight layers: the worse of a narrow and a wide case."""

from collections.abc import Callable

import jax
import numpy as np
import torch

from experiments.common import Scores, Setting
from experiments.speed import contest, recipe, recipe_deepinv, recipe_ssluq, subjects, twins
from ssluq import methods, networks, noise, training
from ssluq.compiling import lasting_jit, quick_jit


class _GivenProbe(noise.Gaussian):
    """Makes SURE use deepinv's probe in place of its own, so that the gradients can be compared."""

    probe: jax.Array

    def colour(self, white: jax.Array) -> jax.Array:
        return self.probe


def _compare_gradients(net: networks.Net, ys: np.ndarray, channels_last: bool) -> float:
    model, y = twins.Denoiser(net.params, recipe.SIGMA, channels_last), twins.images(ys)
    probes = torch.empty_like(y).normal_(generator=torch.Generator().manual_seed(0))
    recipe_deepinv.sure(torch.Generator().manual_seed(0))(model, y).backward()

    def loss(net: networks.Net, y: jax.Array, probe: jax.Array) -> jax.Array:
        observation = subjects.observed(y).replace(noise=_GivenProbe(recipe.SIGMA, probe))
        return methods.SURE().loss(net, jax.random.key(0), observation)

    gradient = quick_jit(jax.grad(lambda *batch: jax.vmap(loss, (None, 0, 0))(*batch).mean()))
    found = gradient(net, ys, twins.array(probes)).params["body"]
    # deepinv takes the divergence by a finite difference.
    return contest.disagreement("gradients", found, model.body.exported(gradients=True), 0.01)


def _one_size(setting: Setting, width: int, count: int, size: int) -> Scores:
    ys = subjects.with_noise(np.stack([subjects.picture(setting, size)] * count), setting.seed)
    batch, module = recipe_ssluq.batch_of(ys), networks.Denoiser(networks.ResNet(width, 3))
    net = subjects.random_net(module, batch[0])
    trainer, key = training.Trainer(methods.SURE(), module, 1e-4), jax.random.key(setting.seed)
    state = quick_jit(trainer.init)(key, batch[0]).replace(net=net)
    ours = contest.ours(lasting_jit(trainer.step, ys.size), state, key, 0.2, batch)

    def make(channels_last: bool) -> Callable[[], None]:
        model, y = twins.Denoiser(net.params, recipe.SIGMA, channels_last), twins.images(ys)
        loss, optimiser = recipe_deepinv.sure(), recipe_deepinv.adam(model.parameters())
        return lambda: recipe_deepinv.descend(model, optimiser, loss(model, y), 1e-4)

    theirs = contest.theirs(make, channels_last=contest.LAYOUTS)
    figures = contest.race(ours, theirs)
    channels_last = bool(theirs.figures["channels_last"])
    distance = _compare_gradients(net, ys, channels_last)
    work = contest.flops(make(channels_last))
    return contest.scores(figures[0], figures[1], distance, (work, work))


def run(setting: Setting) -> Scores:
    narrow, wide = ((32, 2, 32), (64, 1, 32)) if setting.quick else ((32, 8, 64), (64, 1, 256))
    parts = {"narrow": _one_size(setting, *narrow), "wide": _one_size(setting, *wide)}
    scores = min(parts.values(), key=lambda part: part["ssluq"]["speedup"])
    return {
        side: figures
        | {f"{size}_{name}": value for size in parts for name, value in parts[size][side].items()}
        if side != "machine"
        else figures
        for side, figures in scores.items()
    }
