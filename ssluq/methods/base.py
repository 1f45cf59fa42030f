"""What every training method provides."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax

from ssluq.networks import Net
from ssluq.observation import Observation
from ssluq.operators import Operator


@dataclasses.dataclass(frozen=True)
class Method:
    """A loss and the inference rule that goes with it. Both handle one example."""

    def loss(self, net: Net, key: jax.Array, observation: Observation, *target: Any) -> jax.Array:
        """The training loss. Only a supervised method accepts a `target`."""
        raise NotImplementedError

    def validation_loss(self, net: Net, key: jax.Array, *example: Any) -> jax.Array:
        """The loss on held-out data by which checkpoints are compared."""
        return self.loss(net, key, *example)

    def reconstruct(self, net: Net, key: jax.Array, observation: Observation) -> jax.Array:
        """The estimate of the image: by default, the network's output on all of y."""
        return net(observation)

    def is_plain(self, operator: Operator) -> bool:
        """Whether the rule is the default one. Such methods can share compiled tools."""
        return type(self).reconstruct is Method.reconstruct


def average(draw: Callable[[jax.Array], jax.Array], key: jax.Array, count: int) -> jax.Array:
    """The mean of `count` independent draws."""
    return jax.vmap(draw)(jax.random.split(key, count)).mean(0)
