"""What a microscope or a scanner sees: glowing structures on a flat background, and tissue."""

import jax
import jax.numpy as jnp

from ssluq.data.scenes import fields
from ssluq.data.scenes.fields import Draws

_FILAMENTS, _POINTS, _CELLS = 96, 400, 48


def _spots(key: jax.Array, size: int) -> jax.Array:
    """Points of very unequal brightness, scattered or in clusters."""
    draw = Draws(key)
    white = draw.normal(3, size, size)
    clusters = jnp.exp(draw.uniform(0, 2) * fields.smooth(white[0], draw.log_uniform(30, 300)))
    rate = draw.log_uniform(2e-4, 5e-2) * clusters / clusters.mean()
    points = (jax.scipy.special.ndtr(white[1]) < rate) * jnp.exp(draw.uniform(0.2, 1) * white[2])
    return fields.blurred(points, draw.log_uniform(0.3, 2.5))


def _filaments(key: jax.Array, size: int) -> jax.Array:
    """Random walks that keep their direction: fibres, or when short and thick, mitochondria."""
    draw = Draws(key)
    starts = jax.random.uniform(draw.key(), (4, _FILAMENTS, 1))
    turns, glow = draw.normal(2, _FILAMENTS, _POINTS).cumsum(-1)
    turns = draw.log_uniform(0.004, 0.15) * turns + 7 * draw.uniform()
    steps = 0.6 * jnp.exp(1j * (turns + draw.log_uniform(0.3, 12) * starts[0]))
    paths = size * (starts[1] + 1j * starts[2]) + steps.cumsum(-1)
    is_drawn = jnp.arange(_POINTS) < draw.log_uniform(30, 900) * starts[3]
    is_drawn &= jnp.arange(_FILAMENTS)[:, None] < draw.log_uniform(6, 200)
    brightness = is_drawn * jnp.exp(0.6 * draw.normal(_FILAMENTS, 1) + 0.03 * glow)
    blank = jnp.zeros((size, size))
    (image,) = jax.linear_transpose(lambda x: fields.warped(x, paths), blank)(brightness)
    return fields.blurred(image, draw.log_uniform(0.3, 2))


def _cells(key: jax.Array, size: int) -> jax.Array:
    """Round or packed bodies with membranes, nuclei and grain."""
    draw = Draws(key)
    down, across = fields.smooth(draw.normal(2, size, size), 120.0, draw.uniform(2.2, 4))
    places = fields.positions(size) + draw.log_uniform(1, 10) * (down + 1j * across)
    field = size * draw.log_uniform(0.8, 3)
    seeds = field * (jax.random.uniform(draw.key(), (_CELLS, 2)) - 0.5) @ jnp.array([1, 1j])
    distances = abs(places - seeds[:, None, None])
    owner, nearest = distances.argmin(0), distances.min(0)
    second = jnp.where(distances > nearest, distances, jnp.inf).min(0)
    radius = field * draw.log_uniform(0.02, 0.15)
    depth = jnp.minimum(radius - nearest, (second - nearest) / 2 - draw.uniform(-1, 1.5))
    body = jax.nn.sigmoid(depth / draw.log_uniform(0.3, 2))
    membrane = jnp.exp(-((depth / draw.log_uniform(0.5, 2)) ** 2))
    nucleus = jax.nn.sigmoid(radius * draw.uniform(0.2, 0.6) - nearest)
    image = body * (draw.log_uniform(0.05, 1) + draw.uniform(-1, 1.5) * nucleus).clip(0.02)
    image += draw.chance(0.5) * draw.uniform() * membrane
    grain = jnp.exp(draw.log_uniform(0.05, 0.7) * fields.texture(draw.key(), size).clip(-3, 3))
    return image * grain * jnp.exp(0.4 * draw.normal(_CELLS))[owner]


def _network(key: jax.Array, size: int) -> jax.Array:
    """Membranes that branch and close, or bright clouds."""
    draw = Draws(key)
    field = fields.texture(draw.key(), size).clip(-4, 4)
    ridges = jnp.exp(-((field / draw.log_uniform(0.1, 0.5)) ** 2))
    return jnp.where(draw.chance(0.4), ridges, jax.nn.softplus(2 * field - draw.uniform(-1, 3)))


