"""Reconstructors that are not JAX, as `Estimator`s for every tool."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from ssluq.errors import InputError
from ssluq.jacobian import secant
from ssluq.linalg import divide
from ssluq.observation import Observation

__all__ = ["Outside"]

STEP = 0.15
"""In standard deviations of the noise. A longer one would measure the function on noisier data."""


class Outside(struct.PyTreeNode):
    """An `Estimator` from a function of NumPy arrays, which may round, sort or run a program.

    The function gets y, with zeros where nothing was measured and without a lone channel axis. It
    returns the image, real or complex. If it has further parameters that have no default, those
    called `mask`, `sigma` and `observation` get the measured entries, the root-mean-square noise
    and the whole `Observation`.

    Its derivative is a central difference, which takes two calls. It has no gradient, so it cannot
    be trained.

    Attributes:
      step: That of the difference, in standard deviations of the noise.
    """

    function: Callable[..., Any] = struct.field(pytree_node=False)
    step: float = struct.field(pytree_node=False, default=STEP)

    def __call__(self, key: jax.Array, observation: Observation) -> jax.Array:
        observation = observation.checked()
        A, sigma = observation.operator, jnp.sqrt(observation.noise_variance)
        # On whole numbers, a function that rounds would turn every step into the same wrong one.
        dither = A.support * jax.random.normal(key, observation.y.shape) / 2
        fixed = observation.replace(y=dither), A.support, sigma
        return _differenced(self, A.masked(observation.y), jax.lax.stop_gradient(fixed))

    def _on_host(self, observation: Observation, mask: Any, sigma: Any) -> np.ndarray:
        observation, mask = jax.tree.map(np.array, (observation, mask))
        y, mask = (a[..., 0] if a.shape[2:] == (1,) else a for a in (observation.y, mask))
        given = {"y": y, "mask": mask, "sigma": float(sigma), "observation": observation}
        return in_layout(call(self.function, given), observation.operator.shape).astype(y.dtype)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _differenced(outside: Outside, y: jax.Array, fixed: tuple) -> jax.Array:
    observation, *rest = fixed
    result = jax.ShapeDtypeStruct(observation.operator.shape, y.dtype)
    arguments = observation.replace(y=y), *rest
    return jax.pure_callback(outside._on_host, result, *arguments, vmap_method="sequential")


@_differenced.defjvp
def _difference(outside: Outside, primals: tuple, tangents: tuple) -> tuple:
    (y, fixed), direction = primals, tangents[0]
    function = functools.partial(_differenced, outside, fixed=fixed)
    dithered, _, sigma = fixed
    # The typical size of the entries that the direction moves, however few they are.
    size = jnp.sqrt(divide(jnp.sum(direction**4), jnp.sum(direction**2)))
    length = divide(outside.step * sigma, size)
    return function(y), secant(function, y + outside.step * sigma * dithered.y, direction, length)


def call(function: Callable[..., Any], given: Mapping[str, Any]) -> np.ndarray:
    """`function(y)`, with what else it asks for by name. Its own defaults stay as they are."""
    try:
        _, *others = inspect.signature(function).parameters.values()
    except ValueError:  # A built-in function need not have a signature.
        others = []
    asked = [each.name for each in others if each.default is each.empty and each.name in given]
    return np.asarray(function(given["y"], **{name: given[name] for name in asked}))


def in_layout(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A function's result in this `shape`, which may add axes of one and split complex values."""
    if image.dtype.kind not in "biufc":
        raise InputError(f"returned {type(image.flat[0]).__name__}, not an array of numbers")
    values = np.stack([image.real, image.imag], -1) if np.iscomplexobj(image) else image
    lengths = [[size for size in each if size > 1] for each in (values.shape, shape)]
    if lengths[0] != lengths[1]:
        kind = "complex values" if np.iscomplexobj(image) else "an array"
        raise InputError(f"returned {kind} of shape {image.shape}, not {tuple(lengths[1])}")
    return values.reshape(shape).astype(float)
