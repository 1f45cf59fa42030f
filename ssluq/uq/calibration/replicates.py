"""Step 2: a parametric bootstrap, whose replicates take the same tests as the real data.

Reconstructions are smoother than real signals, so replicates drawn from them are too easy. A
pilot round measures by how much, and the signals are corrected before the round that counts.
"""

from collections.abc import Sequence
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ssluq.groups import Group
from ssluq.linalg import divide
from ssluq.metrics import masked_mean
from ssluq.observation import Batch, Estimator, Observation
from ssluq.uq.calibration import extrapolation, holdout
from ssluq.uq.calibration.fourier import filtered, power
from ssluq.uq.stein import probe_once

# Over more rows than this, their luck averages out to under an eighth of the error.
_FEW_ROWS = 128
# In cycles a signal. Matching finer detail as well only amplifies an estimator's artefacts.
_HIGHEST_FREQUENCY = 2


class Trial(NamedTuple):
    """The estimator's results on real data or on replicates, with observations on the first axis.

    Attributes:
      estimates: x̂, for each split. The first holds nothing out.
      measured: Unbiased estimates of (Ax̂ − Ax)² for that first one: SURE's terms on real data.
      residuals: For each split, Ax̂ − y on real data and A(x̂ − x) on replicates. With second
        observations, A and y are theirs.
    """

    estimates: jax.Array
    measured: jax.Array
    residuals: jax.Array


class Evidence(NamedTuple):
    """All that calibration needs from the estimator.

    Attributes:
      usable: The measured entries on which the estimator was not trained.
      tested: For each split, the residuals that the estimator had no sight of.
      noise: The noise variance in each real residual.
      errors: The replicates' x̂ − x.
    """

    observations: Batch
    seconds: Batch | None
    usable: jax.Array
    tested: jax.Array
    noise: jax.Array
    real: Trial
    replicates: Trial
    errors: jax.Array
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


class Population(NamedTuple):
    """Replicates measure these `signals`, moved by this share of the group's range."""

    signals: jax.Array
    extent: jax.Array
    sharpening: jax.Array


def sharpened(signals: jax.Array, errors: jax.Array, ratio: jax.Array) -> Population:
    """Corrects the pilot's signals, given its `errors` and the real error's `ratio` to its own.

    Taking one whole error out of a signal about doubles the squared error made on it. Replicates
    that are too hard carry the estimator's artefacts as if they were signal, or were moved further
    than real signals go: adding up to half an error averages those down, and the range narrows.
    """
    chex.assert_equal_shape([signals, errors])
    doublings = jnp.log2(jnp.clip(ratio, 1 / 8, 8))
    sharpening = jnp.maximum(doublings, -0.5)
    extent = jnp.minimum(4 ** (doublings + 0.5), 1)
    return Population(signals - sharpening * errors, extent, sharpening)


def low_frequencies_matched(
    key: jax.Array, observations: Batch, signals: jax.Array, group: Group
) -> jax.Array:
    """Filters `signals` so that their replicates backproject as the real measurements do.

    A few rows may happen to measure a signal's strongest directions, such as its mean, well or
    badly. Replicates share that luck only if they are as strong in those directions.
    """
    grid = observations[0].operator.grid
    cycles = [np.fft.fftfreq(size, 1 / size) for size in grid.sizes(signals.shape[1:])]
    bands = np.linalg.norm(np.meshgrid(*cycles, indexing="ij"), axis=0).round().astype(int)

    def powers(key: jax.Array, observation: Observation, signal: jax.Array) -> list[jax.Array]:
        (group_key, noise_key), A = jax.random.split(key), observation.operator
        clean = A(group.apply(group_key, signal, grid))
        pair = observation.y, clean + observation.noise.gaussian(noise_key, clean)
        return [power(A.adjoint(y), grid) for y in pair]

    real, replicated = (
        jnp.zeros(bands.max() + 1).at[bands].add(each.sum(0))[bands]
        for each in observations.map(powers, key, signals)
    )
    gain = jnp.where(bands <= _HIGHEST_FREQUENCY, jnp.sqrt(divide(real, replicated)), 1)
    return filtered(signals, gain, grid)


