"""What every training method provides."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Literal, NamedTuple

import jax
from jax.typing import ArrayLike

from ssluq import settings
from ssluq.groups import Group
from ssluq.networks import Net
from ssluq.observation import Observation
from ssluq.operators import Operator


class Needs(NamedTuple):
    """What a method asks of the data and the network. The jobs know a method by this alone.

    Attributes:
      target: What its loss takes after the observation: the clean "signal", or a "second" one.
      independent_noise: It would keep noise that neighbours share.
      every_pixel: It only denoises.
      score_network: It learns a prior from whole signals, which then serves any operator.
      passes: About how many times the usual cost of an example its loss has.
    """

    target: Literal["signal", "second"] | None = None
    independent_noise: bool = False
    every_pixel: bool = False
    score_network: bool = False
    passes: int = 1


@dataclasses.dataclass(frozen=True)
class Method(settings.Static):
    """A loss and the inference rule that goes with it. Both handle one example."""

    needs: ClassVar[Needs] = Needs()

    def loss(self, net: Net, key: jax.Array, observation: Observation, *target: Any) -> jax.Array:
        """The training loss. A `target` is a clean signal, or a second observation of it."""
        raise NotImplementedError

    def at(self, progress: ArrayLike) -> "Method":
        """The method at this share of training, for one whose settings follow a schedule."""
        return self

    def validation_loss(self, net: Net, key: jax.Array, *example: Any) -> jax.Array:
        """The loss on held-out data by which checkpoints are compared."""
        return self.loss(net, key, *example)

    def concluded(self, held_out_loss: ArrayLike, observation: Observation) -> "Method":
        """The method for inference, given its final validation loss on data like `observation`.

        Every kind of training ends with it. The loss is a float, unless training is under `jit`.
        """
        return self

    def reconstruct(self, net: Net, key: jax.Array, observation: Observation) -> jax.Array:
        """The estimate of the image: by default, the network's output on all of y."""
        return net(observation)

    def is_plain(self, operator: Operator) -> bool:
        """Whether the library's rule for this method is f(y). Such methods share compiled tools."""
        return type(self).reconstruct is Method.reconstruct


def average(draw: Callable[[jax.Array], jax.Array], key: jax.Array, count: int) -> jax.Array:
    """The mean of `count` independent draws."""
    return jax.vmap(draw)(jax.random.split(key, count)).mean(0)


def through(group: Group, net: Net, key: jax.Array, observation: Observation) -> jax.Array:
    """y also measures T⁻¹x through AT: reconstruct that, and move it back."""
    moved = observation.replace(operator=observation.operator.after(group, key))
    return group.apply(key, net(moved), moved.operator.grid)
