"""Convolutional bodies: they map features (*spatial, channels) to features of the same size."""

import jax
import jax.numpy as jnp
from flax import linen as nn

from ssluq import require
from ssluq.networks.convolution import correlate


def convolve(x: jax.Array, features: int, *, zero: bool = False) -> jax.Array:
    """A convolution of 3 taps along each axis, or a circular one of 5 on a 1-D signal."""
    init = nn.initializers.zeros if zero else nn.initializers.lecun_normal()
    if (rank := x.ndim - 1) > 1:
        quick = (lambda images, kernel, *_, **__: correlate(images, kernel)) if rank == 2 else None
        return nn.Conv(features, (3,) * rank, kernel_init=init, conv_general_dilated=quick)(x)
    # As a matrix product it stays fast inside `scan` and under a `vmap` over weights.
    padded = jnp.pad(x, ((2, 2), (0, 0)), mode="wrap")
    taps = jnp.concatenate([padded[tap : tap + len(x)] for tap in range(5)], axis=-1)
    return nn.Dense(features, kernel_init=init)(taps)


@jax.custom_jvp
def silu(x: jax.Array) -> jax.Array:
    """x · sigmoid(x). With its slope as one factor, a gradient keeps fewer copies of the image."""
    return x * nn.sigmoid(x)


@silu.defjvp
def _silu_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    (x,), (change,) = primals, tangents
    gate = nn.sigmoid(x)
    return x * gate, change * (gate * (1 + x * (1 - gate)))


def residual_blocks(x: jax.Array, count: int) -> jax.Array:
    """Blocks that start as the identity. SiLU keeps the Jacobian smooth, as Tweedie needs."""
    for _ in range(count):
        x += convolve(silu(convolve(x, x.shape[-1])), x.shape[-1], zero=True)
    return x


def fold(x: jax.Array, factor: int) -> jax.Array:
    """Space to depth."""
    height, width, _ = x.shape
    cells = x.reshape(height // factor, factor, width // factor, factor, -1)
    return cells.swapaxes(1, 2).reshape(height // factor, width // factor, -1)


def unfold(x: jax.Array, factor: int) -> jax.Array:
    """Depth to space."""
    height, width, _ = x.shape
    cells = x.reshape(height, width, factor, factor, -1)
    return cells.swapaxes(1, 2).reshape(height * factor, width * factor, -1)


class ResNet(nn.Module):
    """A residual CNN for signals, images or volumes. On images its radius is 2 · blocks + 2."""

    width: int = 32
    blocks: int = 3

    @nn.compact
    def __call__(self, x: jax.Array, outputs: int) -> jax.Array:
        x = residual_blocks(convolve(x, self.width), self.blocks)
        return convolve(silu(x), outputs, zero=True)


class UNet(nn.Module):
    """A U-Net for images of any size.

    Attributes:
      widths: The channels at each scale, finest first.
      blocks: The residual blocks at each scale, on the way down and again on the way up.
      patch: Pixels are folded into channels in squares of this side first, so that the finest
        scale does its work in wide products rather than on many pixels.
    """

    widths: tuple[int, ...] = (48, 64)
    blocks: int = 1
    patch: int = 2

    @property
    def stride(self) -> int:
        """Shifting the input by a multiple of this shifts the output alike."""
        return self.patch * 2 ** (len(self.widths) - 1)

    @nn.compact
    def __call__(self, x: jax.Array, outputs: int) -> jax.Array:
        require.image("UNet", x.ndim - 1)
        height, width, _ = x.shape
        x = jnp.pad(x, ((0, -height % self.stride), (0, -width % self.stride), (0, 0)), "edge")
        x = convolve(fold(x, self.patch), self.widths[0])
        skips = []
        for features in self.widths[1:]:
            skips.append(residual_blocks(x, self.blocks))
            x = nn.Dense(features)(fold(skips[-1], 2))
        x = residual_blocks(x, self.blocks)
        for skip in reversed(skips):
            x = residual_blocks(skip + unfold(nn.Dense(4 * skip.shape[-1])(x), 2), self.blocks)
        x = convolve(x, outputs * self.patch**2, zero=True)
        return unfold(x, self.patch)[:height, :width]
