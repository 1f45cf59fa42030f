"""The steps of calibration, in order."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ssluq.groups import SHIFTS_AND_FLIPS, Group
from ssluq.linalg import divide, full_precision
from ssluq.metrics import masked_mean
from ssluq.observation import Batch, Estimator, Observation
from ssluq.uq.calibration import draws, extrapolation, inflation, quantiles, spread
from ssluq.uq.calibration.bars import Calibration, Diagnostics, ErrorBars
from ssluq.uq.calibration.identifiability import unidentified
from ssluq.uq.calibration.replicates import Evidence, gather
from ssluq.uq.estimator import checked

# What no test sees, as relative variances of the MSE. Held-out rows stand in for the null space
# within about 0.4 dB, a blur's replicates for real images within 0.5 dB, and an extrapolated
# spectrum for the real one within 1.5 dB.
_NULL_SPACE_VARIANCE, _BLUR_VARIANCE, _EXTRAPOLATION_VARIANCE = 0.01, 0.015, 0.12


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
    gather_key, fit_key = jax.random.split(key)
    evidence = gather(gather_key, checked(estimator), observations, group, withheld, seconds)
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
    test_key, tail_key, ball_key, subspace_key = jax.random.split(key, 4)
    observations, seconds = evidence.observations, evidence.seconds
    estimates = evidence.real.estimates[:, 0]
    is_blur = extrapolation.applies(observations, seconds)
    counted = extrapolation.counted(observations, seconds)
    errors, replicated = counted * evidence.errors, evidence.replicates.estimates[:, 0]

    weights = spread.regress(observations, replicated, errors, counted)
    squares, leverage = observations.map(
        lambda _, each, x: (
            (counted * (spread.features(each, x) @ weights)) ** 2,
            each.operator.leverage,
        ),
        key,
        replicated,
    )
    odds = jnp.full((), 0.5) if is_blur else inflation.odds(evidence, leverage)
    share = inflation.measured_share(leverage, odds)
    shares = counted * jnp.stack([share, 1 - share])
    # These are by kind of direction, measured then unmeasured, and by replicate.
    actual, predicted = (
        (shares * each).reshape(2, len(errors), -1).sum(2) for each in (errors**2, squares)
    )
    gains = divide(actual.sum(1), predicted.sum(1))
    predicted *= gains[:, None]
    scores = divide(errors, jnp.sqrt(squares))
    scales = jnp.broadcast_to(gains[:, None], actual.shape)
    if frames is not None:
        same_frame = 1.0 * (frames[:, None] == frames)
        scales *= divide(actual @ same_frame, predicted @ same_frame)
    tables = jax.vmap(quantiles.standardised, (None, 0, 0))(scores, scales, shares)
    subspace = unidentified(subspace_key, seconds or observations, estimates, group)

    if is_blur:
        factors, unidentified_mse = jnp.ones(2), jnp.zeros(())
        variance = _BLUR_VARIANCE + _EXTRAPOLATION_VARIANCE * subspace.share
        # The bound on a whole image does not rest on the extrapolation.
        ceiling = extrapolation.signal_spectrum(observations, estimates).ceiling
        allowance = divide(ceiling, masked_mean(errors**2, counted))
    else:
        tests = inflation.tests(test_key, evidence, weights)
        bias = (seconds or observations).map(
            lambda _, each: each.noise.uncertainty * each.noise_variance, key
        )
        factors, variances = jnp.array([inflation.factor(test, bias.mean()) for test in tests]).T
        energies = divide(factors * actual.sum(1), factors @ actual.sum(1))
        variance = energies @ variances + energies[1] * _NULL_SPACE_VARIANCE
        correction = quantiles.tail_correction(tail_key, evidence, tests[1], factors[1])
        tables = tables.at[1].set(jax.lax.cummax(tables[1] * correction))
        unidentified_mse, allowance = subspace.mse, jnp.zeros(())

    ratios = divide(factors @ actual, factors @ predicted)
    no_evidence = jnp.where(evidence.usable.any(), 0.0, jnp.inf)
    # What was never measured is likeliest at edges, but it may be anywhere: half of each.
    real_squares = observations.map(
        lambda _, each, x: jnp.mean((spread.features(each, x) @ weights) ** 2), key, estimates
    )
    return Calibration(
        weights=weights,
        odds=odds,
        gains=jnp.append(factors * gains, divide(unidentified_mse / 2, real_squares.mean())),
        floors=jnp.zeros(3).at[2].set(unidentified_mse / 2 + no_evidence),
        quantiles=jnp.vstack([tables, jnp.maximum(tables[1], quantiles.NORMAL)]),
        ball=quantiles.whole_image(ball_key, ratios, variance) + allowance,
        doubt=jnp.sqrt(variance + ratios.var()),
        spectrum=draws.spectrum(scores),
        diagnostics=Diagnostics(1 - subspace.share, factors, evidence.sharpening, evidence.extent),
    )
