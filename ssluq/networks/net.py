"""A linen module with its weights, as methods see it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax import struct

from ssluq.errors import InputError
from ssluq.observation import Observation


class Net(struct.PyTreeNode):
    """A linen module bound to its weights: a function from an observation to an image.

    Attributes:
      multiplier: A scalar that is trained with the weights, for a loss with a constraint.
      dropout: A key that turns the module's `nn.Dropout` layers on. Without one they are off.
    """

    module: nn.Module = struct.field(pytree_node=False)
    params: Any
    multiplier: jax.Array
    dropout: jax.Array | None = None

    @classmethod
    def init(cls, key: jax.Array, module: nn.Module, observation: Observation) -> "Net":
        with nn.intercept_methods(_switch_dropout):
            variables = module.init(key, observation)
        if state := sorted(variables.keys() - {"params"}):
            raise InputError(
                f"the network keeps {state[0]}, but each example is reconstructed alone and with "
                "no state. Use nn.GroupNorm or nn.LayerNorm in place of nn.BatchNorm"
            )
        return cls(module, variables["params"], jnp.zeros(()))

    def __call__(self, observation: Observation) -> jax.Array:
        return self._apply(observation)

    def estimate(self, y: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The image and the operator's parameters, from a module that can tell both from y."""
        return self._apply(y, "estimate")

    def with_spread(self, observation: Observation) -> tuple[jax.Array, jax.Array]:
        """The image and the size of each pixel's error, from a module that foresees it."""
        return self._apply(observation, "with_spread")

    def _apply(self, argument: Any, method: str | None = None) -> Any:
        rngs = None if self.dropout is None else {"dropout": self.dropout}
        with nn.intercept_methods(_switch_dropout):
            return self.module.apply({"params": self.params}, argument, rngs=rngs, method=method)


def _switch_dropout(call: Callable, arguments: tuple, named: dict, context: Any) -> Any:
    """Modules take no flag for training, so the presence of a key decides."""
    layer = context.module
    if not (isinstance(layer, nn.Dropout) and context.method_name == "__call__"):
        return call(*arguments, **named)
    inputs = arguments[0] if arguments else named["inputs"]
    if not layer.has_rng("dropout"):
        return inputs
    object.__setattr__(layer, "deterministic", False)  # This copy lasts for one call.
    return call(inputs, rng=layer.make_rng("dropout"))
