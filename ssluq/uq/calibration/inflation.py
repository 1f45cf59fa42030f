"""Step 4: variance inflation, from the same test on the real data and on the replicates."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from ssluq.linalg import divide
from ssluq.metrics import masked_mean
from ssluq.observation import Observation
from ssluq.uq.calibration import spread
from ssluq.uq.calibration.replicates import Evidence


class Test(NamedTuple):
    """Errors along the rows of A. The first axis is (real, replicates), and the next observations.

    Attributes:
      squares: Unbiased estimates of the squared errors.
      predicted: Their variance, if each entry of x erred independently by its spread s.
      mask: The entries that count, which both share.
    """

    squares: jax.Array
    predicted: jax.Array
    mask: jax.Array


def tests(key: jax.Array, evidence: Evidence, weights: jax.Array) -> tuple[Test, Test]:
    """The tests of measured directions, by SURE, and of unmeasured ones, by held-out residuals."""

    def predict(
        key: jax.Array, first: Observation, second: Observation | None, *splits: jax.Array
    ) -> list:
        signs = jax.random.rademacher(key, (8, *first.operator.shape), float)

        def one(held_out: jax.Array, estimate: jax.Array) -> list[jax.Array]:
            seen = first if first.operator.complete or second else first.without(held_out)
            errors = signs * (spread.features(seen, estimate) @ weights)
            operators = first.operator, (second or first).operator
            return [jnp.mean(jax.vmap(A)(errors) ** 2, 0) for A in operators]

        return jax.vmap(jax.vmap(one), (None, 0))(*splits)

    real, replicates = evidence.real, evidence.replicates
    estimates = jnp.stack([real.estimates, replicates.estimates], 1)
    extras, cost = (evidence.seconds, evidence.tested, estimates), 2 * estimates.shape[2]
    own, tested = evidence.observations.map(predict, key, *extras, cost=cost)
    measured = jnp.stack([real.measured, replicates.measured])
    held_out = jnp.stack([real.residuals**2 - evidence.noise, replicates.residuals**2])
    return (
        Test(measured, own[:, :, 0].swapaxes(0, 1), evidence.usable),
        Test(held_out, tested.swapaxes(0, 1), evidence.tested),
    )


def factor(test: Test, bias: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The inflation κ, and its relative variance for one observation.

    `bias` is the standard error that an estimated noise level adds to every real square alike.
    """
    chex.assert_shape([test.squares, test.predicted], (2, *test.mask.shape))
    mask = test.mask.reshape(len(test.mask), -1)
    halves = jnp.stack([mask & (jnp.cumsum(mask, 1) % 2 == half) for half in (0, 1)])

    def summarise(squares: jax.Array, predicted: jax.Array, bias: jax.Array) -> tuple:
        squares, predicted = squares.reshape(mask.shape), predicted.reshape(mask.shape)
        mean = masked_mean(squares, mask)
        stderr = jnp.sqrt(divide(masked_mean((squares - mean) ** 2, mask), mask.sum()) + bias**2)
        # Noise can push the mean to zero or below, yet it cannot show less than its standard error.
        mean = jnp.maximum(mean, stderr)
        ratio = divide(mean, masked_mean(predicted, mask))
        # Two halves of one observation share its misfit but not their noise, so their covariance
        # measures how the ratio varies from one observation to the next.
        expected = jnp.sum(halves * ratio * predicted, -1)
        excess = jnp.sum(halves * squares, -1) - expected
        return ratio, divide(stderr, mean), divide(excess.prod(0).sum(), expected.prod(0).sum())

    ratio, stderr, scatter = jax.vmap(summarise)(test.squares, test.predicted, jnp.array([bias, 0]))
    return divide(*ratio), stderr[0] ** 2 + jnp.clip(scatter[0] - scatter[1], 0, 1)


def odds(evidence: Evidence, leverage: jax.Array) -> jax.Array:
    """The replicates' error in a measured direction, over that plus one in an unmeasured."""

    def projected(_: jax.Array, each: Observation, error: jax.Array) -> jax.Array:
        return jnp.mean(error * each.operator.backprojection(0.0)(each.operator(error)))

    in_range = evidence.observations.map(projected, jax.random.key(0), evidence.errors).mean()
    in_null = jnp.maximum(jnp.mean(evidence.errors**2) - in_range, 0)
    measured, unmeasured = divide(in_range, leverage.mean()), divide(in_null, 1 - leverage.mean())
    return jnp.clip(divide(measured, measured + unmeasured), 1e-4, 1 - 1e-4)


def measured_share(leverage: jax.Array, odds: jax.Array) -> jax.Array:
    """The share of each entry's error variance that lies in measured directions."""
    return divide(leverage * odds, leverage * odds + (1 - leverage) * (1 - odds))
