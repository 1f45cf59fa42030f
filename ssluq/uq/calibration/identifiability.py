"""Step 6: the unidentified subspace, in which no measurement tests the error, and a bound there.

Held-out measurements test the error in the metric M = E[TᵀAᵀAT], over the group's elements T.
A direction u is unidentified if uᵀMu is small, as at a frequency that a fixed blur removes.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ssluq.diversity import measured_share
from ssluq.groups import Group
from ssluq.linalg import divide, full_precision
from ssluq.metrics import masked_mean
from ssluq.observation import Batch, Observation
from ssluq.uq.calibration.fourier import power, smooth

# A direction is identified when M weighs it at least this share of the mean weight.
THRESHOLD = 0.1
_PROBES = 32


class Unidentified(NamedTuple):
    """The subspace's `share` of the dimensions, and a bound on its part of the MSE."""

    share: jax.Array
    mse: jax.Array


@full_precision()
def unidentified(
    key: jax.Array, observations: Batch, estimates: jax.Array, group: Group
) -> Unidentified:
    """Finds the subspace without forming M. None of what the `estimates` put there is trusted."""
    count, picked = len(observations), jnp.arange(_PROBES) % len(observations)
    observations, estimates = observations.take(picked), estimates[picked]
    if group.shifts:
        # Every shift together makes M diagonal in frequency. Short ones do so only locally, and
        # may also leave whole regions out of reach.
        spectra, reach = observations.map(functools.partial(_probe, group=group), key, estimates)
        faint = _faint_frequencies(spectra.mean(0), min(count, _PROBES))
        operator = observations[0].operator
        reach = smooth(reach.mean(0), operator.grid, 1.0)[0]
        inside = jnp.greater(operator.field_of_view, 0.5)
        lost = masked_mean(reach < THRESHOLD * masked_mean(reach, inside), inside)
    else:
        faint = Unidentified(jnp.zeros(()), jnp.zeros(()))
        lost = 1 - measured_share(key, observations, group, floor=THRESHOLD**2, probes=8)
    # The signal there may be as strong as anywhere, and the estimate as strong and unrelated.
    mse = 2 * lost * divide(jnp.mean(estimates**2), 1 - lost)
    return Unidentified(1 - (1 - faint.share) * (1 - lost), faint.mse + mse)


def _probe(
    key: jax.Array, observation: Observation, estimate: jax.Array, group: Group
) -> tuple[jax.Array, jax.Array]:
    """Spectra after TᵀAᵀ, and the square of TᵀAᵀ on white noise, whose mean is M's diagonal."""
    group_key, white_key, signal_key = jax.random.split(key, 3)
    A, y, noise = observation.operator, observation.y, observation.noise
    white = jax.random.normal(white_key, y.shape)
    ys = white, A(jax.random.normal(signal_key, A.shape)), noise.std(y) * noise.colour(white), y
    images = jnp.concatenate([jax.vmap(A.adjoint)(jnp.stack(ys)), estimate[None]])
    images = jax.vmap(lambda image: group.invert(group_key, image, A.grid))(images)
    return jax.vmap(lambda image: power(image, A.grid))(images), images[0] ** 2


def _faint_frequencies(spectra: jax.Array, count: int) -> Unidentified:
    """Assumes that signals are no stronger there than at the weakest identified frequencies."""
    weight, response, noise, measured, estimated = spectra
    faint = weight < THRESHOLD * weight.mean()
    weakest = ~faint & (weight <= 5 * jnp.min(jnp.where(faint, jnp.inf, weight)))
    measured, noise, response = (masked_mean(p, weakest) for p in (measured, noise, response))
    # Two standard errors keep the bound safe where noise drowns those frequencies.
    stderr = measured / jnp.sqrt(weakest.sum() * count / 4)
    signal = divide(jnp.maximum(measured - noise, 0) + 2 * stderr, response)
    return Unidentified(faint.mean(), jnp.mean(faint * (signal + estimated)))
