"""The U-Net of the starting network, which takes any number of channels at any scale.

Every channel passes through the same weights, and the channels exchange features at each scale.
No layer has a bias but in units of the noise level, so scaling the input and σ scales the output.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from ssluq.networks import layers
from ssluq.networks.convolution import correlate

WIDTHS, _BLOCKS = (32, 64, 96), 2
STRIDE = 2 ** len(WIDTHS)
_EMBEDDING, _KEY_FEATURES, _WINDOW = 48, 8, 5

_fold = jax.vmap(functools.partial(layers.fold, factor=2))
_unfold = jax.vmap(functools.partial(layers.unfold, factor=2))


def _soft_relu(x: jax.Array, sigma: jax.Array) -> jax.Array:
    """A ReLU that is rounded over the width of the noise, so the network is smooth."""
    return x * (1 + x * jax.lax.rsqrt(x * x + sigma * sigma)) / 2


def _halved(x: jax.Array) -> jax.Array:
    return _fold(x).mean(-1, keepdims=True)


class _Layers(nn.Module):
    role: str
    dtype: Any = None

    def _convolve(self, name: str, x: jax.Array, features: int, zero: bool = False) -> jax.Array:
        return nn.Conv(
            features,
            (3, 3),
            conv_general_dilated=lambda images, kernel, *_, **__: correlate(images, kernel),
            **self._linear(name, zero),
        )(x)

    def _mix(self, name: str, x: jax.Array, features: int, zero: bool = False) -> jax.Array:
        return nn.Dense(features, **self._linear(name, zero))(x)

    def _linear(self, name: str, zero: bool) -> dict[str, Any]:
        init = nn.initializers.zeros if zero else nn.initializers.lecun_normal()
        return {"name": name, "use_bias": False, "kernel_init": init, "dtype": self.dtype}


class Trunk(_Layers):
    """One pass. `role` names its first and last layers, and all roles share the rest."""

    @nn.compact
    def __call__(
        self, inputs: jax.Array, sigma: jax.Array, context: jax.Array, memory: jax.Array | None
    ) -> tuple[jax.Array, jax.Array]:
        """A correction (C, H, W), and features that a later pass can take as its `memory`.

        Args:
          inputs: (C, H, W, features), with H and W multiples of `STRIDE`.
          sigma: (C, H, W), the positive noise level.
          context: (C, features), which describes the task and has no unit.
        """
        context = nn.silu(nn.Dense(_EMBEDDING, name=f"{self.role}_context")(context))
        x = self._convolve(f"{self.role}_stem", _fold(inputs), WIDTHS[0])
        if memory is not None:
            x += self._mix("memory", memory, WIDTHS[0], zero=True)
        sigma, skips = _halved(sigma[..., None]).astype(x.dtype), []
        for scale, width in enumerate(WIDTHS[1:]):
            skips.append((self._blocks(f"down{scale}", x, sigma, context), sigma))
            x, sigma = self._mix(f"fold{scale}", _fold(skips[-1][0]), width), _halved(sigma)
        x = self._blocks("middle", x, sigma, context)
        for scale, (skip, sigma) in reversed(list(enumerate(skips))):
            x = skip + _unfold(self._mix(f"unfold{scale}", x, 4 * skip.shape[-1]))
            x = self._blocks(f"up{scale}", x, sigma, context)
        output = _unfold(self._convolve(f"{self.role}_head", x, 4, zero=True))
        return output[..., 0].astype(inputs.dtype), x

    def _blocks(self, name: str, x: jax.Array, sigma: jax.Array, context: jax.Array) -> jax.Array:
        width = x.shape[-1]
        if len(x) > 1:
            x += self._exchange(name, x, sigma)
        for block in (f"{name}_{index}" for index in range(_BLOCKS)):
            affine = nn.Dense(2 * width, kernel_init=nn.initializers.zeros, name=f"{block}_context")
            gain, bias = jnp.split(affine(context).astype(x.dtype)[:, None, None], 2, -1)
            hidden = self._convolve(f"{block}_in", x, width) * (1 + gain) + bias * sigma
            x += self._convolve(f"{block}_out", _soft_relu(hidden, sigma), width, zero=True)
        return x

    def _exchange(self, name: str, x: jax.Array, sigma: jax.Array) -> jax.Array:
        """Moves each channel towards the mean of all, and towards those that locally resemble it.

        The resemblance is a signed correlation, so it also ties a real part to its imaginary one.
        """
        keys = self._mix(f"{name}_keys", x, _KEY_FEATURES).astype(jnp.float32)
        products = jnp.sum(keys[:, None] * keys, -1, keepdims=True)
        covariance = nn.avg_pool(products, (_WINDOW, _WINDOW), padding="SAME")
        variance = jnp.einsum("cc...->c...", covariance) + jnp.square(sigma.astype(jnp.float32))
        correlation = covariance * jax.lax.rsqrt(variance[:, None]) * jax.lax.rsqrt(variance)
        weights = (correlation * (1 - jnp.eye(len(x)))[..., None, None, None]).astype(x.dtype)
        total = jnp.square(weights).sum(1)
        agreed = (jnp.sum(weights * x, 1) - total * x) / (1 + total)
        messages = jnp.concatenate([agreed, x.mean(0) - x], -1)
        return self._mix(f"{name}_exchange", messages, x.shape[-1], zero=True)


class Doubt(_Layers):
    """The mean size of each pixel's error, read from the features of the last pass."""

    @nn.compact
    def __call__(
        self, inputs: jax.Array, sigma: jax.Array, context: jax.Array, features: jax.Array
    ) -> jax.Array:
        width, name = WIDTHS[0], f"{self.role}_doubt"
        features = jnp.concatenate([features, _fold(inputs).astype(features.dtype)], -1)
        level = _halved(sigma[..., None])
        ratios = self._mix(f"{name}_in", features, 2 * width) / level.astype(features.dtype)
        sizes = jnp.log1p(jnp.square(ratios[..., :width]))
        x = self._mix(f"{name}_sizes", sizes, width) + jnp.arcsinh(ratios[..., width:])
        x += nn.Dense(width, name=f"{name}_context", dtype=self.dtype)(context)[:, None, None]
        x = nn.silu(x)
        # An alias lies far from its cause, so errors are also judged by their surroundings.
        coarse = self._mix(f"{name}_fold", _fold(_fold(x)), width)
        coarse = self._convolve(f"{name}_coarse", nn.silu(coarse), width)
        x += _unfold(_unfold(self._mix(f"{name}_unfold", nn.silu(coarse), 16 * width)))
        x += self._convolve(f"{name}_fine", nn.silu(x), width)
        logarithm = _unfold(self._convolve(f"{name}_out", nn.silu(x), 4, zero=True))[..., 0]
        return sigma * jnp.exp(8 * jnp.tanh(logarithm.astype(sigma.dtype) / 8))