def micrograph(key: jax.Array, size: int = 256) -> jax.Array:
    """Three fluorescence channels (size, size, 3) from 0 to 1, each with its own mix of stains."""
    draw = Draws(key)
    stains = jnp.stack(
        [stain(draw.key(), size) for stain in (_spots, _filaments, _cells, _network)]
    )
    outline, light = fields.smooth(draw.normal(2, size, size), draw.log_uniform(120, 500), 2.6)
    inside = jax.nn.sigmoid(draw.log_uniform(3, 60) * (outline - draw.uniform(-2, 0.7)))
    stains *= inside * jnp.exp(draw.uniform(0, 0.5) * light)
    stains /= jnp.mean(stains**4, (1, 2), keepdims=True) ** 0.25 + 1e-6
    image = jnp.tensordot(jax.nn.softmax(1.8 * draw.normal(3, 4)), stains, 1)
    image = fields.blurred(image, draw.log_uniform(0.4, 2.2))
    haze = draw.log_uniform(0.05, 1.5) * fields.blurred(image, draw.log_uniform(2.5, 15))
    image = (image + haze + draw.log_uniform(0.003, 0.5) * inside).clip(0)
    image += draw.chance(0.7) * draw.log_uniform(0.003, 0.5)
    return jnp.moveaxis(image / (image.max((1, 2), keepdims=True) + 1e-6), 0, -1)


def section(key: jax.Array, size: int = 256) -> jax.Array:
    """A slice of folded tissues within a few shells, in three contrasts (size, size, 3)."""
    draw = Draws(key)
    white = draw.normal(5, size, size)
    folds = fields.smooth(white[0], draw.log_uniform(12, 90), draw.uniform(2.6, 5))
    coarse, wobble, light = fields.smooth(white[1:4], draw.log_uniform(90, 400), 2.6)
    local = (fields.positions(size) - size * draw.uniform(0, 0.2)) * draw.direction()
    depth = size * draw.uniform(0.2, 0.55) - jnp.hypot(
        local.real, local.imag * draw.uniform(1, 1.5)
    )
    depth += draw.log_uniform(0.5, 10) * wobble

    def layers(field: jax.Array, edges: jax.Array, softness: jax.Array) -> jax.Array:
        steps = jnp.diff(jax.random.uniform(draw.key(), (3, len(edges))), prepend=0)
        return jnp.tensordot(steps, jax.nn.sigmoid((field - edges[:, None, None]) / softness), 1)

    edges = jnp.append(-99, jnp.sort(1.2 * draw.normal(3)))
    tissue = layers(folds + draw.uniform(0, 1.2) * coarse, edges, draw.log_uniform(0.04, 0.3))
    tissue += draw.uniform(0, 0.6) * (0.5 - tissue)
    widths = draw.log_uniform(1.5, 7) * jnp.exp(0.4 * draw.normal(4))
    shells = depth + draw.log_uniform(0.1, 1.2) * folds
    image = layers(shells, widths.cumsum() - widths.sum(), draw.log_uniform(0.3, 0.9))
    image += jax.nn.sigmoid(2 * shells) * (tissue - image)
    lines = _filaments(draw.key(), size) + _spots(draw.key(), size)
    detail = draw.log_uniform(0.01, 0.15) * fields.texture(draw.key(), size)
    detail += draw.uniform(-0.5, 0.8) * jnp.tanh(2 * lines) + draw.uniform(0, 0.3) * light
    image = fields.blurred(image * jnp.exp(detail), draw.log_uniform(0.1, 0.7)).clip(0)
    return jnp.moveaxis(image / (image.max((1, 2), keepdims=True) + 1e-6), 0, -1)


def smooth_phase(key: jax.Array, size: int = 256) -> jax.Array:
    """The phase of a complex image (size, size), in radians."""
    draw = Draws(key)
    field = fields.smooth(draw.normal(size, size), 2.0 * size, draw.uniform(2, 4))
    ramp = draw.log_uniform(0.001, 0.08) * (fields.positions(size) * draw.direction()).real
    return 2 * jnp.pi * draw.uniform() + draw.log_uniform(0.05, 1.5) * field + ramp
