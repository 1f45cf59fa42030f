"""Denoising score matching (Vincent, 2011), on clean signals or naively on noisy ones."""

import dataclasses
import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ssluq import score
from ssluq.grid import Grid
from ssluq.methods.base import Method, Needs
from ssluq.networks import Net
from ssluq.observation import Observation
from ssluq.operators import Operator


@dataclasses.dataclass(frozen=True)
class ScoreMatching(Method):
    """‖σ s(x + σz; σ) + z‖² at a random level σ, with x = A†y taken as it is.

    That is the naive method on noisy data, and the supervised one on noiseless data. The
    network must follow the noise level, as `ScoreNetwork` does. Once trained it is a prior, and
    reconstructs through any operator.

    Attributes:
      sampler: It gives the posterior mean and samples, and holds the levels to learn.
      skew: Levels are drawn with a density of σ to this power in log σ. On images the loss
        falls about as 1/√σ, and without a skew of one half the high levels are hardly learned.
      widening: A variance added to the prior at inference.
    """

    needs = Needs(independent_noise=True, score_network=True)

    sampler: score.Langevin = score.Langevin()
    skew: float = 0.0
    widening: ArrayLike = 0.0

    def loss(self, net: Net, key: jax.Array, observation: Observation) -> jax.Array:
        operator = observation.operator
        return self.matching_loss(net, key, operator.pinv(observation.y), operator.grid)

    def matching_loss(self, net: Net, key: jax.Array, x: jax.Array, grid: Grid) -> jax.Array:
        level_key, noise_key = jax.random.split(key)
        sigma, z = self.level(level_key), jax.random.normal(noise_key, x.shape, x.dtype)
        return jnp.mean((sigma * score.learned(net, grid)(x + sigma * z, sigma) + z) ** 2)

    def level(self, key: jax.Array) -> jax.Array:
        if self.skew:
            low, high = (level**self.skew for level in self.sampler.levels)
            return jax.random.uniform(key, minval=low, maxval=high) ** (1 / self.skew)
        low, high = map(math.log, self.sampler.levels)
        return jnp.exp(jax.random.uniform(key, minval=low, maxval=high))

    def prior(self, net: Net, grid: Grid | None = None) -> score.Score:
        """The score that inference uses."""
        return score.widened(score.learned(net, grid), self.widening)

    def is_plain(self, operator: Operator) -> bool:
        return operator.complete

    def reconstruct(self, net: Net, key: jax.Array, observation: Observation) -> jax.Array:
        """The posterior mean. For denoising, Tweedie's formula gives it in one pass."""
        if self.is_plain(observation.operator):
            return net(observation)
        return self.sampler.mean(key, self.prior(net, observation.operator.grid), observation)

    def sample(self, net: Net, key: jax.Array, observation: Observation, chains: int) -> jax.Array:
        """Posterior samples, along the first axis."""
        prior = self.prior(net, observation.operator.grid)
        return self.sampler.posterior(key, prior, observation, chains)
