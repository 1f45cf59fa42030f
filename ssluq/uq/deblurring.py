"""The error model of a deblurred image, from copies that have the real images' spectrum."""

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri

from ssluq.groups import Group
from ssluq.linalg import divide
from ssluq.metrics import masked_mean
from ssluq.observation import Observation
from ssluq.uq import extrapolation, spread
from ssluq.uq.bars import LEVELS, Calibration, tabulate
from ssluq.uq.rehearsal import Evidence
from ssluq.uq.survey import REGRESSION_ENTRIES
from ssluq.uq.vouching import vouch

# How far the copies' error is from the real one, as relative variances: about 0.5 dB in what the
# blur passes, and 1.5 dB in what is extrapolated.
_COPY_DOUBT, _EXTRAPOLATION_DOUBT = 0.015, 0.12


def fit(key: jax.Array, evidence: Evidence, group: Group) -> Calibration:
    """`calibration.fit` for the evidence on a blur."""
    observations, copies = evidence.observations, evidence.copies
    inside = extrapolation.interior(observations[0].operator)
    errors = inside * (copies.estimates - evidence.truths[:, None])

    def features(_: jax.Array, observation: Observation, estimates: jax.Array) -> jax.Array:
        return inside[..., None] * jax.vmap(spread.features, (None, 0))(observation, estimates)

    some = slice(max(REGRESSION_ENTRIES // errors[0].size, 1))
    weights = spread.fit(
        observations.take(some).map(features, key, copies.estimates[some]), errors[some]
    )
    squares = observations.map(
        lambda *each: (features(*each) @ weights) ** 2, key, copies.estimates
    )
    gain = divide(jnp.sum(errors**2), squares.sum())
    quantiles = tabulate(divide(jnp.abs(errors), jnp.sqrt(gain * squares)), inside)
    scale = _sure_correction(evidence)

    ratios = divide(*(each.reshape(-1, inside.size).sum(1) for each in (errors**2, gain * squares)))
    mse = scale * masked_mean(errors**2, inside)
    estimates = evidence.real.estimates[:, 0]
    vouched = vouch(key, observations, estimates, group).share
    doubt = _COPY_DOUBT + ratios.var() + _EXTRAPOLATION_DOUBT * (1 - vouched)
    # The bound on a whole image does not rest on the extrapolation.
    ceiling = extrapolation.signal_spectrum(observations, estimates).ceiling
    ball = jnp.exp(jnp.sqrt(jnp.log1p(doubt)) * ndtri(LEVELS)) + divide(ceiling, mse)
    return Calibration(
        weights=weights,
        odds=jnp.full((), 0.5),
        gains=scale * gain * jnp.array([1, 1, 0]),
        floors=jnp.zeros(3).at[2].set(jnp.where(evidence.usable.any(), 0.0, jnp.inf)),
        quantiles=jnp.stack([quantiles] * 3),
        ball=ball,
        doubt=jnp.sqrt(doubt),
        vouched=vouched,
        sharpening=evidence.sharpening,
        extent=evidence.extent,
    )


def _sure_correction(evidence: Evidence) -> jax.Array:
    """The real error along the rows of A over the copies', where it is clearly larger.

    That error is small beside the noise, so only a gap of over three standard errors counts.
    A lower SURE is what an overstated noise level gives, so it never narrows the intervals.
    """
    terms, usable = evidence.sure_terms, evidence.usable

    def noise_doubt(_: jax.Array, each: Observation) -> jax.Array:
        return jnp.maximum(each.noise.uncertainty, extrapolation.MISFIT) * each.noise_variance

    bias = evidence.observations.map(noise_doubt, jax.random.key(0)).mean()
    real = masked_mean(terms, usable)
    copies = masked_mean(jnp.mean(evidence.copies.errors**2, 1), usable)
    variance = divide(masked_mean((terms - real) ** 2, usable), usable.sum()) + bias**2
    trust = jnp.maximum(1 - divide(9 * variance, (real - copies) ** 2), 0)
    return 1 + trust * jnp.maximum(divide(real, copies) - 1, 0)
