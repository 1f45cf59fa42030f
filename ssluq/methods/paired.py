"""Training from pairs of measurements (Xia and Chakrabarti, arXiv 1906.05775)."""

import dataclasses

import jax
import jax.numpy as jnp

from ssluq import settings
from ssluq.errors import InputError
from ssluq.groups import Group
from ssluq.methods.base import Method, Needs, through
from ssluq.metrics import masked_mean
from ssluq.networks import Net
from ssluq.observation import Observation
from ssluq.operators import Family


@dataclasses.dataclass(frozen=True)
class Paired(Method):
    """Swap, self and proxy losses for two observations of one signal, with independent noise.

    With x̂ₖ = f(yₖ), swap is ρ(θ₂x̂₁ − y₂) + ρ(θ₁x̂₂ − y₁) and self is ρ(θ₁x̂₁ − y₁) + ρ(θ₂x̂₂ − y₂).
    Swap is full supervision when E[θᵀθ] has full rank, which `ssluq.diversity` checks. With
    the identity operator it is Noise2Noise.

    Attributes:
      self_weight: Relative to swap. It pulls x̂ toward the noise in y, so keep it for low noise.
      absolute: ρ is the absolute error, not the squared.
      family: With one, the proxy loss measures sg(x̂) through a fresh operator from it, and
        supervises f on that.
      group: Symmetries of the signals. The network works on a random one's view.
      both: Reconstruct from both observations. If not, the caller exchanges them at random, and
        the second may cover just a part of the first.
    """

    needs = Needs(target="second")

    self_weight: float = 0.0
    proxy_weight: float = 1.0
    absolute: bool = False
    family: Family | None = None
    group: Group = Group()
    both: bool = True

    def loss(  # type: ignore[override]
        self, net: Net, key: jax.Array, first: Observation, second: Observation
    ) -> jax.Array:
        orders = [(first, second), (second, first)][: 1 + self.both]
        keys = jax.random.split(key, len(orders))
        return jnp.mean(
            jnp.stack([self._one_way(net, k, *pair) for k, pair in zip(keys, orders, strict=True)])
        )

    def validation_loss(self, net: Net, key: jax.Array, *pair: Observation) -> jax.Array:
        # Only swap is scored on data that the network was not given.
        return settings.changed(self, self_weight=0.0, family=None).loss(net, key, *pair)

    def _one_way(
        self, net: Net, key: jax.Array, source: Observation, other: Observation
    ) -> jax.Array:
        group_key, proxy_key = jax.random.split(key)
        x = through(self.group, net, group_key, source)
        loss = self._measured(x, source, other)
        if self.family is not None:
            target, proxy, _ = self._proxy(proxy_key, x, source)
            loss += self.proxy_weight * self._rho(net(proxy) - target)
        return loss

    def _rho(self, error: jax.Array, mask: jax.typing.ArrayLike = True) -> jax.Array:
        return masked_mean(jnp.abs(error) if self.absolute else error**2, mask)

    def _measured(self, x: jax.Array, source: Observation, other: Observation) -> jax.Array:
        """The swap and self losses of the estimate from `source`."""
        loss = self._rho(other.operator(x) - other.y, other.operator.mask)
        if self.self_weight:
            loss += self.self_weight * self._rho(
                source.operator(x) - source.y, source.operator.mask
            )
        return loss

    def _proxy(
        self, key: jax.Array, x: jax.Array, source: Observation
    ) -> tuple[jax.Array, Observation, jax.Array]:
        """A stand-in for the truth, a fresh measurement of it, and that one's parameters."""
        assert self.family is not None
        family_key, noise_key = jax.random.split(key)
        target, theta = jax.lax.stop_gradient(x), self.family.draw(family_key)
        operator = self.family.operator(theta, x.shape)
        if (ours := operator.grid.axes) != (theirs := source.operator.grid.axes):
            raise InputError(f"the family's operators have the grid {ours}, but the data {theirs}")
        return target, Observation.simulate(noise_key, target, operator, source.noise), theta


@dataclasses.dataclass(frozen=True)
class BlindPaired(Paired):
    """Paired training where the operators are unknown members of `family`.

    The network's `estimate` gives the image and the operator's parameters from y alone, as
    `BlindDeblurrer` does. Those are learned from the proxy loss only, and enter swap and self
    under a stop-gradient: otherwise "no blur" would explain everything.

    Attributes:
      parameter_weight: Of the proxy loss on the parameters.
      anchor: The weight of ρ(x̂ − y). Estimated kernels are smooth, so no other loss sees the
        finest detail, and the proxy loss would keep any pattern that arose there.
      fitted: Beyond the paper. The observations carry operators that were fitted to the pairs,
        as by `operators.kernels_of_pair`, and swap and self use those. It needs no anchor.
    """

    parameter_weight: float = 0.1
    anchor: float = 0.05
    fitted: bool = False

    def __post_init__(self) -> None:
        if self.family is None:
            raise ValueError("blind training needs the family that the operators come from")

    def identified(self, net: Net, observation: Observation) -> tuple[jax.Array, Observation]:
        """The estimate, and the observation with its estimated operator."""
        assert self.family is not None
        x, theta = net.estimate(observation.y)
        if self.fitted:
            return x, observation
        operator = self.family.operator(jax.lax.stop_gradient(theta), x.shape)
        return x, observation.replace(operator=operator)

    def validation_loss(self, net: Net, key: jax.Array, *pair: Observation) -> jax.Array:
        (x, source), (_, other) = (self.identified(net, each) for each in pair)
        return settings.changed(self, self_weight=0.0)._measured(x, source, other)

    def _one_way(
        self, net: Net, key: jax.Array, source: Observation, other: Observation
    ) -> jax.Array:
        assert self.family is not None
        (x, source), (_, other) = (self.identified(net, each) for each in (source, other))
        target, proxy, theta = self._proxy(key, x, source)
        image, guess = net.estimate(proxy.y)
        return (
            self._measured(x, source, other)
            + self.proxy_weight * self._rho(image - target)
            + self.anchor * self._rho(x - source.y)
            + self.parameter_weight * self.family.distance(guess, theta)
        )
