"""Training by Stein's unbiased risk estimate, with a known or an unknown noise level."""

import dataclasses

import jax
import jax.numpy as jnp

from ssluq import jacobian
from ssluq.linalg import full_precision
from ssluq.methods.base import Method
from ssluq.metrics import masked_mean, mse
from ssluq.networks import Net
from ssluq.observation import Observation


def stein_terms(
    net: Net, key: jax.Array, observation: Observation, *, projected: bool = False
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """f(y), the misfit ‖y − h‖²/m, and tr(JΣ)/m from one probe of random signs.

    `projected` weighs both by A†ᵀA†, which moves them to the image (Eldar, arXiv 0804.3010).
    """
    y, operator, noise = observation.y, observation.operator, observation.noise
    signs = jax.random.rademacher(key, y.shape, y.dtype)
    probe = jnp.where(operator.mask, noise.colour(signs), 0)
    x, change = jax.jvp(lambda y: net(observation.with_y(y)), (y,), (probe,))
    h = operator(x)
    weight = jnp.maximum(noise.stein_weight(y, jax.lax.stop_gradient(h)), 0)
    if projected:
        weighted, start = operator.pinv(weight * probe), operator.pinv(y)
        return x, mse(x, start), jnp.mean(weighted * change)
    return (
        x,
        mse(h, y, operator.mask),
        masked_mean(weight * probe * operator(change), operator.mask),
    )


@dataclasses.dataclass(frozen=True)
class SURE(Method):
    """‖y − h‖² − tr Σ + 2 tr(JΣ), unbiased for ‖A(x̂ − x)‖² (Metzler et al., arXiv 1805.10531).

    It follows the noise model, signal-dependent or correlated, and is blind to the null space.
    Its gradient misses a network's kinks, so train one that has thresholds by `SUGAR`.
    """

    def loss(self, net: Net, key: jax.Array, observation: Observation) -> jax.Array:
        _, misfit, divergence = stein_terms(net, key, observation)
        return misfit - observation.noise_variance + 2 * divergence


@dataclasses.dataclass(frozen=True)
class SUGAR(SURE):
    """SURE with its trace from a finite step, as in `uq.sugar`, for a network that has kinks."""

    @full_precision()
    def loss(self, net: Net, key: jax.Array, observation: Observation) -> jax.Array:
        y, operator, noise = observation.y, observation.operator, observation.noise

        def h(y: jax.Array) -> jax.Array:
            return operator(net(observation.with_y(y)))

        predicted = h(y)
        weight = jnp.maximum(noise.stein_weight(y, jax.lax.stop_gradient(predicted)), 0)
        signs = jax.random.rademacher(key, y.shape, y.dtype)
        probe = operator.masked(jnp.sqrt(weight) * noise.colour(signs))
        change = jacobian.secant(h, y, probe, jacobian.secant_step(operator.support.sum()))
        divergence = masked_mean(probe * change, operator.mask)
        return mse(predicted, y, operator.mask) - observation.noise_variance + 2 * divergence


@dataclasses.dataclass(frozen=True)
class UNSURE(Method):
    """SURE with a multiplier η in place of σ² (Tachella et al., arXiv 2409.01985).

    Ascent on η drives the mean divergence to zero, so the stated noise level is only where η
    starts; it can move by a factor of 20 either way. The final η is no estimate of the noise.

    Attributes:
      speed: How much faster than the weights log η moves.
    """

    speed: float = 10.0

    def loss(self, net: Net, key: jax.Array, observation: Observation) -> jax.Array:
        _, misfit, divergence = stein_terms(net, key, observation)
        # The same value with its gradient reversed turns the optimiser's descent into ascent.
        ascending = 2 * jax.lax.stop_gradient(net.multiplier) - net.multiplier
        eta = jnp.exp(3 * jnp.tanh(self.speed * ascending / 3))
        return misfit + 2 * eta * divergence

    def validation_loss(self, net: Net, key: jax.Array, observation: Observation) -> jax.Array:
        # The training loss moves with η, so it cannot compare two checkpoints.
        return SURE().loss(net, key, observation)
