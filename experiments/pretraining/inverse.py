"""Random inverse problems: blurs, multi-coil MRI, projections and compressive measurements."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from experiments.pretraining import pixels
from experiments.pretraining.pixels import Example
from ssluq import Observation, data, noise, operators
from ssluq.data.scenes import fields

_KERNEL, _COILS = 25, 6


def _shake(draw: fields.Draws) -> jax.Array:
    """The path of a trembling camera."""
    pushes = draw.normal(2, 200).cumsum(-1)
    path = (pushes[0] + 1j * pushes[1] + draw.uniform(0, 8) * draw.direction()).cumsum()
    path -= path.mean()
    path *= draw.uniform(2, _KERNEL / 2 - 1) / abs(path).max()
    distances = abs(fields.positions(_KERNEL)[..., None] - path)
    return jnp.exp(-((distances / draw.uniform(0.4, 1)) ** 2) / 2).sum(-1)


def _kernel(draw: fields.Draws) -> jax.Array:
    """Camera shake, a Gaussian, a lens's core and halo, or a disc out of focus."""
    local = fields.positions(_KERNEL) * draw.direction()
    stretch = jnp.where(draw.chance(0.3), draw.uniform(1, 2.5), 1)
    radius = jnp.hypot(local.real, stretch * local.imag) / draw.log_uniform(0.7, 3.5)
    core, disc = jnp.exp(-(radius**2) / 2), jax.nn.sigmoid(8 * (2 - radius))
    lens, shake = core + draw.log_uniform(0.01, 0.3) * (1 + radius**2) ** -1.3, _shake(draw)
    kernel = jnp.stack([shake, shake, shake, core, core, lens, disc])[draw.index(7)]
    return kernel / kernel.sum()


