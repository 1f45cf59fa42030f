"""What was measured and how: one observation, or a batch of them. Never a clean image."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike

from ssluq import require
from ssluq.batching import chunked_map
from ssluq.errors import InputError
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
        clean = cls(operator(x), operator, noise).checked()
        return clean.with_y(noise.sample(key, clean.y))

    def checked(self) -> "Observation":
        """The observation with y as floats, if its three parts fit together. Else `InputError`."""
        y = require.real("y", self.y, self.operator.output_shape)
        require.mask("the operator's mask", self.operator.mask, y.shape)
        _check_noise(self.noise, self.operator)
        return self.replace(y=y)

    def with_y(self, y: jax.Array) -> "Observation":
        """The same experiment with other measured values."""
        return self.replace(y=jnp.where(self.operator.mask, y, 0))

    def without(self, hidden: ArrayLike) -> "Observation":
        """The observation with the `hidden` entries erased from both y and the operator."""
        keep = jnp.logical_not(require.mask("hidden", hidden))
        return self.replace(operator=self.operator.restrict(keep)).with_y(self.y)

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
        """Measurements along the first axis of `ys`, all with one operator.

        A noise parameter broadcasts against one y. With as many axes as `ys` it broadcasts
        against them all, so that a σ of shape (count, 1, 1) gives each grey image its own.
        """
        ys = jnp.asarray(require.real("ys", ys, (None, *operator.output_shape)))
        require.mask("the operator's mask", operator.mask, ys.shape[1:])
        shared = jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], operator)
        return cls(Observation(ys, shared, _stacked(noise, operator, len(ys))))

    @classmethod
    def stack(cls, observations: Sequence[Observation]) -> "Batch":
        """Observations that may each have their own operator and noise."""

        def join(*leaves: ArrayLike) -> ArrayLike:
            if all(leaf is leaves[0] and isinstance(leaf, jax.Array) for leaf in leaves):
                return jnp.expand_dims(leaves[0], 0)
            # NumPy is far quicker for a training batch's many small leaves.
            return jnp.stack(leaves) if isinstance(leaves[0], jax.Array) else np.stack(leaves)

        batch = cls(jax.tree.map(join, *observations))
        ys = require.real("y", batch.stacked.y)
        is_shared = len(ys) < len(observations)
        return batch.with_ys(ys.repeat(len(observations), 0) if is_shared else ys)

    @classmethod
    def simulate(
        cls, key: jax.Array, signals: ArrayLike, operator: Operator, noise: Noise
    ) -> "Batch":
        """One noisy measurement of each signal along the first axis. `noise` is as for `of`."""
        signals = require.real("signals", signals, (None, *operator.shape))
        clean = cls.of(jax.vmap(operator)(signals), operator, noise)

        def measure(key: jax.Array, each: Observation) -> jax.Array:
            return each.with_y(each.noise.sample(key, each.y)).y

        return clean.with_ys(clean.map(measure, key, cost=None))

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

        check_lengths(self, *extras)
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


def check_lengths(batch: Batch, *stacks: Any) -> None:
    """Refuses stacks of another length than `batch`, since JAX would repeat their last entry."""
    for each in jax.tree.leaves(stacks, is_leaf=lambda each: isinstance(each, Batch)):
        stack = each.stacked.y if isinstance(each, Batch) else each
        require.shape("what goes with each observation", stack, (len(batch), ...))


def _stacked(noise: Noise, operator: Operator, count: int) -> Noise:
    """The noise of `count` measurements, with a leading axis on each parameter."""
    each, has_channels = operator.output_shape, bool(operator.output_grid.channels)

    def with_axis(leaf: ArrayLike) -> jax.Array:
        leaf = jnp.asarray(leaf)
        if leaf.ndim == 1 + len(each) and len(leaf) in (1, count):
            return leaf
        # A vector holds a value for each channel, as fitted noise models do, or each column.
        if leaf.shape == (count,) == each[-1:] and count > 1 and not has_channels:
            ones = (1,) * len(each)
            raise InputError(
                f"a noise parameter of shape {leaf.shape} is ambiguous: give it the shape "
                f"{(count, *ones)} for each example, or {(*ones, count)} for each column"
            )
        return leaf[None]

    stacked = jax.tree.map(with_axis, noise)
    one = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), stacked)
    _check_noise(one, operator)
    return stacked


def _check_noise(noise: Noise, operator: Operator) -> None:
    noise.require_grid(operator.output_grid)
    shape = operator.output_shape
    shapes = [leaf.shape for leaf in jax.tree.leaves(noise) if getattr(leaf, "shape", ())]
    if not shapes:
        return
    refusal = InputError(
        f"noise parameters of shapes {shapes} do not broadcast to a y of shape {shape}; "
        f"in a batch, one value for each example has shape (count{', 1' * len(shape)})"
    )
    try:
        variance = jax.eval_shape(lambda each: each.variance(jnp.zeros(shape)), noise)
        require.broadcasts("the variance", variance, shape)
    except (TypeError, ValueError) as error:
        raise refusal from error
