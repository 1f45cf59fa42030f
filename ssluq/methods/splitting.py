"""Predicting hidden measurements from the others, as Noise2Self and SSDU both do."""

import jax
import jax.numpy as jnp

from ssluq.linalg import divide
from ssluq.metrics import mse
from ssluq.networks import Net
from ssluq.observation import Observation
from ssluq.operators import Operator


def partition(operator: Operator, parts: int) -> jax.Array:
    """Every part of the measurements, stacked."""
    return jax.vmap(lambda index: operator.part(index, parts))(jnp.arange(parts))


def hidden_loss(net: Net, observation: Observation, hidden: jax.Array) -> jax.Array:
    """The mean squared error on the `hidden` measurements, predicted without them."""
    return mse(observation.operator(net(observation.without(hidden))), observation.y, hidden)


def blind_average(net: Net, observation: Observation, hidden: jax.Array) -> jax.Array:
    """The mean image over a stack of splits, with each measurement from the splits that hid it."""
    operator = observation.operator
    images = jax.lax.map(lambda entries: net(observation.without(entries)), hidden)
    x = images.mean(0)
    blind = divide((jax.vmap(operator)(images - x) * hidden).sum(0), hidden.sum(0))
    return x + operator.pinv(blind)