def deblurring(key: jax.Array, clean: jax.Array) -> Example:
    """A window of a larger scene, so its edge is unmeasured. Some are also undersampled."""
    draw, size = fields.Draws(key), len(clean)
    blur, indices = operators.blur(_kernel(draw), clean.shape), jnp.indices((size, size))
    inner = (jnp.minimum(indices, size - 1 - indices) >= _KERNEL // 2).all(0)
    step = jnp.where(draw.chance(0.12), 2 + draw.index(2), 1)
    hidden = jax.random.uniform(draw.key(), inner.shape) < draw.chance(0.25) * draw.uniform(0, 0.3)
    mask = (inner | draw.chance(0.25)) & (indices % step == 0).all(0) & ~hidden
    sigma = jnp.exp(1.1 * draw.normal() - 2).clip(0.01, 2) * jnp.maximum(clean.std(), 0.03)
    error, model = pixels.camera(draw.key(), blur(clean), sigma)
    observation = Observation(error, blur.restrict(mask[..., None]), model)
    return observation.with_y(blur(clean) + error), clean, jnp.where(inner, 1, 0.01)[..., None]


def _spokes(draw: fields.Draws, size: int, count: jax.Array, span: ArrayLike) -> jax.Array:
    """How densely `count` lines through the origin, over `span` radians, cover each frequency."""
    views = jnp.arange(128)
    turns = jnp.exp(1j * (span * views / count + 7 * draw.uniform()))
    distances = (fields.positions(size)[..., None] * turns).real
    return jnp.sum((views < count) * jnp.maximum(1 - abs(distances), 0), -1)


def _sampling(draw: fields.Draws, size: int) -> jax.Array:
    """Random or equispaced lines around a full centre, scattered points, or spokes."""
    share, centre = 1 / draw.uniform(1.5, 9), size * draw.uniform(0.025, 0.07)
    line, ranks = jnp.arange(size) - size // 2, jax.random.uniform(draw.key(), (size, size))
    density = (1 + abs(line) / centre) ** -(draw.chance(0.3) * draw.uniform())
    random = ranks[0] < 0.75 * share * density / density.mean()
    regular = (line + draw.index(8)) % jnp.round(1 / share) == 0
    lines = jnp.where(draw.chance(0.65), random, regular) | (abs(line) < centre)
    lines &= (line > -size * draw.uniform(0.1, 0.3)) | draw.chance(0.9)
    lines = jnp.where(draw.chance(0.5), lines[:, None], lines)
    radius = abs(fields.positions(size))
    density = (1 + radius / centre) ** -draw.uniform(0, 1.5)
    points = (ranks < 0.8 * share * density / density.mean()) | (radius < centre)
    spokes = _spokes(draw, size, jnp.ceil(0.7 * share * size), jnp.pi) > 0.5
    return jnp.where(draw.chance(0.75), lines, jnp.where(draw.chance(0.5), points, spokes))


def mri(key: jax.Array, clean: jax.Array) -> Example:
    draw, size = fields.Draws(key), len(clean)
    image = clean[..., 0] * jnp.exp(1j * data.scenes.smooth_phase(draw.key(), size))
    real, imaginary = fields.smooth(draw.normal(2, _COILS, size, size), 4.0 * size)
    maps = data.coil_maps(draw.key(), image.shape, _COILS) ** draw.uniform(0.5, 3).round()
    maps *= jnp.moveaxis(jnp.exp(draw.uniform(0, 0.7) * (real + 1j * imaginary)), 0, -1)
    maps *= jnp.arange(_COILS) < draw.uniform(0.1, 20)
    inside = (fields.blurred(clean[..., 0], 4.0) >= 0.02 * clean.mean()) | draw.chance(0.5)
    maps *= inside[..., None] / jnp.linalg.norm(maps, axis=-1, keepdims=True)
    x = operators.to_real(inside * image)
    sigma = draw.log_uniform(0.008, 0.25) * jnp.maximum(clean.std(), 0.03)
    # The maps that a scanner estimates are a little off.
    wrong = draw.log_uniform(0.002, 0.03) * jnp.moveaxis(real[::-1] + 1j * imaginary[::-1], 0, -1)
    mask, model = _sampling(draw, size), noise.Gaussian(sigma)
    true = Observation.simulate(draw.key(), x, operators.mri(maps * (1 + wrong), mask), model)
    return true.replace(operator=operators.mri(maps, mask)), x, jnp.ones_like(clean)


class _Spectral(operators.Operator):
    """Weighted frequencies of an image times `signs`. Parallel projections are of this form."""

    weights: jax.Array
    signs: jax.Array

    backprojection_steps: ClassVar[int] = 4

    @property
    def norm(self) -> ArrayLike:
        return 1.0

    def measure(self, x: jax.Array) -> jax.Array:
        return operators.to_real(self.weights * jnp.fft.fft2(self.signs * x, axes=(0, 1)) / len(x))


def projection(key: jax.Array, clean: jax.Array) -> Example:
    """Few views, at times over a limited angle; or random mixtures of all the pixels."""
    draw, size = fields.Draws(key), len(clean)
    span = jnp.pi * jnp.where(draw.chance(0.2), draw.uniform(0.55, 0.9), 1)
    density = _spokes(draw, size, jnp.ceil(draw.log_uniform(8, 100)), span)
    # A solver evens out the density of the views, in part or in full.
    power = jnp.minimum(density, 1) * jnp.maximum(density, 1) ** draw.uniform(-0.3, 0.7).clip(0)
    ranks = jax.random.uniform(draw.key(), (size, size))
    mirrored = jnp.roll(jnp.flip(ranks), (1, 1), (0, 1))
    random = (ranks + mirrored) % 1 < draw.log_uniform(0.08, 0.6)
    is_random = draw.chance(0.3)
    power = jnp.where(is_random, random, jnp.fft.ifftshift(power / power.max()))[..., None]
    signs = jnp.where(is_random, jnp.sign(draw.normal(*clean.shape)), 1)
    operator = _Spectral(jnp.sqrt(power), signs, shape=clean.shape)
    sigma = draw.log_uniform(0.005, 0.3) * jnp.maximum(clean.std(), 0.03)
    observation = Observation.simulate(draw.key(), clean, operator, noise.Gaussian(sigma))
    return observation, clean, jnp.ones_like(clean)
