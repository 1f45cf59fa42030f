"""Error bars on the image itself, calibrated without clean images. See docs/calibration.md."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jax.typing import ArrayLike

from ssluq.groups import SHIFTS_AND_FLIPS, Group
from ssluq.linalg import divide, full_precision
from ssluq.metrics import masked_mean
from ssluq.observation import Batch, Estimator, Observation
from ssluq.uq import deblurring
from ssluq.uq.bars import LEVELS, Calibration, ErrorBars, measured_share, tabulate
from ssluq.uq.checks import Inflation, compare
from ssluq.uq.estimator import checked
from ssluq.uq.rehearsal import Evidence, is_extrapolated, rehearse
from ssluq.uq.survey import Survey, survey
from ssluq.uq.vouching import vouch

# Hidden rows stand in for the null space only roughly: about 0.4 dB, as a relative variance.
_TRANSFER_DOUBT = 0.01


def calibrated(
    key: jax.Array,
    estimator: Estimator,
    observations: Batch,
    group: Group = SHIFTS_AND_FLIPS,
    *,
    withheld: ArrayLike = True,
    seconds: Batch | None = None,
) -> ErrorBars:
    """Calibrates on `observations`, and returns their reconstructions with error bars, stacked.

    The arguments are those of `calibrate`.
    """
    calibration_key, estimate_key = jax.random.split(key)
    estimator = checked(estimator)
    calibration = calibrate(
        calibration_key, estimator, observations, group, withheld=withheld, seconds=seconds
    )

    def one(key: jax.Array, observation: Observation) -> ErrorBars:
        # The calibration is left out of the stack, since all share it.
        return calibration.error_bars(observation, estimator(key, observation)).replace(
            calibration=None
        )

    return observations.map(one, estimate_key).replace(calibration=calibration)


@full_precision()
def calibrate(
    key: jax.Array,
    estimator: Estimator,
    observations: Batch,
    group: Group = SHIFTS_AND_FLIPS,
    *,
    withheld: ArrayLike = True,
    seconds: Batch | None = None,
) -> Calibration:
    """Fits an error model for `estimator` from measurements alone.

    Args:
      estimator: It must follow the observation's operator when some entries are hidden.
      observations: Measurements that the estimator was not trained on. A few thousand measured
        entries in all are enough.
      group: Symmetries of the signals. They decide what the measurements can vouch for.
      withheld: If the estimator was trained on these observations, the entries that were kept
        from it. It broadcasts against the stacked y.
      seconds: A second observation of each signal, with independent noise. They test the
        estimator in place of hidden entries, so it need not follow the operator.
    """
    rehearsal_key, fit_key = jax.random.split(key)
    evidence = rehearse(rehearsal_key, checked(estimator), observations, group, withheld, seconds)
    return fit(fit_key, evidence, group)


@jax.jit
@full_precision()
def fit(
    key: jax.Array, evidence: Evidence, group: Group, frames: jax.Array | None = None
) -> Calibration:
    """The part of `calibrate` that no longer needs the estimator.

    Args:
      frames: If each frame's error will be scaled to its own estimate, the frame of each
        observation, numbered from zero. The quantiles then leave out how frames differ.
    """
    if is_extrapolated(evidence.observations, evidence.seconds):
        return deblurring.fit(key, evidence, group)
    survey_key, pixel_key, residual_key, ball_key, vouch_key = jax.random.split(key, 5)
    found = survey(survey_key, evidence)
    measured, unmeasured = compare(found.seen), compare(found.unseen)

    inflations = jax.tree.map(lambda *pair: jnp.stack(pair), measured, unmeasured)
    share = measured_share(found.leverage, found.odds)
    kinds = jax.vmap(functools.partial(_inflate, pixel_key, found, frames))(
        inflations, jnp.stack([share, 1 - share])
    )
    stretched = jax.lax.cummax(
        kinds.quantiles[1] * _stretch(residual_key, evidence, found, unmeasured)
    )

    energies = divide(kinds.expected.sum(1), kinds.expected.sum())
    doubt = energies @ inflations.doubt + energies[1] * _TRANSFER_DOUBT
    ratios = divide(kinds.actual.sum(0), kinds.expected.sum(0))
    tempered = ratios ** jnp.sqrt(energies @ inflations.tempering)
    ratios = tempered * divide(ratios.mean(), tempered.mean())
    # A whole image's error scatters as the copies' do, times a log-normal factor for the doubt.
    draws = jax.random.normal(ball_key, (math.ceil(4096 / len(ratios)), len(ratios)))
    factors = jnp.exp(jnp.sqrt(jnp.log1p(doubt)) * draws - jnp.log1p(doubt) / 2)

    vouched, unvouched_mse = vouch(
        vouch_key, evidence.seconds or evidence.observations, evidence.real.estimates[:, 0], group
    )
    no_evidence = jnp.where(evidence.usable.any(), 0.0, jnp.inf)
    return Calibration(
        weights=found.weights,
        odds=found.odds,
        # What was never measured is likeliest at edges, but it may be anywhere: half of each.
        gains=jnp.append(kinds.gain, divide(unvouched_mse / 2, found.squares[0].mean())),
        floors=jnp.append(kinds.floor, unvouched_mse / 2 + no_evidence),
        quantiles=jnp.stack(
            [kinds.quantiles[0], stretched, jnp.maximum(stretched, ndtri((1 + LEVELS) / 2))]
        ),
        ball=tabulate(ratios * factors, 1.0),
        doubt=jnp.sqrt(doubt + ratios.var()),
        vouched=vouched,
        sharpening=evidence.sharpening,
        extent=evidence.extent,
    )


class _Kind(NamedTuple):
    """The error model of one kind of direction, with each copy's error and its prediction."""

    gain: jax.Array
    floor: jax.Array
    quantiles: jax.Array
    actual: jax.Array
    expected: jax.Array


