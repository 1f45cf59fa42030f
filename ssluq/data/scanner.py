"""What a scanner adds to a magnitude image: coil sensitivities and phase."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from ssluq import require
from ssluq.operators import to_real


def _positions(shape: Sequence[int]) -> jax.Array:
    """The pixels as points of the complex plane, from −1 to 1 along each axis."""
    down, across = (jnp.linspace(-1, 1, size) for size in shape)
    return down[:, None] + 1j * across


def coil_maps(key: jax.Array, shape: Sequence[int], coils: int = 8) -> jax.Array:
    """Complex maps (height, width, coils) of a ring of coils, with a unit sum of squares.

    Each is the field of a long wire beside the image. The ring is turned at random.
    """
    turns = (jnp.arange(coils) + jax.random.uniform(key)) / coils
    fields = 1 / (_positions(shape)[..., None] - 1.5 * jnp.exp(2j * jnp.pi * turns))
    return fields / jnp.linalg.norm(fields, axis=-1, keepdims=True)


def with_phase(key: jax.Array, magnitude: jax.Array) -> jax.Array:
    """A complex image (height, width, 2), with a random constant and quadratic phase."""
    magnitude = require.real("magnitude", magnitude, (None, None))
    constant_key, shape_key = jax.random.split(key)
    u, v = jnp.moveaxis(to_real(_positions(magnitude.shape)), -1, 0)
    terms = jnp.stack([u, v, u * u, u * v, v * v], -1)
    phase = 2 * jnp.pi * jax.random.uniform(constant_key) + terms @ jax.random.normal(
        shape_key, (5,)
    )
    return to_real(magnitude * jnp.exp(1j * phase))
