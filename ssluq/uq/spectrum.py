"""Gives stand-ins for the signals the power at low frequencies that the measurements show.

A few rows may happen to measure a signal's strongest directions, such as its mean, well or
badly. Bootstrap copies share that luck only if they are as strong in those directions, and the
output of a poor estimator is not.
"""

import jax
import jax.numpy as jnp
import numpy as np

from ssluq import fft
from ssluq.groups import Group
from ssluq.linalg import divide
from ssluq.observation import Batch, Observation

# Over more rows than this, the luck averages out to under an eighth of the error.
_FEW_ROWS = 128
# In cycles a signal. Matching finer detail as well only amplifies an estimator's artefacts.
_HIGHEST_FREQUENCY = 2
_ROUNDS = 6


def power(x: jax.Array) -> jax.Array:
    """The power at each frequency of the first two axes, averaged over channels."""
    spectrum = fft.fftn(x, range(min(x.ndim, 2))) / np.sqrt(np.prod(x.shape[:2]))
    return jnp.mean(jnp.abs(spectrum) ** 2, tuple(range(2, x.ndim)))


def match(key: jax.Array, observations: Batch, signals: jax.Array, group: Group) -> jax.Array:
    """Filters `signals` until their moved copies backproject as the real measurements do."""
    if not group.shifts or observations.stacked.y[0].size > _FEW_ROWS:
        return signals
    sizes = signals.shape[1:3]
    axes = tuple(range(1, len(sizes) + 1))
    cycles = np.meshgrid(*(np.fft.fftfreq(size, 1 / size) for size in sizes), indexing="ij")
    bands = np.linalg.norm(cycles, axis=0).round().astype(int)

    def powers(key: jax.Array, observation: Observation, signal: jax.Array) -> jax.Array:
        group_key, noise_key = jax.random.split(key)
        clean = observation.operator(group.apply(group_key, signal))
        pair = jnp.stack([observation.y, clean + observation.noise.gaussian(noise_key, clean)])
        return jax.vmap(lambda y: power(observation.operator.adjoint(y)))(pair)

    def step(_: int, signals: jax.Array) -> jax.Array:
        totals = observations.map(powers, key, signals).sum(0)
        real, copies = jnp.zeros((2, bands.max() + 1)).at[:, bands].add(totals)
        gain = jnp.where(bands <= _HIGHEST_FREQUENCY, jnp.sqrt(divide(real, copies))[bands], 1)
        gain = jnp.expand_dims(gain, range(gain.ndim, signals.ndim - 1))
        return fft.ifftn(gain * fft.fftn(signals, axes), axes).real

    return jax.lax.fori_loop(0, _ROUNDS, step, signals)
