"""The signals, operators and measurements of a study's cells."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from ssluq import operators, problems
from ssluq.data import piecewise_smooth
from ssluq.errors import InputError
from ssluq.groups import SHIFTS_AND_FLIPS
from ssluq.io.arrays import read_images
from ssluq.noise import Gaussian
from ssluq.observation import Batch, Observation
from ssluq.study.config import MAX_SIZE, Cell, Config

TEST, CALIBRATION, TRAINING = 50, 256, 2048
_FEWEST_SIGNALS = 40


class Split(NamedTuple):
    """Clean signals, and one measurement of each. A paired method has a second."""

    signals: jax.Array
    observations: Batch
    seconds: Batch | None = None


class Data(NamedTuple):
    """Three disjoint sets of signals."""

    test: Split
    calibration: Split
    training: Split


def read_signals(path: Path, key: str | None) -> np.ndarray:
    """A user's signals along the first axis, scaled so that the largest magnitude is one."""
    signals = read_images(path, key, kind="signals").images
    if np.iscomplexobj(signals):
        signals = np.concatenate([signals.real, signals.imag], axis=-1)
    while signals.ndim > 2 and signals.shape[-1] == 1:
        signals = signals[..., 0]
    if len(signals) < _FEWEST_SIGNALS:
        raise InputError(f"{path}: holds {len(signals)} signals; a study needs {_FEWEST_SIGNALS}")
    if not 8 <= signals[0].size <= MAX_SIZE:
        raise InputError(
            f"{path}: signals have {signals[0].size} values; the limits are 8 and {MAX_SIZE}"
        )
    if not np.ptp(signals):
        raise InputError(f"{path}: every value is the same")
    return signals / np.abs(signals).max()


def simulate(config: Config, cell: Cell, own_signals: np.ndarray | None = None) -> Data:
    """A cell's data. All methods of a trial see the same signals, operator and noise."""
    signal_key = config.key_for("signals", cell.size, cell.trial)
    if own_signals is None:
        signals = _piecewise_signals(signal_key, cell.size)
    else:
        order = np.asarray(jax.random.permutation(signal_key, len(own_signals)))
        signals = own_signals[order[: TEST + CALIBRATION + TRAINING]]
    operator = operator_of(config, cell, signals.shape[1:])
    data = _measure(config.key_for("noise", *cell[1:]), signals, operator, cell.sigma)
    needs, key = config.method(cell.method).needs, config.key_for("more", *cell[1:])
    if needs.target == "second":
        return _with_seconds(key, data)
    if needs.score_network:
        # As in its paper, the prior is learned from whole noisy signals.
        whole = operators.identity(operator.shape)
        return data._replace(training=_measure(key, signals, whole, cell.sigma).training)
    return data


@jax.jit
def _with_seconds(key: jax.Array, data: Data) -> Data:
    """Measures each signal once more, through A after a shift and flip that are its own."""

    def second(key: jax.Array, first: Observation, x: jax.Array) -> Observation:
        group_key, noise_key = jax.random.split(key)
        operator = first.operator.after(SHIFTS_AND_FLIPS, group_key)
        return Observation.simulate(noise_key, x, operator, first.noise)

    def extend(key: jax.Array, split: Split) -> Split:
        made = split.observations.map(second, key, split.signals)
        # A is stored once, as in the first batch.
        operator = made.operator.replace(inner=split.observations.stacked.operator)
        return split._replace(seconds=Batch(made.replace(operator=operator)))

    return Data(data.test, *map(extend, jax.random.split(key), data[1:]))


@functools.partial(jax.jit, static_argnums=1)
def _piecewise_signals(key: jax.Array, size: int) -> jax.Array:
    keys = jax.random.split(key, TEST + CALIBRATION + TRAINING)
    return jax.vmap(lambda key: piecewise_smooth(key, size))(keys)


def operator_of(config: Config, cell: Cell, shape: tuple[int, ...]) -> operators.Operator:
    key = config.key_for("operator", cell.operator, cell.size, cell.trial)
    if config.own and cell.operator in config.own.operators:
        return config.own.operators[cell.operator](key, shape)
    return _simulated(problems.simulations()[cell.operator].simulations[cell.operator], key, shape)


@functools.partial(jax.jit, static_argnums=(0, 2))
def _simulated(simulation: Callable, key: jax.Array, shape: tuple[int, ...]) -> operators.Operator:
    return simulation(key, shape)


@jax.jit
def _measure(
    key: jax.Array, signals: jax.Array, operator: operators.Operator, sigma: float
) -> Data:
    measured = Batch.simulate(key, signals, operator, Gaussian(sigma))
    test, calibration = (min(count, len(signals) // 4) for count in (TEST, CALIBRATION))
    parts = slice(test), slice(test, test + calibration), slice(test + calibration, None)
    return Data(*(Split(signals[part], measured.take(part)) for part in parts))
