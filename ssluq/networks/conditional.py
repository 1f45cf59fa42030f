"""Denoisers for every noise level, which is to say noise-conditional score networks."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from ssluq import require
from ssluq.networks.layers import UNet
from ssluq.observation import Observation
from ssluq.operators import to_complex, to_real

# Adam moves a parameter by about the learning rate, and log variances have far to go.
_VARIANCE_SPEED = 20.0
# The values of log σ at which an image's bands have a variance of their own.
_KNOTS = np.arange(-6, 3)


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
        x = operator.grid.with_channels(operator.pinv(observation.y))
        noise = observation.noise_variance * operator.noise_gain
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


class ImageScoreNetwork(nn.Module):
    """A `ScoreNetwork` for images, whose Wiener filter has three bands and follows the level.

    Attributes:
      smooth_phase: The two channels are a complex image with slowly varying phase, as in MRI.
        The body then also works with that phase taken out, and need not learn each phase anew.
    """

    body: nn.Module = UNet((24, 32))
    smooth_phase: bool = False

    @nn.compact
    def __call__(self, observation: Observation) -> jax.Array:
        operator = observation.operator
        require.image("ImageScoreNetwork", operator.grid.rank)
        x = operator.grid.with_channels(operator.pinv(observation.y))
        noise = observation.noise_variance * operator.noise_gain + 1e-12
        fine = _local_mean(x, 3)
        coarse = _local_mean(_local_mean(fine, 3), 3)
        bands = jnp.stack([x - fine, fine - coarse, coarse], -2)

        level = jnp.clip(jnp.log(noise) / 2, _KNOTS[0], _KNOTS[-1])
        table = self.param("variances", nn.initializers.zeros, (len(_KNOTS), 3))
        signal = jnp.exp(_VARIANCE_SPEED * jnp.maximum(1 - abs(level - _KNOTS), 0) @ table)[:, None]
        gains, inputs = signal / (signal + noise), bands / jnp.sqrt(signal + noise)
        hints = jnp.ones_like(x[..., :1]) * jnp.array([jnp.log(noise) / 8, not operator.complete])
        if self.smooth_phase:
            # Where only noise is left, the phase fades out and so cannot jump.
            mean = _local_mean(coarse, 7)
            phase = mean / jnp.sqrt(jnp.sum(mean**2, -1, keepdims=True) + 0.03 * noise)
            turned = to_real(to_complex(inputs) * to_complex(phase).conj()[..., None])
            certainty = jnp.sum(phase**2, -1, keepdims=True)
            features = [turned.reshape(*x.shape[:2], -1), inputs[:, :, 0], certainty, hints]
            plain, aligned = jnp.split(self.body(jnp.concatenate(features, -1), 4), 2, -1)
            correction = plain + to_real(to_complex(phase) * to_complex(aligned))
        else:
            features = [inputs.reshape(*x.shape[:2], -1), hints]
            correction = self.body(jnp.concatenate(features, -1), x.shape[-1])
        denoised = jnp.sum(gains * bands, -2) + jnp.sqrt(gains[0] * noise) * correction
        return denoised.reshape(operator.shape)


def _local_mean(x: jax.Array, side: int) -> jax.Array:
    return nn.avg_pool(x, (side, side), padding="SAME", count_include_pad=False)
