"""Trains and scores cells of one method and shape together, inside compiled code."""

import functools
from collections import ChainMap
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ssluq import diversity, methods, networks, training, uq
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
    data = jax.tree.map(_stack, *datasets)
    operator = datasets[0].test.observations.stacked.operator
    method = config.method(cells[0].method)
    trainer = _trainer(config, method, operator.shape)

    def keys(purpose: str) -> jax.Array:
        return jnp.stack([config.key_for(purpose, *cell[1:]) for cell in padded])

    if len(operator.shape) == 1:
        nets, health = devices.batched(_train, trainer, config.steps)(
            active, keys("train"), data.training
        )
    else:
        trained = _train(trainer, config.steps, keys("train")[0], datasets[0].training)
        nets, health = jax.tree.map(lambda leaf: leaf[None], trained)
    # All methods with one kind of network go through one compiled copy of the tools.
    first = datasets[0].test.observations[0].operator
    alike = [name for name in config.methods if _is_prior(config.method(name)) == _is_prior(method)]
    rules = {name: _rule(config.method(name), first) for name in alike}
    distinct = tuple(dict.fromkeys(rules.values()))
    choices = np.full(len(padded), distinct.index(rules[cells[0].method]))
    arguments = active, keys("tools"), choices, nets, data._replace(training=None)
    stages = [_apply_tools, _calibrate] if cells[0].size == config.grid_size else [_apply_tools]
    # Starting at different stages lets two threads compile them side by side.
    turn = config.methods.index(cells[0].method) % len(stages)
    outputs = {
        stage: devices.batched(stage, distinct)(*arguments)
        for stage in stages[turn:] + stages[:turn]
    }
    parts = [outputs[stage] for stage in stages[::-1]]
    if _is_prior(method):
        parts.append(devices.batched(_sample, method)(*arguments))
    scores, pictures = (dict(ChainMap(*each)) for each in zip(*parts, strict=True))
    results = jax.device_get((health, scores, pictures))
    return [
        _record(cell, *jax.tree.map(lambda leaf, i=i: leaf[i], results))
        for i, cell in zip(np.argsort(order), cells, strict=False)
    ]


def _stack(*leaves: jax.Array) -> jax.Array | np.ndarray:
    # NumPy compiles nothing, but cannot hold a random key.
    is_key = jnp.issubdtype(leaves[0].dtype, jax.dtypes.prng_key)
    return jnp.stack(leaves) if is_key else np.stack(leaves)


def _is_prior(method: methods.Method) -> bool:
    return isinstance(method, methods.ScoreMatching)


def _rule(method: methods.Method, operator: Operator) -> methods.Method:
    return methods.Method() if method.is_plain(operator) else method


def _record(cell: Cell, health: dict, scores: scoring.Scores, pictures: dict) -> dict[str, Any]:
    failed = health["failed"] or not np.isfinite(np.asarray(scores["reconstruction"]["mse"])).all()
    record = {"cell": cell._asdict(), "scores": {"training": health | {"failed": int(failed)}}}
    if not failed:
        record["scores"] |= scoring.summarise(scores)
        if cell.trial == 0:
            record["examples"] = {
                name: values[: scoring.EXAMPLES] for name, values in pictures.items()
            }
    return record


def _trainer(config: Config, method: methods.Method, shape: tuple[int, ...]) -> training.Trainer:
    if _is_prior(method):
        body = networks.ResNet(12, 1) if len(shape) == 1 else networks.UNet((16,))
        rate = config.learning_rate or 1e-2
        return training.Trainer(method, networks.ScoreNetwork(body), rate, 32 // len(shape))
    # EI passes through the network three times for each example.
    batch_size = 8 if isinstance(method, methods.EI) else 16
    own = config.own and config.own.network
    if len(shape) == 1:
        network = own or networks.Unrolled()
        return training.Trainer(method, network, config.learning_rate or 2e-2, batch_size)
    network = own or networks.Unrolled(networks.UNet((16,)), memory=2, trust=0.02)
    return training.Trainer(
        method, network, config.learning_rate or 1e-2, batch_size // 2, orthogonalise=True
    )


def _train(trainer: training.Trainer, steps: int, key: jax.Array, split: Split) -> tuple:
    method, health = trainer.method, {}
    targets: list = []
    if isinstance(method, methods.Supervised):
        targets = [split.signals]
    if split.seconds is not None:
        targets = [split.seconds]
        health["diversity"] = diversity.measured_share(key, split.seconds.take(slice(64)))
    model, losses = training.train(
        key, trainer, split.observations, *targets, steps=steps, average=_is_prior(method)
    )
    return model.net, health | {"failed": training.diverged(losses, split.observations)}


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
    held = data.calibration
    calibration = uq.calibrate(key, estimator, held.observations, seconds=held.seconds)
    return scoring.score_calibration(key, estimator, calibration, data.test, held)


def _sample(
    method: methods.ScoreMatching, key: jax.Array, _: jax.Array, net: networks.Net, data: Data
) -> tuple:
    return scoring.score_samples(key, functools.partial(method.sample, net), data.test), {}
