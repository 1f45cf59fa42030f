"""What training returns."""

import dataclasses
from typing import Any

import jax
from flax import serialization
from jax.typing import ArrayLike

from ssluq import settings
from ssluq.methods import Method
from ssluq.networks import Net
from ssluq.observation import Observation


@jax.tree_util.register_pytree_with_keys_class
@dataclasses.dataclass(frozen=True)
class Model:
    """A trained network with its inference rule. It is an `Estimator`, and a pytree.

    Attributes:
      fitted: The method's settings that training set. They are leaves, as the weights are, so
        models that differ in them can be stacked and share compiled programs.
    """

    method: Method
    net: Net
    fitted: tuple[str, ...] = ()

    def __call__(self, key: jax.Array, observation: Observation) -> jax.Array:
        return self.method.reconstruct(self.net, key, observation.checked())

    def concluded(self, loss: ArrayLike, observation: Observation) -> "Model":
        """The model with `Method.concluded` applied."""
        before, method = settings.of(self.method), self.method.concluded(loss, observation)
        fitted = [
            name
            for name, value in settings.of(method).items()
            if isinstance(value, float | jax.Array) and value is not before.get(name)
        ]
        return Model(method, self.net, tuple(dict.fromkeys([*self.fitted, *fitted])))

    def replace(self, **changes: Any) -> "Model":
        if "method" in changes:
            changes.setdefault("fitted", ())
        return dataclasses.replace(self, **changes)

    def _children(self) -> dict[str, Any]:
        return {"net": self.net} | {name: getattr(self.method, name) for name in self.fitted}

    def _with_children(self, net: Net, **fitted: Any) -> "Model":
        return Model(settings.changed(self.method, **fitted), net, self.fitted)

    def tree_flatten_with_keys(self) -> tuple[list, tuple]:
        children = [(jax.tree_util.GetAttrKey(k), v) for k, v in self._children().items()]
        return children, (settings.changed(self.method, **dict.fromkeys(self.fitted)), self.fitted)

    @classmethod
    def tree_unflatten(cls, static: tuple, children: Any) -> "Model":
        (method, fitted), (net, *values) = static, children
        return cls(settings.changed(method, **dict(zip(fitted, values, strict=True))), net, fitted)


serialization.register_serialization_state(
    Model,
    lambda model: serialization.to_state_dict(model._children()),
    lambda model, state: model._with_children(
        **serialization.from_state_dict(model._children(), state)
    ),
)
