"""Self-supervision by data undersampling (Yaman et al., arXiv 1912.07669)."""

import dataclasses

import jax

from ssluq.methods.base import Method
from ssluq.methods.splitting import blind_average, hidden_loss
from ssluq.networks import Net
from ssluq.observation import Observation


@dataclasses.dataclass(frozen=True)
class SSDU(Method):
    """Hides a random set Λ of the measurements, and scores the prediction there.

    The loss is ‖(Af(y_−Λ) − y)_Λ‖², where f is given the reduced operator. It needs
    independent noise.

    Attributes:
      share: The fraction of the measurements in Λ.
      splits: At inference, 0 uses all of y. More gives the mean over that many splits, each
        pixel taken from the splits that hid it; denoising needs that.
    """

    share: float = 0.25
    splits: int = 0

    def loss(self, net: Net, key: jax.Array, observation: Observation) -> jax.Array:
        return hidden_loss(net, observation, observation.operator.split(key, self.share))

    def reconstruct(self, net: Net, key: jax.Array, observation: Observation) -> jax.Array:
        if not self.splits:
            return net(observation)
        splits = jax.vmap(lambda key: observation.operator.split(key, self.share))
        return blind_average(net, observation, splits(jax.random.split(key, self.splits)))
