"""Error bars on the image itself, calibrated without clean images. See docs/calibration.md."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jax.typing import ArrayLike

from ssluq.groups import SHIFTS_AND_FLIPS, Group
from ssluq.linalg import divide, full_precision
from ssluq.observation import Batch, Estimator, Observation
from ssluq.uq import spread
from ssluq.uq.bars import LEVELS, Calibration, ErrorBars, measured_share, tabulate
from ssluq.uq.checks import Check, Inflation, inflation, summarise
from ssluq.uq.rehearsal import Evidence, rehearse
from ssluq.uq.vouching import vouch

_REGRESSION_ENTRIES = 2**19
# Hidden rows stand in for the null space only roughly: about 0.4 dB, as a relative variance.
_TRANSFER_DOUBT = 0.01


def calibrated(
    key: jax.Array,
    estimator: Estimator,
    observations: Batch,
    group: Group = SHIFTS_AND_FLIPS,
    *,
    withheld: ArrayLike = True,
) -> ErrorBars:
    """Calibrates on `observations`, and returns their reconstructions with error bars, stacked.

    The arguments are those of `calibrate`.
    """
    calibration_key, estimate_key = jax.random.split(key)
    calibration = calibrate(calibration_key, estimator, observations, group, withheld=withheld)
    bars = observations.map(
        lambda key, each: calibration.error_bars(each, estimator(key, each)).replace(
            calibration=None
        ),
        estimate_key,
    )
    return bars.replace(calibration=calibration)


@full_precision()
def calibrate(
    key: jax.Array,
    estimator: Estimator,
    observations: Batch,
    group: Group = SHIFTS_AND_FLIPS,
    *,
    withheld: ArrayLike = True,
) -> Calibration:
    """Fits an error model for `estimator` from measurements alone.

    Args:
      estimator: It must follow the observation's operator when some entries are hidden.
      observations: Measurements that the estimator was not trained on. A few thousand measured
        entries in all are enough.
      group: Symmetries of the signals. They decide what the measurements can vouch for.
      withheld: If the estimator was trained on these observations, the entries that were kept
        from it. It broadcasts against the stacked y.
    """
    rehearsal_key, fit_key = jax.random.split(key)
    return fit(fit_key, rehearse(rehearsal_key, estimator, observations, group, withheld), group)


@jax.jit
@full_precision()
def fit(key: jax.Array, evidence: Evidence, group: Group) -> Calibration:
    """The part of `calibrate` that no longer needs the estimator."""
    row_key, pixel_key, residual_key, ball_key, vouch_key = jax.random.split(key, 5)
    observations, real, copies = evidence.observations, evidence.real, evidence.copies
    errors = copies.estimates[:, 0] - evidence.truths
    weights = _fit_spread(key, observations, copies.estimates[:, 0], errors)

    def survey(
        key: jax.Array,
        observation: Observation,
        hidden: jax.Array,
        estimates: jax.Array,
        error: jax.Array,
    ) -> tuple:
        operator = observation.operator
        signs = jax.random.rademacher(key, (8, *operator.shape), float)

        def predict(hidden: jax.Array, estimate: jax.Array) -> tuple[jax.Array, jax.Array]:
            reduced = observation if operator.complete else observation.without(hidden)
            s = spread.features(reduced, estimate) @ weights
            return s**2, jnp.mean(jax.vmap(operator)(s * signs) ** 2, axis=0)

        squares, rows = jax.vmap(jax.vmap(predict))(hidden, estimates)
        in_range = jnp.mean(error * operator.backprojection(0.0)(operator(error)))
        return (
            squares[:, 0],
            rows,
            in_range,
            operator.leverage,
            observation.noise.variance(observation.y),
        )

    # From here on the real data and the copies share an axis of two, in that order.
    hidden, estimates = (jnp.stack(pair, 1) for pair in zip(real[1:3], copies[1:3], strict=True))
    squares, rows, in_range, leverage, noise = observations.map(
        survey, row_key, hidden, estimates, errors, cost=2 * hidden.shape[2]
    )
    (real_squares, squares), rows, hidden = (jnp.moveaxis(a, 1, 0) for a in (squares, rows, hidden))
    noise = noise[:, None]

    seen = Check(
        jnp.stack([evidence.sure_terms, copies.errors[:, 0] ** 2]),
        rows[:, :, 0],
        jnp.stack([evidence.usable] * 2),
    )
    unseen = Check(jnp.stack([real.errors**2 - noise, copies.errors**2]), rows, hidden)
    measured, _ = _compare(seen)
    unmeasured, row_ratio = _compare(unseen)

    per_measured = divide(in_range.mean(), leverage.mean())
    per_unmeasured = divide(
        jnp.maximum(jnp.mean(errors**2) - in_range.mean(), 0), 1 - leverage.mean()
    )
    odds = jnp.clip(divide(per_measured, per_measured + per_unmeasured), 1e-4, 1 - 1e-4)
    share = measured_share(leverage, odds)
    normal = jax.random.normal(pixel_key, errors.shape)

    def model(inflation: Inflation, share: jax.Array) -> tuple[jax.Array, ...]:
        """One kind of direction: gain, floor, quantiles, and each copy's error and prediction."""
        ratio = divide(jnp.sum(share * errors**2), jnp.sum(share * squares))
        gain, floor = _gain_and_floor(
            inflation, ratio, divide(jnp.sum(share * real_squares), share.sum())
        )
        inflated = jnp.sqrt(divide(gain, ratio)) * errors + jnp.sqrt(floor) * normal
        variance = gain * squares + floor
        totals = [jax.vmap(jnp.sum)(share * v) for v in (inflated**2, variance)]
        return gain, floor, tabulate(divide(jnp.abs(inflated), jnp.sqrt(variance)), share), *totals

    kinds = jax.tree.map(lambda *pair: jnp.stack(pair), measured, unmeasured)
    gains, floors, quantiles, actual, expected = jax.vmap(model)(
        kinds, jnp.stack([share, 1 - share])
    )

    # Hidden measurements also test the shape of the errors, level by level.
    gain, floor = _gain_and_floor(
        unmeasured, row_ratio, Check(*(a[0] for a in unseen)).mean(rows[0])
    )
    rest = jnp.maximum(floor + noise, 0)
    simulated = jnp.sqrt(divide(gain, row_ratio)) * copies.errors
    simulated += jnp.sqrt(rest) * jax.random.normal(residual_key, simulated.shape)
    scores = divide(jnp.abs(jnp.stack([real.errors, simulated])), jnp.sqrt(gain * rows + rest))
    found, rehearsed = jax.vmap(tabulate)(scores, hidden)
    # The far tails of a few thousand residuals are too noisy to compare.
    stretch = jnp.interp(np.clip(LEVELS, 0.2, 0.99), LEVELS, found / rehearsed)
    quantiles = quantiles.at[1].set(jax.lax.cummax(quantiles[1] * stretch))

    energies = divide(expected.sum(1), expected.sum())
    doubt = energies @ kinds.doubt + energies[1] * _TRANSFER_DOUBT
    ratios = divide(actual.sum(0), expected.sum(0))
    log_doubt = jnp.log1p(doubt)
    draws = jax.random.normal(ball_key, (math.ceil(4096 / len(ratios)), len(ratios)))
    vouched, unvouched_mse = vouch(vouch_key, observations, real.estimates[:, 0], group)
    no_evidence = jnp.where(evidence.usable.any(), 0.0, jnp.inf)
    return Calibration(
        weights=weights,
        odds=odds,
        # What was never measured is likeliest at edges, but it may be anywhere: half of each.
        gains=jnp.append(gains, divide(unvouched_mse / 2, real_squares.mean())),
        floors=jnp.append(floors, unvouched_mse / 2 + no_evidence),
        quantiles=jnp.vstack([quantiles, jnp.maximum(quantiles[1], ndtri((1 + LEVELS) / 2))]),
        ball=tabulate(ratios * jnp.exp(jnp.sqrt(log_doubt) * draws - log_doubt / 2), 1.0),
        doubt=jnp.sqrt(doubt + ratios.var()),
        vouched=vouched,
        sharpening=evidence.sharpening,
        extent=evidence.extent,
    )


def _fit_spread(
    key: jax.Array, observations: Batch, estimates: jax.Array, errors: jax.Array
) -> jax.Array:
    some = slice(max(_REGRESSION_ENTRIES // errors[0].size, 1))
    features = observations.take(some).map(
        lambda _, observation, estimate: spread.features(observation, estimate),
        key,
        estimates[some],
    )
    return spread.fit(features, errors[some])


def _compare(checks: Check) -> tuple[Inflation, jax.Array]:
    """The inflation from a stacked pair of checks, and the copies' error-to-spread ratio."""
    summaries = jax.vmap(summarise)(checks)
    real, copies = (jax.tree.map(lambda leaf, i=i: leaf[i], summaries) for i in (0, 1))
    return inflation(real, copies), copies.ratio


def _gain_and_floor(
    inflation: Inflation, ratio: jax.Array, mean_square: jax.Array
) -> tuple[jax.Array, jax.Array]:
    scale = inflation.scale * ratio
    return scale * (1 - inflation.flat), scale * inflation.flat * mean_square
