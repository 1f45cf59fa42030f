"""Trains and scores cells of one method and shape together, inside compiled code."""

import functools
from collections import ChainMap
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ssluq import diversity, methods, training, uq
from ssluq.networks import Starting
from ssluq.observation import Estimator
from ssluq.operators import Operator
from ssluq.study import devices, scoring
from ssluq.study.config import Cell, Config
from ssluq.study.simulation import Data, Split, simulate
from ssluq.training import RECIPES, Model, driver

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
        models, losses, health = devices.batched(_train, trainer, config.steps)(
            active, keys("train"), data.training
        )
    else:
        trained = _train(trainer, config.steps, keys("train")[0], datasets[0].training)
        models, losses, health = jax.tree.map(lambda leaf: np.asarray(leaf)[None], trained)
    if losses is not None:
        concluded = _concluded(models, losses, datasets)
        if len({jax.tree.structure(model) for model in concluded}) > 1:
            # They need different programs, so they cannot be stacked.
            return [run_cells(config, [cell], own_signals)[0] for cell in cells]
        models = jax.tree.map(lambda *leaves: np.stack(leaves), *concluded)
    rules, choice = _shared_rules(
        config, cells[0].method, datasets[0].test.observations[0].operator
    )
    if rules:
        models = models.replace(method=methods.Method())
    arguments = (
        active,
        keys("tools"),
        np.full(len(padded), choice),
        models,
        data._replace(training=None),
    )
    stages = [_apply_tools, _calibrate] if cells[0].size == config.grid_size else [_apply_tools]
    # Starting at different stages lets two threads compile them side by side.
    turn = config.methods.index(cells[0].method) % len(stages)
    outputs = {
        stage: devices.batched(stage, rules)(*arguments) for stage in stages[turn:] + stages[:turn]
    }
    parts = [outputs[stage] for stage in stages[::-1]]
    if method.needs.score_network:
        parts.append(devices.batched(_sample, rules)(*arguments))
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


def _concluded(models: Model, losses: jax.Array, datasets: Sequence[Data]) -> list[Model]:
    """Each model of a stack, concluded outside `jit` so that a method may use any Python."""
    models, losses = jax.device_get((models, losses))
    each = [jax.tree.map(lambda leaf, i=i: leaf[i], models) for i in range(len(datasets))]
    return [
        model.concluded(float(loss), data.training.observations[0])
        for model, loss, data in zip(each, losses, datasets, strict=True)
    ]


def _shared_rules(config: Config, name: str, operator: Operator) -> tuple[Rules, int]:
    """The inference rules that go through one compiled copy of the tools, and this method's place.

    There are none for a prior, which has another network, or for a user's method, which may
    override anything.
    """
    own = config.own.methods if config.own else {}
    rules = {
        each: methods.Method() if method.is_plain(operator) else method
        for each in config.methods
        if each not in own and not (method := config.method(each)).needs.score_network
    }
    distinct = tuple(dict.fromkeys(rules.values()))
    return (distinct, distinct.index(rules[name])) if name in rules else ((), 0)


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
    is_prior, own = method.needs.score_network, config.own and config.own.network
    recipe = RECIPES[("study_signals" if len(shape) == 1 else "study_images") + "_prior" * is_prior]
    if not is_prior and (config.pretrained or own == Starting()):
        recipe = RECIPES["images"]
    return recipe.replace(
        network=own if own and not is_prior else recipe.network,
        learning_rate=config.learning_rate or recipe.learning_rate,
        batch_size=max(recipe.batch_size // method.needs.passes, 1),
    ).trainer(method)


def _train(trainer: training.Trainer, steps: int, key: jax.Array, split: Split) -> tuple:
    """The model, the loss by which it is still to be concluded if any, and its health."""
    needs, health, data = trainer.method.needs, {}, split.observations
    targets = {None: (), "signal": (split.signals,), "second": (split.seconds,)}[needs.target]
    if split.seconds is not None:
        health["diversity"] = diversity.measured_share(key, split.seconds.take(slice(64)))
    if len(data.stacked.operator.shape) == 1:
        model, losses = driver.scanned(key, trainer, (data, *targets), steps, needs.score_network)
        loss = driver.final_loss(key, model, (data, *targets))
    else:
        options: dict = {"steps": steps, "average": needs.score_network, "progress": False}
        (model, losses), loss = training.train(key, trainer, data, *targets, **options), None
    return model, loss, health | {"failed": training.diverged(losses, data)}


def _estimator(rules: Rules, choice: jax.Array, model: Model) -> Estimator:
    if not rules:
        return model
    return functools.partial(
        jax.lax.switch, choice, [rule.reconstruct for rule in rules], model.net
    )


def _apply_tools(
    rules: Rules, key: jax.Array, choice: jax.Array, model: Model, data: Data
) -> tuple:
    return scoring.score_tools(key, _estimator(rules, choice, model), data.test)


def _calibrate(rules: Rules, key: jax.Array, choice: jax.Array, model: Model, data: Data) -> tuple:
    estimator = _estimator(rules, choice, model)
    held = data.calibration
    calibration = uq.calibrate(key, estimator, held.observations, seconds=held.seconds)
    return scoring.score_calibration(key, estimator, calibration, data.test, held)


def _sample(_rules: Rules, key: jax.Array, _choice: jax.Array, model: Model, data: Data) -> tuple:
    sample = functools.partial(model.method.sample, model.net)  # type: ignore[attr-defined]
    return scoring.score_samples(key, sample, data.test), {}
