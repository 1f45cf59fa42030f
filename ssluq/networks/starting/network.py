"""The network that `experiments.pretraining` trains on generated scenes."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from ssluq import require
from ssluq.networks.net import Net
from ssluq.networks.starting import features, shipped
from ssluq.networks.starting.features import background, image_of, planes, smoothed
from ssluq.networks.starting.trunk import STRIDE, WIDTHS, Doubt, Trunk
from ssluq.networks.weighting import Weighting
from ssluq.observation import Observation

_STAGES = 8
# Of the mean noise variance. It keeps the noise level positive where an image is black.
_LEAST_VARIANCE = 1e-4
# Adam moves a parameter by about the learning rate, so the few scalars are stored scaled down.
_SCALAR_SPEED = 3.0

_Result = tuple[jax.Array, jax.Array]


class Starting(nn.Module):
    """One set of weights for any operator, noise and number of channels.

    It takes measured pixels in one pass. With any other operator, eight passes alternate with
    data consistency. Its result does not depend on the image's units.

    Attributes:
      pretrained: Start from the shipped weights, which saw generated scenes alone.
      dtype: Of the convolutions. `jnp.bfloat16` speeds up training on an accelerator.
    """

    pretrained: bool = True
    dtype: Any = None

    @nn.compact
    def __call__(self, observation: Observation) -> jax.Array:
        if self.is_initializing():
            require.image("Starting", observation.operator.grid.rank)
            first = shipped.weights() if self.pretrained else _initial(self.make_rng("params"))
            self.put_variable("params", "weights", first)
            return jnp.zeros(observation.operator.shape)
        return self.with_spread(observation)[0]

    def with_spread(self, observation: Observation) -> tuple[jax.Array, jax.Array]:
        """The image, and the mean size that each pixel's error has on generated scenes."""
        require.image("Starting", observation.operator.grid.rank)
        solve = _denoised if observation.operator.footprint == "pixel" else _unrolled
        return solve(self.get_variable("params", "weights"), self.dtype, observation)


def starting_net() -> Net:
    """`Starting` with its shipped weights."""
    return Net(Starting(), {"weights": shipped.weights()}, np.zeros((), "f"))  # type: ignore[arg-type]