def _inflate(
    key: jax.Array, found: Survey, frames: jax.Array | None, inflation: Inflation, share: jax.Array
) -> _Kind:
    """Scales the copies' errors to the real ones, in directions with this `share` of an entry."""
    (real_squares, squares), errors = found.squares, found.errors
    ratio = divide(jnp.sum(share * errors**2), jnp.sum(share * squares))
    floor = inflation.flat * ratio * divide(jnp.sum(share * real_squares), share.sum())
    inflated = jnp.sqrt(inflation.local) * errors + jnp.sqrt(floor) * jax.random.normal(
        key, errors.shape
    )
    variance = inflation.local * ratio * squares + floor
    actual, expected = (jax.vmap(jnp.sum)(share * values) for values in (inflated**2, variance))
    if frames is not None:
        totals = (
            jnp.zeros(len(frames)).at[frames].add(each)[frames] for each in (actual, expected)
        )
        variance = jax.vmap(jnp.multiply)(variance, divide(*totals))
    quantiles = tabulate(divide(jnp.abs(inflated), jnp.sqrt(variance)), share)
    return _Kind(inflation.local * ratio, floor, quantiles, actual, expected)


def _stretch(key: jax.Array, evidence: Evidence, found: Survey, inflation: Inflation) -> jax.Array:
    """At each level, the quantile of the real hidden residuals over that which the model expects.

    Noise is in both, so where it drowns the error the ratio stays near one.
    """
    squares, predicted, hidden, _ = found.unseen
    ratio = divide(masked_mean(squares[1], hidden[1]), masked_mean(predicted[1], hidden[1]))
    rest = jnp.maximum(
        inflation.flat * ratio * masked_mean(predicted[0], hidden[0]) + found.noise, 0
    )
    missed = evidence.copies.tested
    simulated = jnp.sqrt(inflation.local) * missed + jnp.sqrt(rest) * jax.random.normal(
        key, missed.shape
    )
    residuals = jnp.abs(jnp.stack([evidence.real.tested, simulated]))
    scores = divide(residuals, jnp.sqrt(inflation.local * ratio * predicted + rest))
    real, expected = jax.vmap(tabulate)(scores, hidden)
    # The far tails of a few thousand residuals are too noisy to compare.
    return jnp.interp(np.clip(LEVELS, 0.2, 0.99), LEVELS, real / expected)
