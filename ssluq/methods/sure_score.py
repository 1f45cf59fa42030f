"""SURE-Score: a generative prior from noisy data (Aali et al., arXiv 2305.01166)."""

import dataclasses

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from ssluq import require, settings
from ssluq.methods.score_matching import ScoreMatching
from ssluq.methods.sure import stein_terms
from ssluq.metrics import mse
from ssluq.networks import Net
from ssluq.observation import Observation
from ssluq.score.prior import noisy


@dataclasses.dataclass(frozen=True)
class SureScore(ScoreMatching):
    """SURE(g) / σ_w² + λ‖σ s(g + σz; σ) + z‖², where g = x̃ + σ_w² s(x̃; σ_w) denoises x̃.

    Over σ_w², SURE estimates the supervised matching loss at the level σ_w. The two terms thus
    share their units, and λ = 1 needs no tuning. Through an operator of full column rank it is
    Generalized SURE-Score: x̃ = A†y, and SURE is weighted to estimate ‖g − x‖².

    The prior that it learns is that of g, which is narrower than that of x. The variance that it
    lacks is the error of g, so `concluded` widens it by SURE's estimate of that.

    Attributes:
      weight: λ. It rises from zero over the first tenth of training, while g is still noisy.
      through: Let the second term's gradient flow through g, as the paper's code does. That
        rewards a g that is easy to denoise.
      unbiased: Beyond the paper. Learn only the levels above σ_w, from x̃ with its noise topped
        up to σ. The target g is then as good as x, and the lower levels are extrapolated.
    """

    weight: ArrayLike = 1.0
    through: bool = False
    unbiased: bool = False

    def at(self, progress: ArrayLike) -> "SureScore":
        ramp = optax.linear_schedule(0, self.weight, 1)
        return settings.changed(self, weight=ramp(10 * progress))

    def loss(self, net: Net, key: jax.Array, observation: Observation) -> jax.Array:
        probe_key, matching_key = jax.random.split(key)
        g, sure = self._denoise(net, probe_key, observation)
        g = g if self.through else jax.lax.stop_gradient(g)
        if self.unbiased:
            return sure + self.weight * self._loss_above(net, matching_key, observation, g)
        grid = observation.operator.grid
        return sure + self.weight * self.matching_loss(net, matching_key, g, grid)

    def validation_loss(self, net: Net, key: jax.Array, observation: Observation) -> jax.Array:
        # The second term's target moves with the weights, so it cannot compare checkpoints.
        return self._denoise(net, key, observation)[1]

    def concluded(self, held_out_loss: ArrayLike, observation: Observation) -> "SureScore":
        error = jnp.maximum(held_out_loss, 0) * _variance(observation)
        widening = float(error) if require.is_known(error) else error
        return self if self.unbiased else settings.changed(self, widening=widening)

    def _denoise(
        self, net: Net, key: jax.Array, observation: Observation
    ) -> tuple[jax.Array, jax.Array]:
        """g, and the estimate of its mean squared error over that of A†y."""
        g, misfit, divergence = stein_terms(net, key, observation, projected=True)
        return g, (misfit + 2 * divergence) / _variance(observation) - 1

    def _loss_above(
        self, net: Net, key: jax.Array, observation: Observation, g: jax.Array
    ) -> jax.Array:
        level_key, noise_key = jax.random.split(key)
        own = jnp.sqrt(_variance(observation))
        sigma = own * jnp.maximum(self.sampler.levels[1] / own, 2) ** jax.random.uniform(level_key)
        added = jnp.sqrt(jnp.maximum(sigma**2 - own**2, 0)) * jax.random.normal(noise_key, g.shape)
        x = observation.operator.pinv(observation.y) + added
        return mse(net(noisy(x, sigma, observation.operator.grid)), g) / sigma**2


def _variance(observation: Observation) -> jax.Array:
    """σ_w², the mean variance of the noise in A†y."""
    return observation.noise_variance * observation.operator.noise_gain
