"""Trains and scores cells of one method and shape together, inside compiled code."""

import functools
from collections import ChainMap
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ssluq import methods, networks, training, uq
from ssluq.observation import Estimator
from ssluq.operators import Operator
from ssluq.study import devices, scoring
from ssluq.study.config import Cell, Config
from ssluq.study.simulation import Data, Split, simulate

Rules = tuple[methods.Method, ...]


def cells_at_once(own_signals: np.ndarray | None) -> int:
    """Image networks train from Python, so they go one at a time."""
    return devices.stack_size() if own_signals is None or own_signals.ndim == 2 else 1


def run_cells(
    config: Config, cells: Sequence[Cell], own_signals: np.ndarray | None
) -> list[dict[str, Any]]:
    """A record of each cell: its scores and examples, or that its training failed."""
    # The places left over repeat the first cell, and are not active.
    order = devices.deal(cells_at_once(own_signals))
    active = order < len(cells)
    simulated = [simulate(config, cell, own_signals) for cell in cells]
    padded, datasets = ([items[i] for i in order * active] for items in (cells, simulated))
    data = jax.tree.map(lambda *leaves: np.stack(leaves), *datasets)
    operator = datasets[0].test.observations.stacked.operator
    method = methods.BY_NAME[cells[0].method]
    trainer = _trainer(config, method, operator.shape)

    def keys(purpose: str) -> jax.Array:
        return jnp.stack([config.key_for(purpose, *cell[1:]) for cell in padded])

    if len(operator.shape) == 1:
        nets, failed = devices.batched(_train, trainer, config.steps)(
            active, keys("train"), data.training
        )
    else:
        trained = _train(trainer, config.steps, keys("train")[0], datasets[0].training)
        nets, failed = jax.tree.map(lambda leaf: leaf[None], trained)
    # Every method of the study goes through one compiled copy of the tools.
    first = datasets[0].test.observations[0].operator
    rules = {name: _rule(methods.BY_NAME[name], first) for name in config.methods}
    distinct = tuple(dict.fromkeys(rules.values()))
    choices = np.full(len(padded), distinct.index(rules[cells[0].method]))
    arguments = active, keys("tools"), choices, nets, data
    stages = [_apply_tools, _calibrate] if cells[0].size == config.grid_size else [_apply_tools]
    # Starting at different stages lets two threads compile them side by side.
    turn = config.methods.index(cells[0].method) % len(stages)
    outputs = {
        stage: devices.batched(stage, distinct)(*arguments)
        for stage in stages[turn:] + stages[:turn]
    }
    scores, pictures = (
        dict(ChainMap(*parts)) for parts in zip(*map(outputs.get, stages[::-1]), strict=True)
    )
    results = jax.device_get((failed, scores, pictures))
    return [
        _record(cell, *jax.tree.map(lambda leaf, i=i: leaf[i], results))
        for i, cell in zip(np.argsort(order), cells, strict=False)
    ]


def _rule(method: methods.Method, operator: Operator) -> methods.Method:
    return methods.Method() if method.is_plain(operator) else method


def _record(cell: Cell, failed: bool, scores: scoring.Scores, pictures: dict) -> dict[str, Any]:
    failed = failed or not np.isfinite(scores["reconstruction"]["mse"]).all()
    record = {"cell": cell._asdict(), "scores": {"training": {"failed": int(failed)}}}
    if not failed:
        record["scores"] |= scoring.summarise(scores)
        if cell.trial == 0:
            record["examples"] = {
                name: values[: scoring.EXAMPLES] for name, values in pictures.items()
            }
    return record


def _trainer(config: Config, method: methods.Method, shape: tuple[int, ...]) -> training.Trainer:
    # EI passes through the network three times for each example.
    batch_size = 8 if isinstance(method, methods.EI) else 16
    if len(shape) == 1:
        return training.Trainer(
            method, networks.Unrolled(), config.learning_rate or 2e-2, batch_size
        )
    network = networks.Unrolled(networks.UNet((16,)), memory=2, trust=0.02)
    return training.Trainer(
        method, network, config.learning_rate or 1e-2, batch_size // 2, orthogonalise=True
    )


def _train(trainer: training.Trainer, steps: int, key: jax.Array, split: Split) -> tuple:
    targets = [split.signals] if isinstance(trainer.method, methods.Supervised) else []
    model, losses = training.train(key, trainer, split.observations, *targets, steps=steps)
    return model.net, training.diverged(losses, split.observations)


def _estimator(rules: Rules, choice: jax.Array, net: networks.Net) -> Estimator:
    return functools.partial(jax.lax.switch, choice, [rule.reconstruct for rule in rules], net)


def _apply_tools(
    rules: Rules, key: jax.Array, choice: jax.Array, net: networks.Net, data: Data
) -> tuple:
    return scoring.score_tools(key, _estimator(rules, choice, net), data.test)


def _calibrate(
    rules: Rules, key: jax.Array, choice: jax.Array, net: networks.Net, data: Data
) -> tuple:
    estimator = _estimator(rules, choice, net)
    calibration = uq.calibrate(key, estimator, data.calibration.observations)
    return scoring.score_calibration(key, estimator, calibration, data.test, data.calibration)
