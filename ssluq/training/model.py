"""What training returns, and the folder that stores it."""

import dataclasses
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from flax import linen as nn
from flax import serialization
from jax.typing import ArrayLike

from ssluq import settings
from ssluq.errors import InputError, blaming
from ssluq.io import checkpoints, encoding, records
from ssluq.methods import Method
from ssluq.networks import Net, starting_net
from ssluq.observation import Observation


@jax.tree_util.register_pytree_with_keys_class
@dataclasses.dataclass(frozen=True)
class Model:
    """A trained network, or the mean of several, with its inference rule.

    It is an `Estimator`, and a pytree.

    Attributes:
      net: A `Net`, or a list of them.
      fitted: The method's settings that training set. They are leaves, as the weights are, so
        models that differ in them can be stacked and share compiled programs.
      shares: Those of `blend`.
      history: For each network and round: steps, training loss and held-out loss. A trip through
        JAX drops it.
    """

    method: Method
    net: Any
    fitted: tuple[str, ...] = ()
    shares: list[np.ndarray] | None = None
    history: np.ndarray | None = dataclasses.field(default=None, compare=False)

    @property
    def nets(self) -> list[Net]:
        return self.net if isinstance(self.net, list) else [self.net]

    def __call__(self, key: jax.Array, observation: Observation) -> jax.Array:
        key, observation = jax.random.key(0) if self.shares else key, observation.checked()
        images = [self.method.reconstruct(net, key, observation) for net in self.nets]
        shares: Any = self.shares
        shares = shares or [1 / len(images)] * len(images)
        return sum(share * image for share, image in zip(shares, images, strict=True))  # type: ignore[return-value]

    def blend(self, weights: Sequence[np.ndarray]) -> "Model":
        """The estimator with these shares for the networks. One with no share is never run.

        It ignores its key, so that tiles agree and the estimator that is calibrated is the one
        that is used.
        """
        used = [(net, np.float32(w)) for net, w in zip(self.nets, weights, strict=True) if w.any()]
        nets, shares = map(list, zip(*used, strict=True))
        return Model(
            self.method, nets, self.fitted, shares if len(used) > 1 else [np.ones((), "f")]
        )

    def concluded(self, loss: ArrayLike, observation: Observation) -> Self:
        """The model with `Method.concluded` applied."""
        before, method = settings.of(self.method), self.method.concluded(loss, observation)
        fitted = [
            name
            for name, value in settings.of(method).items()
            if isinstance(value, float | jax.Array) and value is not before.get(name)
        ]
        return self.replace(method=method, fitted=tuple(dict.fromkeys([*self.fitted, *fitted])))

    def replace(self, **changes: Any) -> Self:
        if "method" in changes:
            changes.setdefault("fitted", ())
        return dataclasses.replace(self, **changes)

    def save(self, folder: Path | str) -> None:
        """Writes model.json and the weights to a new folder, whole or not at all."""
        folder = Path(folder)
        if folder.exists():
            raise InputError(f"{folder}: already exists, and is never overwritten")
        draft = folder.with_name(f".{folder.name}.draft")
        shutil.rmtree(draft, ignore_errors=True)
        records.write_record(draft / "model.json", self._record())
        checkpoints.save_arrays(draft / "weights", self.nets)
        draft.rename(folder)

    @classmethod
    def load(
        cls, folder: Path | str, *, network: nn.Module | None = None, method: Method | None = None
    ) -> Self:
        """Reads a saved model, on any device.

        Functions are not stored, so pass a `network` or `method` that had one among its settings.
        """
        path = Path(folder, "model.json")
        record = records.read_record(path)
        with blaming(path):
            try:
                blank = jax.tree.map(np.zeros, record["shapes"], is_leaf=lambda x: type(x) is list)
                net = Net(network or encoding.decode(record["network"]), blank, np.zeros(()))  # type: ignore[arg-type]
                history = np.array(record["history"], float)
                nets = checkpoints.load_arrays(Path(folder, "weights"), [net] * len(history))
                return cls(
                    method or encoding.decode(record["method"]),
                    nets if len(nets) > 1 else nets[0],
                    shares=list(encoding.decode(record.get("shares", []))) or None,
                    history=history if history.size else None,
                    **cls._own_fields(record),
                )
            except (KeyError, TypeError) as error:
                raise InputError(f"is not a whole model ({error!r})") from error

    def _record(self) -> dict[str, Any]:
        history = np.zeros((len(self.nets), 0)) if self.history is None else self.history
        return {
            "method": encoding.encode(self.method),
            "network": encoding.encode(self.nets[0].module),
            "shapes": jax.tree.map(np.shape, self.nets[0].params),
            "shares": encoding.encode(tuple(self.shares or ())),
            # Its length is also the number of networks.
            "history": np.where(np.isfinite(history), history, None)[: len(self.nets)],  # type: ignore[call-overload]
        }

    @classmethod
    def _own_fields(cls, record: dict[str, Any]) -> dict[str, Any]:
        return {}

    def _children(self) -> dict[str, Any]:
        fitted = {name: getattr(self.method, name) for name in self.fitted}
        return {"net": self.net} | ({"shares": self.shares} if self.shares else {}) | fitted

    def _with_children(self, net: Any, shares: Any = None, **fitted: Any) -> "Model":
        return Model(settings.changed(self.method, **fitted), net, self.fitted, shares)

    def tree_flatten_with_keys(self) -> tuple[list, tuple]:
        children, blank = (
            self._children(),
            settings.changed(self.method, **dict.fromkeys(self.fitted)),
        )
        keyed = [(jax.tree_util.GetAttrKey(name), child) for name, child in children.items()]
        return keyed, (blank, self.fitted, tuple(children))

    @classmethod
    def tree_unflatten(cls, static: tuple, children: Any) -> "Model":
        method, fitted, names = static
        return cls(method, None, fitted)._with_children(**dict(zip(names, children, strict=True)))


def starting() -> Model:
    """The shipped starting network: an `Estimator` for any image, operator and noise."""
    return Model(Method(), starting_net())


serialization.register_serialization_state(
    Model,
    lambda model: serialization.to_state_dict(model._children()),
    lambda model, state: model._with_children(
        **serialization.from_state_dict(model._children(), state)
    ),
)
