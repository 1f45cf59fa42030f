"""Where a network's training batches come from, and how it is validated."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ssluq.compiling import quick_jit
from ssluq.methods import Method
from ssluq.networks import Net
from ssluq.observation import Batch

Examples = Batch | tuple
"""A batch, alone or followed by its targets."""

_VALIDATED_EXAMPLES = 512


class Task(NamedTuple):
    """One network's data, for batches that are cut or augmented on the host.

    Attributes:
      draw: Returns a training batch, alone or in a tuple with its targets.
      validate: Returns the network's loss on data that `draw` never returns, as from `held_out`.
    """

    draw: Callable[[np.random.Generator], Examples]
    validate: Callable[[Net], float] | None = None

    def sample(self) -> tuple:
        """A fixed batch and its targets."""
        return parts(self.draw(np.random.default_rng(0)))


def parts(examples: Examples) -> tuple:
    return examples if isinstance(examples, tuple) else (examples,)


def take(indices: Any, examples: tuple) -> tuple:
    return jax.tree.map(
        lambda each: each.take(indices) if isinstance(each, Batch) else jnp.asarray(each)[indices],
        examples,
        is_leaf=lambda each: isinstance(each, Batch),
    )


def validation_loss(method: Method, net: Net, key: jax.Array, examples: Examples) -> jax.Array:
    """The method's mean validation loss, on an even sample of many examples."""
    count = len(parts(examples)[0])
    spaced = np.arange(0, count, math.ceil(count / _VALIDATED_EXAMPLES))
    batch, *targets = take(spaced, parts(examples))
    return batch.map(functools.partial(method.validation_loss, net), key, *targets).mean()


_validation_loss = quick_jit(validation_loss, static_argnums=0)


def held_out(method: Method, batches: Sequence[Examples]) -> Callable[[Net], float]:
    """A task's `validate`: the method's validation loss on these batches, with fixed keys."""
    pairs = [(jax.random.key(seed), examples) for seed, examples in enumerate(batches)]
    return lambda net: float(np.mean([_validation_loss(method, net, *pair) for pair in pairs]))
