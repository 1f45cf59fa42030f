"""Recorrupted-to-Recorrupted (Pang et al., CVPR 2021)."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp

from ssluq.methods.base import Method, average
from ssluq.metrics import masked_mean, mse
from ssluq.networks import Net, starting_net
from ssluq.observation import Observation


def recorrupt(
    key: jax.Array, observation: Observation, alpha: float
) -> tuple[Observation, jax.Array]:
    """An input y + √(α/(1−α)) ση and a target y − √((1−α)/α) ση, with uncorrelated noise."""
    y, ratio = observation.y, math.sqrt(alpha / (1 - alpha))
    noise = observation.noise.gaussian(key, y)
    return observation.with_y(y + ratio * noise), y - noise / ratio


@dataclasses.dataclass(frozen=True)
class R2R(Method):
    """Splits the noise into two uncorrelated copies, and predicts one from the other.

    Attributes:
      alpha: The share of the information in y that goes to the target.
      draws: How many inputs the estimate averages.
    """

    alpha: float = 0.2
    draws: int = 4

    def loss(self, net: Net, key: jax.Array, observation: Observation) -> jax.Array:
        source, target = recorrupt(key, observation, self.alpha)
        return mse(observation.operator(net(source)), target, observation.operator.mask)

    def reconstruct(self, net: Net, key: jax.Array, observation: Observation) -> jax.Array:
        return average(lambda key: net(recorrupt(key, observation, self.alpha)[0]), key, self.draws)


@dataclasses.dataclass(frozen=True)
class AntitheticR2R(Method):
    """R2R with both signs of one small draw η: the mean of ‖Af(y ± aη) − (y ∓ η/a)‖².

    That is SURE with a central difference for its divergence, and as quiet. But it is a squared
    error, so under a wrong noise model it cannot fall without bound. The estimate is f(y).

    Attributes:
      step: a, in standard deviations of the noise.
      share: Where pixels are missing, the share of the rest that is hidden as well, so that the
        network learns to fill them.
      anchor: A damping relative to ‖A‖², for adapting the starting network f₀ through a blur.
        The loss is then on the image, with the target f₀ + (AᵀA + λ)⁻¹Aᵀ(y ∓ η/a − Af₀): the
        truth, roughly, where A sees it, and f₀ where f would otherwise drift unseen.
    """

    step: float = 0.25
    share: float = 0.02
    anchor: float = 0.0

    def loss(self, net: Net, key: jax.Array, observation: Observation) -> jax.Array:
        noise_key, split_key = jax.random.split(key)
        y, operator, noise = observation.y, observation.operator, observation.noise
        # A network would exploit the error of a rougher mean. Gaussian noise compiles it away.
        mean = jax.lax.stop_gradient(operator(net(observation)))
        std = jnp.sqrt(jnp.maximum(noise.stein_weight(y, mean), 0))
        eta = std * noise.colour(jax.random.rademacher(noise_key, y.shape, y.dtype))
        if self.anchor:
            anchored = functools.partial(self._anchored_error, net, observation)
            return jax.vmap(anchored)(jnp.stack([eta, -eta])).mean()
        if self.share and not operator.complete:
            observation = observation.without(operator.split(split_key, self.share))

        def error(eta: jax.Array) -> jax.Array:
            predicted = operator(net(observation.with_y(y + self.step * eta)))
            return mse(predicted, y - eta / self.step, operator.mask)

        # What is taken off does not depend on the network, and leaves an estimate of its error.
        constant = mse(eta / self.step, 0.0, operator.mask) + masked_mean(
            noise.variance(y), operator.mask
        )
        return jax.vmap(error)(jnp.stack([eta, -eta])).mean() - constant

    def _anchored_error(self, net: Net, observation: Observation, eta: jax.Array) -> jax.Array:
        y, A = observation.y, observation.operator
        source = observation.with_y(y + self.step * eta)
        start = starting_net()(source)
        correct = A.backprojection(self.anchor * jnp.square(A.norm))
        return mse(net(source), start + correct(y - eta / self.step - A(start)))
