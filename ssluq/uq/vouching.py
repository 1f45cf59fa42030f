"""What share of the signal space the measurements can vouch for, and a bound on the rest.

Held-out measurements test the error in the metric M = E[TᵀAᵀAT], over the group's elements T.
Along a direction that M hardly weighs, such as a frequency that a fixed blur removes, any error
goes unnoticed. With shifts in the group M is diagonal in frequency, so no matrix is formed.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ssluq import linalg
from ssluq.diversity import measured_share
from ssluq.groups import Group
from ssluq.metrics import masked_mean
from ssluq.observation import Batch, Observation
from ssluq.uq.spectrum import power

# A direction counts as vouched for when M weighs it at least this share of the mean weight.
THRESHOLD = 0.1
_PROBES = 32


class Vouching(NamedTuple):
    """The vouched `share` of the space, and a safe MSE for the rest, per entry of x."""

    share: jax.Array
    unvouched_mse: jax.Array


@linalg.full_precision()
def vouch(key: jax.Array, observations: Batch, estimates: jax.Array, group: Group) -> Vouching:
    """Works out the vouched share, and bounds the error in the other directions.

    The bound assumes that signals are no stronger there than in the weakest directions that are
    still measured, and that none of what the `estimates` put there is right.
    """
    picked = jnp.arange(_PROBES) % len(observations)
    if not group.shifts:
        return _without_shifts(key, observations.take(picked), estimates[picked], group)

    def spectra(key: jax.Array, observation: Observation, estimate: jax.Array) -> jax.Array:
        group_key, white_key, signal_key = jax.random.split(key, 3)
        operator, y = observation.operator, observation.y
        white = jax.random.normal(white_key, y.shape)
        signals = (
            white,
            operator(jax.random.normal(signal_key, operator.shape)),
            observation.noise.std(y) * observation.noise.colour(white),
            y,
        )
        images = jnp.concatenate([jax.vmap(operator.adjoint)(jnp.stack(signals)), estimate[None]])
        return jax.vmap(lambda image: power(group.apply(group_key, image)))(images)

    powers = observations.take(picked).map(spectra, key, estimates[picked])
    weight, response, noise, measured, estimated = powers.mean(0)
    unvouched = weight < THRESHOLD * weight.mean()
    weakest = ~unvouched & (weight <= 5 * jnp.min(jnp.where(unvouched, jnp.inf, weight)))
    measured, noise, response = (masked_mean(p, weakest) for p in (measured, noise, response))
    # Two standard errors keep the bound safe where noise drowns those directions.
    draws = weakest.sum() * min(len(observations), _PROBES) / 4
    signal = linalg.divide(
        jnp.maximum(measured - noise, 0) + 2 * measured / jnp.sqrt(draws), response
    )
    return Vouching(1 - unvouched.mean(), jnp.mean(unvouched * (signal + estimated)))


def _without_shifts(
    key: jax.Array, observations: Batch, estimates: jax.Array, group: Group
) -> Vouching:
    share = 1 - measured_share(key, observations, group, floor=THRESHOLD**2, probes=8)
    # The signal there may be as strong as anywhere, and the estimate as strong and unrelated.
    return Vouching(1 - share, 2 * share * linalg.divide(jnp.mean(estimates**2), 1 - share))
