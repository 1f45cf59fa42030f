"""The supervised reference."""

import dataclasses

import jax

from ssluq.methods.base import Method, Needs
from ssluq.metrics import mse
from ssluq.networks import Net
from ssluq.observation import Observation


@dataclasses.dataclass(frozen=True)
class Supervised(Method):
    """‖f(y) − x‖². The only method that sees clean signals."""

    needs = Needs(target="signal")

    def loss(  # type: ignore[override]
        self, net: Net, key: jax.Array, observation: Observation, clean: jax.Array
    ) -> jax.Array:
        return mse(net(observation), clean)
