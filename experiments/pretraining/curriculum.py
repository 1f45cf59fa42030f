"""What one training step sees: which scenes, through which problems, and the loss over them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from experiments.pretraining import inverse, pixels
from experiments.pretraining.pixels import Example
from ssluq import Batch, Observation, methods
from ssluq.data import scenes
from ssluq.data.scenes import fields
from ssluq.networks import Net

_KINDS = scenes.photograph, scenes.micrograph, scenes.section
_SPREAD_WEIGHT = 0.1


class Lesson(NamedTuple):
    """One kind of problem.

    Attributes:
      windows: Their number in each example of a batch.
      shares: Of photographs, micrographs and sections among them.
      weight: Its share of the loss.
    """

    simulate: Callable[[jax.Array, jax.Array], Example]
    side: int
    channels: int
    windows: int
    shares: tuple[float, float, float]
    weight: float


LESSONS = {
    "grey": Lesson(pixels.denoising, 128, 1, 10, (0.65, 0.28, 0.07), 0.45),
    "colour": Lesson(pixels.denoising, 80, 3, 2, (0.65, 0.28, 0.07), 0.09),
    "stack": Lesson(pixels.denoising, 64, 6, 1, (0.35, 0.5, 0.15), 0.04),
    "blur": Lesson(inverse.deblurring, 96, 1, 2, (0.6, 0.35, 0.05), 0.17),
    "mri": Lesson(inverse.mri, 112, 1, 1, (0.4, 0.05, 0.55), 0.17),
    "projection": Lesson(inverse.projection, 96, 1, 1, (0.45, 0.05, 0.5), 0.08),
}


@functools.partial(jax.jit, static_argnums=(0, 2))
def _generate(kind: Callable, keys: jax.Array, size: int) -> jax.Array:
    return jax.vmap(lambda key: kind(key, size))(keys).astype(jnp.float16)


def pool(key: jax.Array, count: int, size: int) -> jax.Array:
    """`count` scenes of each kind, as (3, count, size, size, 3)."""
    chunks = jax.random.split(key, (len(_KINDS), max(count // 128, 1), min(count, 128)))
    pairs = zip(_KINDS, chunks, strict=True)
    return jnp.stack(
        [jnp.concatenate([_generate(kind, k, size) for k in keys]) for kind, keys in pairs]
    )


def _window(key: jax.Array, pool: jax.Array, shares: tuple[float, ...], side: int) -> jax.Array:
    """A random part (3, side, side) of a scene, at times halved in size, turned and recoloured."""
    draw, size = fields.Draws(key), pool.shape[2]
    kind = jnp.sum(draw.uniform() > jnp.array(shares[:-1]).cumsum())
    scene = jnp.moveaxis(pool[kind, draw.index(pool.shape[1])], -1, 0).astype(float)
    corner = 0, draw.index(size - side + 1), draw.index(size - side + 1)
    part = jax.lax.dynamic_slice(scene, corner, (3, side, side))
    # A whole section shows its outline, which is what aliases.
    whole = jax.image.resize(scene, part.shape, "lanczos3").clip(0)
    window = jnp.where(draw.chance(jnp.where(kind == 2, 0.5, 0.12)), whole, part)
    window = jnp.where(draw.chance(0.5), window, window.swapaxes(1, 2))
    window = jnp.where(draw.chance(0.5), window, window[:, ::-1])
    return jnp.roll(jnp.where(draw.chance(0.5), window, window[..., ::-1]), draw.index(3), 0)


def _channels(key: jax.Array, pool: jax.Array, lesson: Lesson) -> jax.Array:
    """Related channels, as colours are; or unrelated, complex, or planes that drift and flicker."""
    draw, count = fields.Draws(key), lesson.channels
    own = _window(draw.key(), pool, lesson.shares, lesson.side)
    if count == 1:
        return own[0, ..., None]
    mixtures = jax.nn.softmax(draw.log_uniform(0.05, 2) * draw.normal(count, 3))
    steps = draw.normal(2, count, 1, 1).cumsum(1) * draw.chance(0.6) * draw.log_uniform(0.03, 0.7)
    shift = (fields.frequencies(lesson.side).conj() * (steps[0] + 1j * steps[1])).real
    planes = fields.filtered(jnp.tensordot(mixtures, own, 1), jnp.exp(2j * jnp.pi * shift)).clip(0)
    image = own if count == 3 else planes
    other = _window(draw.key(), pool, lesson.shares, lesson.side)
    unrelated = jnp.stack([own[0], other[0], own[1].T, other[1].T, own[2, ::-1], other[2, ::-1]])
    is_unrelated = draw.chance(0.25) & (jnp.arange(count) >= draw.index(count))
    image = jnp.where(is_unrelated[:, None, None], unrelated[:count], image)
    phase = scenes.smooth_phase(draw.key(), lesson.side)
    pair = own[0] * jnp.stack([jnp.cos(phase), jnp.sin(phase)])
    return jnp.moveaxis(jnp.where(draw.chance(0.08), image.at[:2].set(pair), image), 0, -1)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _examples(key: jax.Array, pool: jax.Array, lesson: Lesson, batch_size: int) -> Example:
    def one(key: jax.Array) -> Example:
        scene_key, problem_key = jax.random.split(key)
        return lesson.simulate(problem_key, _channels(scene_key, pool, lesson))

    examples = jax.vmap(one)(jax.random.split(key, batch_size * lesson.windows))
    return jax.tree.map(lambda leaf: leaf.reshape(batch_size, -1, *leaf.shape[1:]), examples)


@functools.partial(jax.jit, static_argnums=(2, 3))
def batch(
    seed: int, pool: jax.Array, batch_size: int, largest_side: int
) -> tuple[Batch, dict[str, Example]]:
    """Each example holds windows of every lesson. The `Batch` of its first gives their count."""
    keys = jax.random.split(jax.random.key(seed), len(LESSONS))
    lessons = {
        name: _examples(key, pool, each._replace(side=min(each.side, largest_side)), batch_size)
        for key, (name, each) in zip(keys, LESSONS.items(), strict=True)
    }
    return Batch(jax.tree.map(lambda leaf: leaf[:, 0], lessons["grey"][0])), lessons


@dataclasses.dataclass(frozen=True)
class Pretraining(methods.Method):
    """The mean logarithm of the error, so that easy and hard problems count alike.

    The spread is the scale of a Laplace distribution of the error, fitted by its likelihood.
    """

    def loss(  # type: ignore[override]
        self, net: Net, key: jax.Array, _: Observation, lessons: dict[str, Example]
    ) -> jax.Array:
        def log_error(observation: Observation, clean: jax.Array, weights: jax.Array) -> jax.Array:
            image, spread = net.with_spread(observation)
            # Without a floor, blank windows would rule the loss.
            floor = 0.02 * observation.noise_variance + 1e-7
            least = 0.05 * jnp.sqrt(floor)
            ratios = (abs(jax.lax.stop_gradient(image) - clean) + least) / (spread + least)
            surprise = jnp.mean(weights * (ratios - jnp.log(ratios)))
            error = jnp.mean(weights * (image - clean) ** 2)
            return jnp.log(error + floor) + _SPREAD_WEIGHT * surprise

        return sum(
            (
                LESSONS[name].weight * jax.vmap(log_error)(*each).mean()
                for name, each in lessons.items()
            ),
            jnp.zeros(()),
        )
