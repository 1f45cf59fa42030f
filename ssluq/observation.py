"""What was measured and how: one observation, or a batch of them. Never a clean image."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike

from ssluq.batching import chunked_map
from ssluq.metrics import masked_mean
from ssluq.noise import Noise
from ssluq.operators import Operator


class Observation(struct.PyTreeNode):
    """y = Ax + ε. Entries of y outside the operator's support are ignored."""

    y: jax.Array
    operator: Operator
    noise: Noise

    @classmethod
    def simulate(
        cls, key: jax.Array, x: jax.Array, operator: Operator, noise: Noise
    ) -> "Observation":
        """One noisy measurement of `x`."""
        return cls(jnp.where(operator.mask, noise.sample(key, operator(x)), 0), operator, noise)

    def with_y(self, y: jax.Array) -> "Observation":
        """The same experiment with other measured values."""
        return self.replace(y=jnp.where(self.operator.mask, y, 0))

    def without(self, hidden: ArrayLike) -> "Observation":
        """The observation with the `hidden` entries erased from both y and the operator."""
        return self.replace(operator=self.operator.restrict(jnp.logical_not(hidden))).with_y(self.y)

    @property
    def noise_variance(self) -> jax.Array:
        """The mean noise variance of the measured entries."""
        return jnp.maximum(masked_mean(self.noise.variance(self.y), self.operator.mask), 0)


Estimator = Callable[[jax.Array, Observation], jax.Array]
"""A reconstructor: `(key, observation) -> image`."""


class Batch(struct.PyTreeNode):
    """Observations of one shape. An operator or noise that they share is stored once.

    Attributes:
      stacked: An observation whose every leaf has a leading axis, of length one where shared.
    """

    stacked: Observation

    @classmethod
    def of(cls, ys: ArrayLike, operator: Operator, noise: Noise) -> "Batch":
        """Measurements along the first axis of `ys`, all with one operator and noise."""
        operator, noise = jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], (operator, noise))
        return cls(Observation(jnp.asarray(ys), operator, noise))

    @classmethod
    def stack(cls, observations: Sequence[Observation]) -> "Batch":
        """Observations that may each have their own operator and noise."""

        def join(*leaves: ArrayLike) -> ArrayLike:
            if all(leaf is leaves[0] and isinstance(leaf, jax.Array) for leaf in leaves):
                return jnp.expand_dims(leaves[0], 0)
            # NumPy is far quicker for a training batch's many small leaves.
            return jnp.stack(leaves) if isinstance(leaves[0], jax.Array) else np.stack(leaves)

        batch = cls(jax.tree.map(join, *observations))
        ys = batch.stacked.y
        return (
            batch
            if len(ys) == len(observations)
            else batch.with_ys(ys.repeat(len(observations), 0))
        )

    @classmethod
    def simulate(
        cls, key: jax.Array, signals: ArrayLike, operator: Operator, noise: Noise
    ) -> "Batch":
        """One noisy measurement of each signal along the first axis."""
        signals = jnp.asarray(signals)
        ys = jax.vmap(lambda key, x: Observation.simulate(key, x, operator, noise).y)(
            jax.random.split(key, len(signals)), signals
        )
        return cls.of(ys, operator, noise)

    def __len__(self) -> int:
        return len(self.stacked.y)

    def __getitem__(self, index: ArrayLike) -> Observation:
        if isinstance(index, int) and not -len(self) <= index < len(self):
            raise IndexError(f"observation {index} of a batch of {len(self)}")
        return jax.tree.map(
            lambda leaf: jnp.asarray(leaf)[0 if len(leaf) == 1 else index], self.stacked
        )

    def with_ys(self, ys: jax.Array) -> "Batch":
        """The same experiments with other measured values."""
        return Batch(self.stacked.replace(y=ys))

    def take(self, indices: ArrayLike | slice) -> "Batch":
        """The batch of the observations at `indices`."""
        taken = jax.tree.map(lambda leaf: leaf if len(leaf) == 1 else leaf[indices], self.stacked)
        return Batch(taken).with_ys(self.stacked.y[indices])

    def map(
        self, function: Callable[..., Any], key: jax.Array, *extras: Any, cost: int | None = 1
    ) -> Any:
        """Stacks `function(key, observation, *extra)` over the batch, with a key for each.

        Args:
          extras: Arrays or batches, with one entry per observation.
          cost: How many reconstructions `function` runs at once, which sets how many
            observations are taken together. None takes them all, as a gradient step needs.
        """

        def call(arguments: tuple) -> Any:
            key, index = arguments
            return function(key, *entries(index, self, *extras))

        arguments = jax.random.split(key, len(self)), jnp.arange(len(self))
        if cost is None:
            return jax.vmap(call)(arguments)
        return chunked_map(call, arguments, cost * math.prod(self.stacked.operator.shape))


def entries(index: ArrayLike, *stacks: Any) -> tuple:
    """Entry `index` of each batch, and of each stack of arrays."""
    return jax.tree.map(
        lambda each: (each if isinstance(each, Batch) else jnp.asarray(each))[index],
        stacks,
        is_leaf=lambda each: isinstance(each, Batch),
    )
