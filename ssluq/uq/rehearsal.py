"""Runs an estimator on real observations, and on bootstrap copies whose truth is known.

Both get the same test: hide some measurements and predict them. Reconstructions are smoother
than real signals, so their copies are too easy. The copies are therefore sharpened, by taking
the bootstrap's own error back out of them, until they fail the test as the real data do.

Hidden measurements say nothing of what a blur removes. Its copies follow the measured spectrum.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ssluq.batching import chunked_map
from ssluq.groups import Group
from ssluq.linalg import divide
from ssluq.metrics import masked_mean
from ssluq.observation import Batch, Estimator, Observation
from ssluq.uq import extrapolation, spectrum
from ssluq.uq.stein import one_probe_terms

# Hiding little keeps the test close to the real problem; more splits make up the numbers.
HIDDEN_SHARE = 0.03
_WANTED_RESIDUALS = 4000
_MOST_SPLITS = 7
# A few bright spots may hold all of the error, so small sets of blurred copies are drawn again.
_WANTED_ENTRIES, _MOST_DRAWS = 2**18, 6


class World(NamedTuple):
    """Reconstructions of a batch. Split 0 hides nothing, and so holds the full estimates.

    For a blur no split hides anything, and each has its own draw of the copies' noise.

    Attributes:
      y: The measurements, one per observation.
      hidden: The hidden entries, by observation and split.
      estimates: x̂ without them, by observation and split.
      errors: Ax̂ − y for real data and A(x̂ − x) for copies, by observation and split.
      tested: The same errors for the measurements that test x̂: those of the second
        observations if there are any, and else `errors` again.
    """

    y: jax.Array
    hidden: jax.Array
    estimates: jax.Array
    errors: jax.Array
    tested: jax.Array


class Evidence(NamedTuple):
    """All that calibration needs from the estimator.

    Attributes:
      seconds: A second observation of each signal, or None.
      usable: The measured entries on which the estimator was not trained.
      sure_terms: Unbiased estimates of (Ax̂ − Ax)² at each entry of the real data.
      truths: The signals behind the copies.
      sharpening: How much of the bootstrap's error was taken out of them.
      extent: The share of the group's range that moved them.
    """

    observations: Batch
    seconds: Batch | None
    usable: jax.Array
    sure_terms: jax.Array
    real: World
    copies: World
    truths: jax.Array
    sharpening: jax.Array
    extent: jax.Array

    @classmethod
    def join(
        cls, observations: Batch, parts: Sequence["Evidence"], seconds: Batch | None = None
    ) -> "Evidence":
        """The evidence on `observations`, from that of like estimators on its successive parts."""

        def join(*leaves: jax.Array) -> jax.Array:
            return jnp.concatenate(leaves) if leaves[0].ndim else jnp.mean(jnp.stack(leaves))

        return cls(observations, seconds, *jax.tree.map(join, *(part[2:] for part in parts)))


def is_extrapolated(observations: Batch, seconds: Batch | None) -> bool:
    """Whether the copies follow the measured spectrum, in place of a test on hidden entries."""
    return seconds is None and extrapolation.applies(observations[0].operator)


def rehearse(
    key: jax.Array,
    estimator: Estimator,
    observations: Batch,
    group: Group,
    withheld: ArrayLike,
    seconds: Batch | None = None,
) -> Evidence:
    """Gathers the evidence in three rounds: real data, plain copies, and matched copies."""
    sure_key, copy_key, run_key = jax.random.split(key, 3)
    # Every round hides the same entries, so that their luck cancels in the comparison.
    run_keys = jax.random.split(run_key, len(observations))
    first = observations[0]
    per_split = len(observations) * max(HIDDEN_SHARE * math.prod(first.operator.split_shape), 1)
    splits = min(math.ceil(_WANTED_RESIDUALS / per_split), _MOST_SPLITS)
    splits = 0 if first.operator.complete or seconds is not None else splits

    def sure_terms(key: jax.Array, observation: Observation) -> tuple[jax.Array, ...]:
        _, terms = one_probe_terms(key, estimator, observation)
        return terms, observation.operator.support

    terms, support = observations.map(sure_terms, sure_key)
    usable = support & withheld
    if is_extrapolated(observations, seconds):
        worlds = _rehearse_blur(copy_key, estimator, observations, group)
        return Evidence(observations, None, usable, terms, *worlds, jnp.zeros(()), jnp.zeros(()))

    def play(is_real: ArrayLike, signals: jax.Array, extent: ArrayLike, key: jax.Array) -> tuple:
        def one(
            key: jax.Array,
            observation: Observation,
            signal: jax.Array,
            usable: jax.Array,
            run_key: jax.Array,
            second: Observation | None,
        ) -> tuple:
            group_key, noise_key = jax.random.split(key)
            operator, narrowed = observation.operator, group.narrowed(extent)
            truth = narrowed.apply(group_key, signal) * operator.field_of_view
            y = jnp.where(
                is_real, observation.y, observation.noise.sample(noise_key, operator(truth))
            )
            hidden, estimates = _run(run_key, estimator, observation.with_y(y), usable, splits)
            errors = jax.vmap(operator)(estimates) - jnp.where(is_real, y, operator(truth))
            miss = narrowed.invert(group_key, estimates[0] - truth)
            tested = errors
            if second is not None:
                wanted = jnp.where(is_real, second.y, second.operator(truth))
                tested = jax.vmap(second.operator)(estimates) - wanted
            return World(y, hidden, estimates, errors, tested), truth, miss

        return observations.map(one, key, signals, usable, run_keys, seconds, cost=splits + 1)

    def next_round(state: tuple, turn: tuple) -> tuple[tuple, tuple]:
        index, key = turn
        signals, target, sharpening, extent = state
        world, truths, misses = play(index == 0, signals, extent, key)
        squares = world.tested**2
        if splits or seconds is not None:
            variance, counted = tested_entries(observations, seconds, world)
            energy = masked_mean(squares - (index == 0) * variance, counted)
        else:
            energy = masked_mean(jnp.where(index == 0, terms, squares[:, 0]), usable)
        # Taking one whole error back out of a copy about doubles the error made on it. Copies
        # that are already too hard carry the estimator's artefacts as if they were signal, or
        # were moved further than real signals go: adding up to half an error averages the
        # artefacts down, and the range narrows.
        doublings = jnp.log2(jnp.clip(divide(target, energy), 1 / 8, 8))
        amount = jnp.maximum(doublings, -0.5)
        matched = signals - amount * misses, target, amount, jnp.minimum(4 ** (doublings + 0.5), 1)
        plain = world.estimates[:, 0], energy, sharpening, extent
        state = jax.tree.map(lambda a, b: jnp.where(index == 0, a, b), plain, matched)
        if splits:
            state = spectrum.match(key, observations, state[0], group), *state[1:]
        return state, (world, truths, sharpening, extent)

    # One loop for the three rounds compiles the estimator once.
    blank = jnp.zeros((len(observations), *first.operator.shape))
    start = blank, jnp.zeros(()), jnp.zeros(()), jnp.ones(())
    _, rounds = jax.lax.scan(next_round, start, (jnp.arange(3), jax.random.split(copy_key, 3)))
    real = jax.tree.map(lambda leaf: leaf[0], rounds[0])
    matched = jax.tree.map(lambda leaf: leaf[2], rounds)
    return Evidence(observations, seconds, usable, terms, real, *matched)


def _rehearse_blur(
    key: jax.Array, estimator: Estimator, observations: Batch, group: Group
) -> tuple[World, World, jax.Array]:
    """The real world, the copies, and their truths."""
    estimator_key, detail_key, group_key, noise_key = jax.random.split(key, 4)
    blank = jnp.zeros((len(observations), *observations[0].operator.shape))
    draws = min(math.ceil(_WANTED_ENTRIES / blank.size), _MOST_DRAWS)

    def play(is_real: jax.Array, key: jax.Array, observation: Observation, x: jax.Array) -> World:
        A = observation.operator
        y = jnp.where(is_real, observation.y, observation.noise.sample(key, A(x)))
        estimate = estimator(estimator_key, observation.with_y(y))
        errors = A(estimate) - jnp.where(is_real, y, A(x))
        return World(y, jnp.zeros(y.shape, bool), estimate, errors, errors)

    def completed(signals: jax.Array, estimates: jax.Array) -> jax.Array:
        signals = extrapolation.complete(detail_key, observations, signals, estimates - signals)
        # Shifts commute with a blur. Long ones would only bring a window's edge to its middle.
        move = jax.vmap(group.narrowed(0.0).apply)
        return move(jax.random.split(group_key, len(signals)), signals)

    def next_round(signals: jax.Array, index: jax.Array) -> tuple[jax.Array, World]:
        key = jax.random.fold_in(noise_key, index)
        world = observations.map(functools.partial(play, index == 0), key, signals)
        updates = (lambda _, estimates: estimates), completed, (lambda signals, _: signals)
        return jax.lax.switch(index, updates, signals, world.estimates), world

    # The real data, plain copies, and then each draw of the completed copies.
    truths, rounds = jax.lax.scan(next_round, blank, jnp.arange(2 + draws))
    real, copies = (
        World(rounds.y[part][0], *(each[part].swapaxes(0, 1) for each in rounds[1:]))
        for part in (slice(1), slice(2, None))
    )
    return real, copies, truths


def tested_entries(
    observations: Batch, seconds: Batch | None, world: World
) -> tuple[jax.Array, jax.Array]:
    """For `world.tested`: the real measurements' noise variance, and the entries that count."""
    variance, support = (observations if seconds is None else seconds).map(
        lambda _, each: (each.noise.variance(each.y)[None], each.operator.support[None]),
        jax.random.key(0),
    )
    return variance, world.hidden if seconds is None else support


def _run(
    key: jax.Array, estimator: Estimator, observation: Observation, usable: jax.Array, splits: int
) -> tuple[jax.Array, jax.Array]:
    """The hidden entries and the estimate for each split, the first hiding nothing."""
    estimator_key, split_key = jax.random.split(key)
    if not splits:
        return jnp.zeros_like(usable)[None], estimator(estimator_key, observation)[None]
    operator = observation.operator
    share = HIDDEN_SHARE * divide(operator.support.sum(), usable.sum())
    split = jax.vmap(lambda key: operator.restrict(usable).split(key, share))
    hidden = split(jax.random.split(split_key, splits + 1)).at[0].set(False)
    estimates = chunked_map(
        lambda entries: estimator(estimator_key, observation.without(entries)),
        hidden,
        math.prod(operator.shape),
    )
    return hidden, estimates
