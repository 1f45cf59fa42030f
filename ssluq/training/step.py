"""The one optimisation step that trains every loss."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn
from flax import struct
from jax.sharding import Mesh, PartitionSpec
from jax.typing import ArrayLike

from ssluq.methods import Method
from ssluq.networks import Net
from ssluq.observation import Batch, Observation, entries

# Far from the numbers that a loss's own splits and folds of its key use.
_DROPOUT_STREAM = 2**30
# Over sixtieths of training, since a run against the clock does not know its steps.
_RATE = optax.join_schedules(
    [optax.linear_schedule(0, 1, 3), optax.linear_schedule(1, 0, 40)], [20]
)


class State(struct.PyTreeNode):
    """All that changes during training."""

    net: Net
    optimiser: Any


@dataclasses.dataclass(frozen=True)
class Trainer:
    """A method, a network and how to optimise them.

    Attributes:
      learning_rate: The peak rate. It rises over the first 5% of training, then falls to zero.
      orthogonalise: Use Muon for the convolution kernels in place of Adam. Each step costs a few
        small products more, and image networks need about half as many steps.
      devices: With several, each takes an equal part of every batch. See `across`.
      weight_decay: Of the kernels under Muon, which a long run needs.
      optimiser: Any optax optimiser, with its own rate and schedule, in place of these settings.
    """

    method: Method
    network: nn.Module
    learning_rate: float = 2e-2
    batch_size: int = 16
    orthogonalise: bool = False
    devices: tuple[Any, ...] = ()
    weight_decay: float = 0.0
    optimiser: optax.GradientTransformation | None = None

    def across(self, devices: Sequence[Any]) -> "Trainer":
        """The data-parallel trainer, with its batch rounded up to a multiple of the devices.

        They may be those of several hosts, which must then all train alike on the same data.
        """
        size = self.batch_size + -self.batch_size % len(devices)
        return dataclasses.replace(self, batch_size=size, devices=tuple(devices))

    @property
    def _optimiser(self) -> optax.GradientTransformation:
        if self.optimiser is not None:
            return self.optimiser
        if self.orthogonalise:
            update = optax.contrib.muon(
                1.0,
                beta=0.9,
                weight_decay=self.weight_decay,
                adam_b2=0.99,
                consistent_rms=0.2,
                muon_weight_dimension_numbers=_kernels,
            )
            # A long run meets a rare example whose gradient is not finite.
            return optax.apply_if_finite(optax.chain(optax.clip_by_global_norm(1.0), update), 3)
        # One flat vector compiles and runs faster than a small update for each leaf.
        return optax.flatten(optax.chain(optax.clip_by_global_norm(1.0), optax.adam(1.0, b2=0.99)))

    def init(self, key: jax.Array, observation: Observation) -> State:
        net = Net.init(key, self.network, observation.checked())
        return State(net, self._optimiser.init(net))

    def step(
        self, state: State, key: jax.Array, progress: ArrayLike, batch: Batch, *targets: Any
    ) -> tuple[State, jax.Array]:
        """One update on `batch`, at `progress` (from 0 to 1) through training; and its loss."""

        method, indices = self.method.at(progress), jnp.arange(len(batch))

        def losses(net: Net, keys: jax.Array, indices: jax.Array) -> jax.Array:
            def one(key: jax.Array, index: jax.Array) -> jax.Array:
                dropping = net.replace(dropout=jax.random.fold_in(key, _DROPOUT_STREAM))
                return method.loss(dropping, key, *entries(index, batch, *targets))

            return jax.vmap(one)(keys, indices)

        if len(self.devices) > 1:
            whole, part = PartitionSpec(), PartitionSpec("batch")
            losses = jax.shard_map(
                losses,
                mesh=Mesh(np.array(self.devices), ("batch",)),
                in_specs=(whole, part, part),
                out_specs=part,
                check_vma=False,
            )

        def objective(net: Net) -> jax.Array:
            return losses(net, jax.random.split(key, len(batch)), indices).mean()

        loss, gradient = jax.value_and_grad(objective)(state.net)
        update, optimiser = optax.with_extra_args_support(self._optimiser).update(
            gradient, state.optimiser, state.net, value=loss, grad=gradient, value_fn=objective
        )
        if self.optimiser is None:
            update = optax.tree.scale(self.learning_rate * _RATE(60 * progress), update)
        return State(optax.apply_updates(state.net, update), optimiser), loss


def averaged(average: Net, net: Net, count: ArrayLike) -> Net:
    """The moving average of the weights after step `count`. It spans about the last 3%."""
    return optax.incremental_update(net, average, 30 / (30 + count))


def _kernels(params: Any) -> Any:
    """Marks each layer's kernel as a matrix from its inputs to its outputs."""

    def dimensions(path: tuple, leaf: jax.Array) -> Any:
        if "kernel" not in jax.tree_util.keystr(path[-1:]):
            return None
        return optax.contrib.MuonDimensionNumbers((-4, -3, -2) if leaf.ndim > 3 else -2, -1)

    return jax.tree.map_with_path(dimensions, params)
