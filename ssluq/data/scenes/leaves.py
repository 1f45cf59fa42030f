"""Dead leaves: textured shapes of every size that hide one another, as objects in a photograph do.

After Achddou, Gousseau and Ladjal, "Synthetic images as a regularity prior for image restoration
neural networks" (2021).
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ssluq.data.scenes import fields
from ssluq.data.scenes.fields import Draws

_TEXTURES, _CLUTTERS, _LEAVES = 10, 3, 160


class _Style(NamedTuple):
    """What the leaves of one picture share."""

    smallest: jax.Array
    largest: jax.Array
    texture: jax.Array
    saturation: jax.Array
    thin: jax.Array
    turn: jax.Array
    disorder: jax.Array
    density: jax.Array
    horizon: jax.Array


def _style(draw: Draws, smallest: jax.Array, largest: jax.Array) -> _Style:
    texture, saturation = draw.log_uniform(0.12, 0.6), draw.log_uniform(0.08, 0.7)
    thin, disorder = draw.uniform(0, 0.5), jnp.where(draw.chance(0.4), draw.uniform(0, 0.15), 1)
    turn, density, horizon = draw.direction(), draw.uniform(0.2, 1.3), draw.uniform(-0.2, 0.9)
    return _Style(smallest, largest, texture, saturation, thin, turn, disorder, density, horizon)


def _shifted(draw: Draws, bank: jax.Array) -> jax.Array:
    """A random part of one field of a bank that is tiled twice each way."""
    size = bank.shape[-1] // 2
    corner = draw.index(len(bank)), draw.index(size), draw.index(size)
    return jax.lax.dynamic_slice(bank, corner, (1, size, size))[0]


def _outline(draw: Draws, style: _Style, radius: jax.Array, local: jax.Array) -> jax.Array:
    """About the distance outside an ellipse, a box, a cut box or a ring, in pixels."""
    width = radius / jnp.where(
        draw.chance(style.thin), draw.log_uniform(4, 60), draw.log_uniform(1, 3)
    )
    width = jnp.maximum(width, 0.3)
    length = radius * (radius / width) ** 0.35
    u, v = local.real / length, local.imag / width
    norm = jnp.hypot(u, v) + 1e-6
    ellipse = (norm - 1) * norm / (jnp.hypot(u / length, v / width) + 1e-9)
    box = jnp.maximum(abs(local.real) - length, abs(local.imag) - width)
    cut = (local * jnp.exp(2j * jnp.pi * draw.uniform())).real - draw.uniform() * width
    distance = jnp.where(draw.chance(0.5), ellipse, box)
    distance = jnp.where(draw.chance(0.3), jnp.maximum(distance, cut), distance)
    return jnp.where(draw.chance(0.06), abs(distance) - draw.log_uniform(0.4, 4), distance)


def _leaf(
    style: _Style, textures: jax.Array, bends: jax.Array, canvas: jax.Array, leaf: tuple
) -> tuple[jax.Array, None]:
    (key, order), size = leaf, canvas.shape[-1]
    draw = Draws(key)
    # Large leaves tend to fall first, which leaves calm regions between the clutter.
    rank = jnp.where(draw.chance(0.1), draw.uniform(), order)
    low, high = style.smallest**-0.8, style.largest**-0.8
    radius = jnp.where(order == 0, 9.0 * size, (high + rank * (low - high)) ** -1.25)
    centre = draw.uniform(-0.5, 0.5) + 1j * draw.uniform(-0.5, 0.5)
    falls = draw.chance(style.density) & ((centre * style.turn).real < style.horizon)
    offset = fields.positions(size) - size * centre
    bend = _shifted(draw, bends) + 1j * _shifted(draw, bends)
    bend *= jnp.where(draw.chance(0.25), 0, jnp.minimum(draw.log_uniform(1, 20), radius / 2))
    local = (offset + bend) * style.turn * draw.direction() ** style.disorder
    pattern = _shifted(draw, textures)
    ragged = jnp.where(draw.chance(0.3), jnp.minimum(draw.log_uniform(0.3, 8), radius / 3), 0)
    distance = _outline(draw, style, radius, local) + ragged * pattern
    softness = jnp.where(draw.chance(0.3), draw.log_uniform(0.3, 4), 0.25)
    cover = jax.nn.sigmoid(-distance / softness)
    cover = jnp.where(order == 0, 1, falls * cover * jnp.minimum(draw.uniform(0.3, 3), 1))

    tints = style.saturation * draw.normal(2, 3, 1, 1)
    slope = (offset * jnp.exp(2j * jnp.pi * draw.uniform())).real / jnp.minimum(radius, size)
    rim = jnp.exp(-abs(distance) / draw.log_uniform(1, 12)) * draw.chance(0.4)
    shading = draw.uniform(0, 0.7) * jnp.tanh(slope) + draw.uniform(-1.2, 0.6) * rim
    detail = style.texture * draw.log_uniform(0.08, 2.5) * pattern
    colour = draw.uniform(-1.5, 1.5) + tints[0] + (1 + tints[1] / 2) * (shading + detail)
    return canvas + cover * (colour - canvas), None


def _pile(key: jax.Array, style: _Style, textures: jax.Array, bends: jax.Array) -> jax.Array:
    leaf = functools.partial(_leaf, style, jnp.tile(textures, (2, 2)), jnp.tile(bends, (2, 2)))
    leaves = jax.random.split(key, _LEAVES), jnp.linspace(0, 1, _LEAVES)
    return jax.lax.scan(leaf, jnp.zeros((3, *textures.shape[1:])), leaves)[0]


def _clutter(key: jax.Array, textures: jax.Array, bends: jax.Array) -> jax.Array:
    """Small leaves as a texture for large ones: foliage, gravel, a distant crowd."""
    draw, size = Draws(key), textures.shape[-1]
    smallest = draw.log_uniform(3, 8)
    style = _style(draw, smallest, smallest * draw.uniform(2, 8))
    style = style._replace(density=jnp.ones(()), horizon=jnp.ones(()))
    tile = _pile(
        draw.key(), style, *(bank[:, : size // 2, : size // 2] for bank in (textures, bends))
    )
    tile = jax.image.resize(tile[0], (size // 4, size // 4), "cubic")
    # Bending hides the repeats.
    where = fields.positions(size) + 7 * (bends[0] + 1j * bends[0].T)
    return fields.standardised(fields.warped(tile, where * draw.direction()))


def photograph(key: jax.Array, size: int = 256) -> jax.Array:
    """A colour picture (size, size, 3) from 0 to 1, with a camera's blur, tone and sharpening."""
    draw = Draws(key)
    textures = jax.vmap(lambda key: fields.texture(key, size))(
        jax.random.split(draw.key(), _TEXTURES)
    )
    roughness = jnp.array([4.0, 3.0, 2.4, 2.0, 1.7])[:, None, None]
    bends = fields.smooth(draw.normal(len(roughness), size, size), 150.0, roughness)
    clutters = jax.vmap(_clutter, (0, None, None))(
        jax.random.split(draw.key(), _CLUTTERS), textures, bends
    )
    style = _style(draw, draw.log_uniform(2, 14), draw.log_uniform(60, 250))
    image = _pile(draw.key(), style, jnp.concatenate([textures, clutters]), bends)

    image += draw.uniform(0, 0.4) * fields.smooth(draw.normal(size, size), 300.0, 1.6)
    defocus = jax.nn.sigmoid(4 * bends[0] - draw.uniform(0, 12))
    image += defocus * (fields.blurred(image, draw.log_uniform(0.7, 3)) - image)
    image = jax.nn.sigmoid(draw.log_uniform(0.7, 1.8) * image + draw.uniform(-0.8, 0.5))
    image = fields.blurred(image, draw.log_uniform(0.15, 0.7))
    image += draw.uniform(0, 0.6) * (image - fields.blurred(image, 1.0))
    return jnp.moveaxis(image.clip(0, 1), 0, -1)
