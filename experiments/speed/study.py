"""The default validity study. ssluq runs all of it from a new process, compilation included.

deepinv is timed on one cell for each method, operator and size, at σ = 0.1. Its time for a cell
depends on neither σ nor the trial.
"""

import dataclasses
import tempfile
from collections.abc import Callable

import jax
import numpy as np
import torch

from experiments.common import Scores, Setting
from experiments.speed import contest, study_deepinv, subjects, twins
from experiments.speed.timing import in_new_process, timed
from ssluq import networks, study
from ssluq.study import Cell, simulate

_NETWORK = networks.Unrolled()


def _prepare(config: study.Config, cell: Cell) -> Callable[[], dict[tuple[str, str], float]]:
    """deepinv's work on a cell. Its data and first weights are made off the clock."""
    data = simulate(config, cell, None)
    observation = data.test.observations[0]
    weights = jax.device_get(jax.jit(_NETWORK.init)(jax.random.key(config.seed), observation))
    a, ys, *test = (
        twins.tensor(each)
        for each in (
            observation.operator.a,  # type: ignore[attr-defined]
            data.training.observations.stacked.y,
            data.test.signals,
            data.test.observations.stacked.y,
        )
    )

    def work() -> dict[tuple[str, str], float]:
        model = study_deepinv.Unrolled(weights["params"], a, cell.sigma)
        return study_deepinv.run_cell(
            cell.method, model, cell.sigma, config.steps, ys, (test[0], test[1])
        )

    return work


def _compare_networks(config: study.Config, cell: Cell) -> float:
    observation = simulate(config, cell, None).test.observations[0]
    net, hidden = subjects.random_net(_NETWORK, observation), np.arange(len(observation.y)) % 3 == 0
    reduced = observation.without(hidden)
    a = twins.tensor(observation.operator.a)  # type: ignore[attr-defined]
    model = study_deepinv.Unrolled(net.params, a, cell.sigma).requires_grad_(False)
    found = [
        model(twins.tensor(observation.y[None])).numpy(),
        model(twins.tensor(reduced.y[None]), visible=twins.tensor(~hidden[None])).numpy(),
    ]
    expected = [jax.jit(networks.Net.__call__)(net, each) for each in (observation, reduced)]
    return contest.disagreement("networks", found, expected, 1e-3)


def run(setting: Setting) -> Scores:
    config = dataclasses.replace(study.Config(), seed=setting.seed)
    if setting.quick:
        config = dataclasses.replace(
            config, operators=("gaussian",), sigmas=(0.1,), sizes=(32,), trials=1
        )
    cells = config.cells()
    stand_ins = [cell._replace(sigma=config.headline_sigma, trial=0) for cell in cells]
    sample = list(dict.fromkeys(stand_ins))
    distance = _compare_networks(config, sample[0])

    torch.manual_seed(setting.seed)
    brief = _prepare(dataclasses.replace(config, steps=config.steps // 4), sample[0])
    best = contest.best_setting(lambda: brief)
    theirs = {cell: timed(_prepare(config, cell)) for cell in sample}
    seconds = sum(theirs[cell].seconds for cell in stand_ins)

    with tempfile.TemporaryDirectory() as folder:
        ours = in_new_process(study.run, config, folder)
    table = ours.result.table.set_index([*Cell._fields, "tool", "metric"]).value.sort_index()

    def typical_ratio(name: tuple[str, str]) -> float:
        return np.median([each.result[name] / table[*cell, *name] for cell, each in theirs.items()])

    # The two sides train with different random draws.
    ratios = {"_".join(name): typical_ratio(name) for name in theirs[sample[0]].result}
    for name, ratio in ratios.items():
        contest.disagreement(name, ratio, 1.0, 0.3)
    return contest.scores(
        {"seconds": ours.seconds, "cells": len(cells)},
        {"seconds": seconds, "cells": len(sample), **best}
        | {f"{name}_ratio": ratio for name, ratio in ratios.items()},
        distance,
    )