def _initial(key: jax.Array) -> dict[str, Any]:
    sigma = jnp.ones((2, STRIDE, STRIDE))
    trunk: dict[str, Any] = {}
    doubt: dict[str, Any] = {}
    inputs = jnp.stack([sigma] * 4, -1)
    memory = jnp.zeros((2, STRIDE // 2, STRIDE // 2, WIDTHS[0]))
    for role, extra, remembered in (("denoise", 0, None), ("stage", _STAGES, memory)):
        context = jnp.zeros((2, features.SPREAD_FEATURES + extra))
        trunk |= Trunk(role).init(key, inputs, sigma, context, remembered)["params"]
        doubt |= Doubt(role).init(key, inputs, sigma, context, memory)["params"]
    stages = {"dampings": jnp.zeros(_STAGES), "momenta": jnp.zeros(_STAGES)}
    return {"trunk": trunk, "doubt": doubt} | stages


def _unit(variance: jax.Array, image: jax.Array) -> jax.Array:
    """A typical σ. The network scales exactly, so this only keeps its floats in range."""
    typical = jnp.sqrt(jnp.maximum(variance, 0) + 1e-6 * image.var())
    return jax.lax.stop_gradient(jnp.where(typical > 0, typical, 1))


def _level(variance: jax.Array) -> jax.Array:
    """σ from a variance that was taken at a noisy value, and so may be negative."""
    variance = jnp.maximum(variance, 0)
    return jnp.sqrt(variance + 0.01 * background(variance) + _LEAST_VARIANCE)


def _denoised(weights: dict[str, Any], dtype: Any, observation: Observation) -> _Result:
    operator, noise, ones = observation.operator, observation.noise, jnp.ones_like(observation.y)
    variance, slope = jax.jvp(noise.variance, (operator.masked(observation.y),), (ones,))
    y, variance, slope, measured = (
        planes(operator.adjoint(values)) for values in (observation.y, variance, slope, ones)
    )
    if not operator.complete:
        y, variance, slope = (
            jnp.where(measured, values, features.filled(values, measured))
            for values in (y, variance, slope)
        )
    unit = _unit(variance.mean(), y)
    sigma, gain = _level(smoothed(variance / unit) / unit), smoothed(slope) / unit
    # The variance's slope is the size of one photon, which tells how skewed the noise is.
    photon = gain * sigma * jax.lax.rsqrt(gain**2 + sigma**2)
    inputs = jnp.stack([(y - background(y)) / unit, sigma, photon, sigma * (1 - measured)], -1)

    def correlation(v: jax.Array) -> jax.Array:
        return noise.colour(*jax.linear_transpose(noise.colour, v)(v))

    context = features.spread(correlation, ones.shape).at[:, -1].add(-1)
    correction, memory = _pass("denoise", weights, dtype, inputs, sigma, context, None)
    spread = _doubt("denoise", weights, dtype, inputs, sigma, context, memory)
    return image_of(y + unit * correction, operator.shape), image_of(unit * spread, operator.shape)


def _unrolled(weights: dict[str, Any], dtype: Any, observation: Observation) -> _Result:
    A, y = observation.operator, observation.y
    top = jnp.square(A.norm)
    if A.footprint == "neighbourhood":
        weighting = Weighting.of(observation)
        start, variance = weighting.start, weighting.variance
        consistent = functools.partial(weighting.consistent, steps=A.backprojection_steps)
    else:

        def consistent(z: jax.Array, damping: Any) -> jax.Array:  # type: ignore[misc]
            return z + A.backprojection(damping * top)(y - A(z))

        def variance(x: jax.Array) -> jax.Array:  # type: ignore[misc]
            return jnp.full_like(x, observation.noise_variance)

        start = consistent(jnp.zeros(A.shape), 0.05)
    unit = _unit(observation.noise_variance / top, start)
    spread = features.spread(lambda v: A.normal(v) / top, A.shape)
    inside = jnp.ones(A.shape) * A.field_of_view

    def stage(state: tuple, settings: tuple) -> tuple[tuple, tuple]:
        (z, previous, memory), (number, damping, momentum) = state, settings
        ahead = z + momentum * (z - previous)
        x = consistent(ahead, damping)
        sigma = _level(smoothed(planes(variance(z))) / top / unit**2)
        image, change = planes(x / unit), planes((x - ahead) / unit)
        inputs = jnp.stack([image - background(image), sigma, change, sigma * planes(inside)], -1)
        context = jnp.concatenate([spread, jnp.tile(number, (len(spread), 1))], -1)
        correction, memory = _pass("stage", weights, dtype, inputs, sigma, context, memory)
        corrected = inside * (x + unit * image_of(correction, A.shape))
        return (corrected, z, memory), (inputs, sigma, context)

    channels, height, width = planes(start).shape
    memory = jnp.zeros((channels, height // 2, width // 2, WIDTHS[0]), dtype or start.dtype)
    dampings = 0.06 * jnp.exp(_SCALAR_SPEED * weights["dampings"])
    settings = jnp.eye(_STAGES), dampings, _SCALAR_SPEED * weights["momenta"]
    (z, _, memory), told = jax.lax.scan(stage, (start, start, memory), settings)
    doubt = _doubt("stage", weights, dtype, *(each[-1] for each in told), memory)
    return z, inside * unit * image_of(doubt, A.shape)


# Under `jit`, the programs of a job share one trace for each shape.
@functools.partial(jax.jit, static_argnums=(0, 2))
def _pass(role: str, weights: dict[str, Any], dtype: Any, *arguments: Any) -> Any:
    return Trunk(role, dtype, parent=None).apply({"params": weights["trunk"]}, *arguments)


def _doubt(role: str, weights: dict[str, Any], dtype: Any, *arguments: Any) -> Any:
    return Doubt(role, dtype, parent=None).apply({"params": weights["doubt"]}, *arguments)
