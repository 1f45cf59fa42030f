"""A denoiser for every noise level, which is to say a noise-conditional score network."""

import jax
import jax.numpy as jnp
from flax import linen as nn

from ssluq.networks.layers import UNet
from ssluq.observation import Observation

# Adam moves a parameter by about the learning rate, and log variances have far to go.
_VARIANCE_SPEED = 20.0


class ScoreNetwork(nn.Module):
    """D(x; σ) = x + σ² s(x; σ): a Wiener filter, plus a correction of the size of its error.

    The body's input and output have unit size at any σ (Karras et al., arXiv 2206.00364). Given
    another operator than the identity, it denoises A†y and is told that the noise is not white.

    Attributes:
      per_entry: Learn the Wiener filter's variance for each entry, not one for all. It suits
        signals of one shape whose entries differ in power, such as principal components.
    """

    body: nn.Module = UNet((24, 32))
    per_entry: bool = False

    @nn.compact
    def __call__(self, observation: Observation) -> jax.Array:
        operator = observation.operator
        x = operator.pinv(observation.y)
        noise = observation.noise_variance * operator.noise_gain
        x = x if x.ndim == 3 else x[..., None]
        shape = (*x.shape[:-1], 1) if self.per_entry else ()
        signal = jnp.exp(_VARIANCE_SPEED * self.param("variance", nn.initializers.zeros, shape))
        gain = signal / (signal + noise)
        hints = gain, jnp.log(noise + 1e-12) / 8, float(not operator.complete)
        features = [
            x / jnp.sqrt(signal + noise),
            *(hint * jnp.ones_like(x[..., :1]) for hint in hints),
        ]
        correction = self.body(jnp.concatenate(features, -1), x.shape[-1])
        return (gain * x + jnp.sqrt(gain * noise + 1e-12) * correction).reshape(operator.shape)
