"""Simulated signals."""

import jax
import jax.numpy as jnp


def piecewise_smooth(key: jax.Array, size: int) -> jax.Array:
    """A circular signal of two to four smooth pieces, with a mean square of about one.

    Each piece is a normal level plus a slow sinusoid. The distribution is unchanged by circular
    shifts and by flips.
    """
    count_key, edge_key, level_key, wave_key = jax.random.split(key, 4)
    count = jax.random.randint(count_key, (), 2, 5)
    edges = jnp.where(jnp.arange(4) < count, jax.random.uniform(edge_key, (4,)), jnp.inf)
    position = (jnp.arange(size) + 0.5) / size
    piece = jnp.sum(position[:, None] >= edges, axis=1) % count
    level, sine, cosine = jax.random.normal(level_key, (3, 4))[:, piece]
    angle = 2 * jnp.pi * jax.random.randint(wave_key, (4,), 1, 3)[piece] * position
    return 0.95 * level + 0.3 * (sine * jnp.sin(angle) + cosine * jnp.cos(angle))
