"""Self-supervision by data undersampling (Yaman et al., arXiv 1912.07669)."""

import dataclasses

import jax

from ssluq.methods.base import Method, Needs
from ssluq.methods.splitting import blind_average, hidden_loss, partition
from ssluq.networks import Net
from ssluq.observation import Observation
from ssluq.operators import Operator


@dataclasses.dataclass(frozen=True)
class SSDU(Method):
    """Hides a random set Λ of the measurements, and scores the prediction there.

    The loss is ‖(Af(y_−Λ) − y)_Λ‖², where f is given the reduced operator. It needs
    independent noise.

    Attributes:
      share: The fraction of the measurements in Λ.
      averaged: Infer by a mean over splits and not from all of y. Denoising always does, since
        its visible outputs are never trained.
      splits: How many splits that mean takes.
    """

    needs = Needs(independent_noise=True)

    share: float = 0.25
    averaged: bool = False
    splits: int = 12

    def loss(self, net: Net, key: jax.Array, observation: Observation) -> jax.Array:
        return hidden_loss(net, observation, observation.operator.split(key, self.share))

    def is_plain(self, operator: Operator) -> bool:
        return not (self.averaged or operator.complete)

    def reconstruct(self, net: Net, key: jax.Array, observation: Observation) -> jax.Array:
        if self.is_plain(observation.operator):
            return net(observation)
        operator = observation.operator
        splits = jax.vmap(lambda key: operator.split(key, self.share))
        hidden = splits(jax.random.split(key, self.splits))
        missed = partition(operator, self.splits) & ~hidden.any(0)
        return blind_average(net, observation, hidden | missed)
