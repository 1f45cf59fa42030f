"""Fits the spread to the bootstrap copies, and sets it beside the errors of both worlds."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ssluq.linalg import divide
from ssluq.observation import Observation
from ssluq.uq import spread
from ssluq.uq.checks import Check
from ssluq.uq.rehearsal import Evidence, tested_entries

REGRESSION_ENTRIES = 2**19


class Survey(NamedTuple):
    """A pair is stacked on a first axis: the real data, then the copies.

    Attributes:
      weights: The regression from `spread.features` to the spread s.
      squares: The pair of s², for each observation and entry of x.
      errors: The copies' x̂ − x.
      seen: The pair of checks on measurements that the estimator was given.
      unseen: The pair of checks on measurements that were hidden from it.
      noise: The noise variance of each real measurement, shaped for `unseen`.
      leverage: How fully each entry of x is measured.
      odds: The error in a measured direction, as a share of that plus one in an unmeasured.
    """

    weights: jax.Array
    squares: jax.Array
    errors: jax.Array
    seen: Check
    unseen: Check
    noise: jax.Array
    leverage: jax.Array
    odds: jax.Array


def survey(key: jax.Array, evidence: Evidence) -> Survey:
    observations, real, copies = evidence.observations, evidence.real, evidence.copies
    errors = copies.estimates[:, 0] - evidence.truths
    some = slice(max(REGRESSION_ENTRIES // errors[0].size, 1))
    features = observations.take(some).map(
        lambda _, *example: spread.features(*example), key, copies.estimates[some, 0]
    )
    weights = spread.fit(features, errors[some])

    def examine(
        key: jax.Array, observation: Observation, second: Observation | None, *runs: jax.Array
    ) -> tuple:
        hidden, estimates, error = runs
        A, tester = observation.operator, second or observation
        signs = jax.random.rademacher(key, (8, *A.shape), float)

        def predict(hidden: jax.Array, estimate: jax.Array) -> tuple[jax.Array, ...]:
            """s², and the variance along each row of both operators of errors of size s."""
            reduced = observation if A.complete or second else observation.without(hidden)
            s = spread.features(reduced, estimate) @ weights
            own = jnp.mean(jax.vmap(A)(s * signs) ** 2, axis=0)
            if second is None:
                return s**2, own, own
            return s**2, own, jnp.mean(jax.vmap(second.operator)(s * signs) ** 2, axis=0)

        squares, own, rows = jax.vmap(jax.vmap(predict))(hidden, estimates)
        in_range = jnp.mean(error * A.backprojection(0.0)(A(error)))
        doubt = tester.noise.uncertainty * tester.noise_variance
        return (squares[:, 0], own[:, 0], rows), in_range, A.leverage, doubt

    hidden = jnp.stack([real.hidden, copies.hidden], 1)
    estimates = jnp.stack([real.estimates, copies.estimates], 1)
    pairs, in_range, leverage, doubt = observations.map(
        examine, key, evidence.seconds, hidden, estimates, errors, cost=2 * hidden.shape[2]
    )
    squares, own_rows, rows = (jnp.moveaxis(pair, 1, 0) for pair in pairs)
    (noise, counted), (_, counted_in_copies) = (
        tested_entries(observations, evidence.seconds, world) for world in (real, copies)
    )
    doubts = jnp.array([doubt.mean(), 0])

    measured = divide(in_range.mean(), leverage.mean())
    unmeasured = divide(jnp.maximum(jnp.mean(errors**2) - in_range.mean(), 0), 1 - leverage.mean())
    seen = jnp.stack([evidence.sure_terms, copies.errors[:, 0] ** 2])
    unseen = jnp.stack([real.tested**2 - noise, copies.tested**2])
    return Survey(
        weights=weights,
        squares=squares,
        errors=errors,
        seen=Check(seen, own_rows, jnp.stack([evidence.usable] * 2), doubts),
        unseen=Check(unseen, rows, jnp.stack([counted, counted_in_copies]), doubts),
        noise=noise,
        leverage=leverage,
        odds=jnp.clip(divide(measured, measured + unmeasured), 1e-4, 1 - 1e-4),
    )