def gather(
    key: jax.Array,
    estimator: Estimator,
    observations: Batch,
    group: Group,
    withheld: ArrayLike,
    seconds: Batch | None = None,
) -> Evidence:
    """Runs the estimator on the real data, on pilot replicates, and on corrected replicates."""
    sure_key, split_key, estimator_key, detail_key, round_key = jax.random.split(key, 5)
    observations, seconds = _masked(observations), _masked(seconds) if seconds else None
    is_blur = extrapolation.applies(observations, seconds)
    splits = 0 if is_blur or seconds else holdout.split_count(observations)
    usable = observations.map(lambda _, each: each.operator.support, key) & withheld
    sure_terms = jnp.zeros(usable.shape)
    if not is_blur:
        sure_terms = observations.map(lambda k, y: probe_once(k, estimator, y).terms, sure_key)
    # Every round holds out the same entries, so that their luck cancels in the comparison.
    held_out = observations.map(
        lambda key, each, usable: holdout.draw(key, each.operator, usable, splits),
        split_key,
        usable,
    )
    estimator_keys = jax.random.split(estimator_key, len(observations))
    noise, second_support = (seconds or observations).map(
        lambda _, each: (each.noise.variance(each.y)[None], each.operator.support[None]), key
    )
    tested = second_support if seconds else held_out

    def run_round(key: jax.Array, is_real: jax.Array, population: Population) -> tuple:
        narrowed = group.narrowed(population.extent)

        def one(key: jax.Array, first: Observation, test: Observation, *rest: jax.Array) -> tuple:
            (signal, held_out, estimator_key), A = rest, first.operator
            group_key, noise_key = jax.random.split(key)
            x = narrowed.apply(group_key, signal, A.grid) * A.field_of_view
            y = jnp.where(is_real, first.y, first.noise.sample(noise_key, A(x)))
            estimates = holdout.estimates(estimator_key, estimator, first.with_y(y), held_out)
            target, error = jnp.where(is_real, test.y, test.operator(x)), estimates[0] - x
            trial = Trial(estimates, A(error) ** 2, jax.vmap(test.operator)(estimates) - target)
            return trial, error, narrowed.invert(group_key, error, A.grid)

        extras = seconds or observations, population.signals, held_out, estimator_keys
        return observations.map(one, key, *extras, cost=splits + 1)

    def matched(population: Population) -> Population:
        if not (splits and group.shifts and usable[0].size <= _FEW_ROWS):
            return population
        signals = low_frequencies_matched(detail_key, observations, population.signals, group)
        return population._replace(signals=signals)

    def next_round(state: tuple[Population, jax.Array], index: jax.Array) -> tuple:
        (population, real_mse), is_real = state, index == 0
        trial, errors, unmoved = run_round(
            jax.random.fold_in(round_key, index), is_real, population
        )
        trial = trial._replace(measured=jnp.where(is_real, sure_terms, trial.measured))
        mse = masked_mean(trial.measured, usable)
        if splits or seconds:
            mse = masked_mean(trial.residuals**2 - is_real * noise, tested)

        def corrected() -> Population:
            signals = population.signals
            if is_blur:
                signals = extrapolation.complete(detail_key, observations, signals, unmoved)
                return population._replace(signals=signals)
            return matched(sharpened(signals, unmoved, divide(real_mse, mse)))

        pilot = population._replace(signals=trial.estimates[:, 0])
        population = jax.lax.switch(index, [lambda: matched(pilot), corrected, lambda: population])
        return (population, mse), (trial, errors)

    # Shifts commute with a blur. Long ones would only bring a window's edge to its middle.
    blank, zero = jnp.zeros((len(observations), *observations[0].operator.shape)), jnp.zeros(())
    start = Population(blank, zero if is_blur else zero + 1, zero), zero
    trials: Trial
    errors: jax.Array
    # One loop for the three rounds compiles the estimator once.
    ((_, extent, sharpening), _), (trials, errors) = jax.lax.scan(next_round, start, jnp.arange(3))
    real, replicates = (Trial(*(each[index] for each in trials)) for index in (0, 2))
    return Evidence(
        observations,
        seconds,
        usable,
        tested,
        noise,
        real,
        replicates,
        errors[2],
        sharpening,
        extent,
    )


def _masked(batch: Batch) -> Batch:
    """Entries that were not measured may hold anything, even NaN."""
    return batch.with_ys(batch.map(lambda _, each: each.operator.masked(each.y), jax.random.key(0)))
