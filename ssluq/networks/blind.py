"""Deblurring when the kernel is unknown."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from ssluq import require
from ssluq.networks.layers import convolve, fold, residual_blocks, unfold
from ssluq.observation import Observation


class BlindDeblurrer(nn.Module):
    """A U-Net on y alone, whose encoder also estimates the kernel. It never reads the operator.

    The blur is the same everywhere, so the encoder's pooled features steer the whole decoder.

    Attributes:
      widths: The channels at each scale, finest first.
      patch: Pixels are folded into channels in squares of this side first.
      kernel_size: The side of the estimated kernel.
    """

    widths: tuple[int, ...] = (32, 48, 64)
    blocks: int = 1
    patch: int = 4
    kernel_size: int = 27

    def __call__(self, observation: Observation) -> jax.Array:
        require.image("BlindDeblurrer", observation.operator.grid.rank)
        return self.estimate(observation.y)[0]

    @nn.compact
    def estimate(self, y: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The sharp image, and the kernel."""
        (height, width), stride = y.shape[:2], self.patch * 2 ** (len(self.widths) - 1)
        margins = (0, -height % stride), (0, -width % stride), (0, 0)
        x = jnp.pad(jnp.atleast_3d(y), margins, "edge")
        # Blur leaves little fine detail, and what it leaves tells the most.
        detail = x - nn.avg_pool(x, (3, 3), padding="SAME", count_include_pad=False)
        h = nn.Dense(self.widths[0])(fold(jnp.concatenate([x, 12 * detail], -1), self.patch))
        skips = []
        for features in self.widths[1:]:
            skips.append(residual_blocks(h, self.blocks))
            h = nn.Dense(features)(fold(skips[-1], 2))
        h = residual_blocks(h, self.blocks)

        pooled = [jnp.log(jnp.mean(each**2, (0, 1)) + 1e-2) for each in (*skips, h)]
        blur = nn.silu(nn.Dense(2 * self.widths[-1])(nn.LayerNorm()(jnp.concatenate(pooled))))
        for skip in reversed(skips):
            h = skip + unfold(nn.Dense(4 * skip.shape[-1])(h), 2)
            h *= 1 + nn.Dense(skip.shape[-1], kernel_init=nn.initializers.zeros)(blur)
            h = residual_blocks(h, self.blocks)
        correction = unfold(convolve(h, x.shape[-1] * self.patch**2, zero=True), self.patch)

        radius = np.hypot(*np.indices((self.kernel_size,) * 2) - self.kernel_size // 2)
        logits = nn.Dense(radius.size, kernel_init=nn.initializers.zeros)(blur)
        kernel = nn.softmax(logits - radius.ravel() / 2).reshape(radius.shape)
        return y + correction[:height, :width].reshape(y.shape) / 4, kernel
