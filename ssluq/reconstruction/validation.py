"""Scores checkpoints on data that their network never trains on.

Adapting the starting network gains little at a time, and chance could pass for a gain. So a
checkpoint is charged two standard errors of its difference from the `start`, if it has one.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ssluq.compiling import quick_jit
from ssluq.methods import Method
from ssluq.networks import Net
from ssluq.observation import Batch, Observation
from ssluq.problems.scans import Guard
from ssluq.reconstruction import referee

Validate = Callable[[Net], float]

_STANDARD_ERRORS, _PARTS = 2, 16


def _mean_and_doubt(differences: np.ndarray) -> tuple[float, float]:
    spread = differences.std() / np.sqrt(max(differences.size - 1, 1))
    return float(differences.mean()), float(_STANDARD_ERRORS * spread)


def _charged(losses: Callable[[Net], np.ndarray], start: Net | None) -> Validate:
    if start is None:
        return lambda net: float(losses(net).mean())
    first = functools.cache(lambda: losses(start))
    return lambda net: float(first().mean()) + sum(_mean_and_doubt(losses(net) - first()))


def by_loss(method: Method, batches: Sequence[tuple], start: Net | None) -> Validate:
    """The method's own validation loss, on batches with their targets."""

    def losses(net: Net) -> np.ndarray:
        return np.concatenate([_losses(method, net, *each) for each in enumerate(batches)])

    return _charged(losses, start)


@functools.partial(quick_jit, static_argnums=0)
def _losses(method: Method, net: Net, seed: int, examples: tuple) -> jax.Array:
    batch, *targets = examples
    return batch.map(functools.partial(method.validation_loss, net), jax.random.key(seed), *targets)


def by_withheld(
    method: Method, examples: Sequence[tuple[Observation, Any]], start: Net | None
) -> Validate:
    """The squared residuals at each observation's withheld entries."""

    def losses(net: Net) -> np.ndarray:
        squares = np.concatenate(
            [
                np.asarray(_squares(method, net, each, withheld))[withheld & each.operator.support]
                for each, withheld in examples
            ]
        )
        # Neighbouring residuals share their error, so they count together.
        parts = np.array_split(squares, min(_PARTS, len(squares)))
        return np.array([part.mean() for part in parts])

    return _charged(losses, start)


@functools.partial(quick_jit, static_argnums=0)
def _squares(method: Method, net: Net, observation: Observation, withheld: jax.Array) -> jax.Array:
    estimate = method.reconstruct(net, jax.random.key(0), observation.without(withheld))
    return jnp.square(observation.operator(estimate) - observation.y)


def by_referee(method: Method, windows: Batch, guard: Guard, start: Net | None) -> Validate:
    """`referee.rank`. Beside a start, its noisy hidden pixels count only when clearly worse."""

    def parts(net: Net) -> np.ndarray:
        return np.asarray(_parts(method, guard, net, windows))

    if start is None:
        return lambda net: float(parts(net).sum(0).mean())
    first = functools.cache(lambda: parts(start))

    def validate(net: Net) -> float:
        (score, luck), error = map(_mean_and_doubt, parts(net) - first())
        return float(first()[1].mean() + sum(error) + np.maximum(score - luck, 0))

    return validate


@functools.partial(quick_jit, static_argnums=(0, 1))
def _parts(method: Method, guard: Guard, net: Net, windows: Batch) -> tuple[jax.Array, jax.Array]:
    estimator = functools.partial(method.reconstruct, net)
    return windows.map(functools.partial(referee.parts, estimator, guard=guard), jax.random.key(0))
