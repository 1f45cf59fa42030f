"""From a new process to 28.5 dB on BSD68, trained on noisy Train400 at σ = 25.

Both sides follow `recipe` for a fixed number of steps. Clean images only score the checkpoints
afterwards, and a side's time is that of its first checkpoint to reach the target.
"""

import bisect
import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from experiments.common import Scores, Setting
from experiments.speed import contest, recipe, recipe_deepinv, recipe_ssluq, subjects, twins
from experiments.speed.timing import in_new_process
from ssluq import metrics, networks

BODY = networks.UNet((24, 32), blocks=2)
STEPS, TARGET = 3400, 28.5
QUICK_STEPS, QUICK_TARGET = 60, 23.0
_NETWORK = networks.Denoiser(BODY)


@jax.jit
def _psnr(weights: Any, noisy: jax.Array, clean: jax.Array) -> jax.Array:
    estimate = subjects.bound(_NETWORK, weights)(subjects.observed(noisy))
    return metrics.psnr(metrics.mse(estimate, clean), 255 * recipe.GREY_LEVEL)


def _race(psnr: Callable[[Any], float], target: float, *call: Any) -> dict[str, float]:
    start = time.time()
    checkpoints = in_new_process(*call).result
    score = functools.cache(lambda index: psnr(checkpoints[index].weights))
    last = len(checkpoints) - 1
    if score(last) < target:
        raise AssertionError(f"{call[0].__module__} ends at {score(last):.2f} dB, under {target}")
    # A moving average improves steadily, so a bisection finds the crossing.
    index = bisect.bisect_left(range(last), target, key=score)
    first, found, end = (checkpoints[each] for each in (0, index, last))
    step_seconds = (end.time - first.time) / (end.steps - first.steps)
    return {
        "seconds": found.time - start,
        "start_up_seconds": first.time - start - first.steps * step_seconds,
        "step_seconds": step_seconds,
        "steps": found.steps,
        "psnr": score(index),
        "final_psnr": score(last),
    }


def run(setting: Setting, only_deepinv: bool = False) -> Scores:
    steps, target = (QUICK_STEPS, QUICK_TARGET) if setting.quick else (STEPS, TARGET)
    noisy, seed = subjects.noisy_train400(setting), setting.seed
    clean = subjects.images(setting, "bsd68")
    tests = [(subjects.with_noise(x, seed + 1 + index), x) for index, x in enumerate(clean)]

    def psnr(weights: Any) -> float:
        return float(np.mean([_psnr(weights, *pair) for pair in tests]))

    crops = recipe.crops(np.random.default_rng(seed), noisy)
    initial = jax.jit(_NETWORK.init)(jax.random.key(seed), subjects.observed(crops[0]))
    weights = jax.device_get(initial["params"])

    def make(channels_last: bool) -> Callable[[], Any]:
        model, loss = twins.Denoiser(weights, recipe.SIGMA, channels_last), recipe_deepinv.sure()
        return lambda: [loss(model, twins.images(crops)).backward() for _ in range(10)]

    best = contest.best_setting(make, channels_last=contest.LAYOUTS)
    choices = best["threads"], best["channels_last"]
    theirs = _race(psnr, target, recipe_deepinv.train, weights, noisy, steps, seed, *choices)
    if only_deepinv:
        return {"deepinv": theirs}
    ours = _race(psnr, target, recipe_ssluq.train, BODY, noisy, steps, seed)
    distance = contest.disagreement("PSNRs", ours["final_psnr"], theirs["final_psnr"], 0.02)
    one_step = contest.flops(make(best["channels_last"])) / 10
    work = ours["steps"] * one_step, theirs["steps"] * one_step
    return contest.scores(ours, theirs | best, distance, work)
