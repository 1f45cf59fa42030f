"""What one training step sees: which scenes, through which problems, and the loss over them."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from tqdm.auto import tqdm

from experiments.pretraining import inverse, pixels
from experiments.pretraining.pixels import Example
from ssluq import Batch, Observation, methods
from ssluq.data import scenes
from ssluq.data.scenes import fields
from ssluq.networks import Net

_KINDS = scenes.photograph, scenes.micrograph, scenes.section
_SPREAD_WEIGHT = 0.1


class Lesson(NamedTuple):
    """One kind of problem, on windows of one size.

    Attributes:
      shares: Of photographs, micrographs and sections among the windows.
      windows: Their number in each example of a batch.
      weight: Its share of the loss.
    """

    simulate: Callable[[jax.Array, jax.Array], Example]
    channels: int
    shares: tuple[float, float, float]
    side: int
    windows: int
    weight: float


GREY = functools.partial(Lesson, pixels.denoising, 1, (0.65, 0.28, 0.07))
COLOUR = functools.partial(Lesson, pixels.denoising, 3, (0.65, 0.28, 0.07))
STACK = functools.partial(Lesson, pixels.denoising, 6, (0.35, 0.5, 0.15))
BLUR = functools.partial(Lesson, inverse.deblurring, 1, (0.6, 0.35, 0.05))
MRI = functools.partial(Lesson, inverse.mri, 1, (0.4, 0.05, 0.55))
PROJECTION = functools.partial(Lesson, inverse.projection, 1, (0.45, 0.05, 0.5))


@functools.partial(jax.jit, static_argnums=(0, 2))
def _generate(kind: Callable, keys: jax.Array, size: int) -> jax.Array:
    at_once = None if jax.default_backend() == "cpu" else len(keys)
    return jax.lax.map(lambda key: kind(key, size).astype(jnp.float16), keys, batch_size=at_once)


def pool(key: jax.Array, count: int, size: int) -> jax.Array:
    """`count` scenes of each kind, as (3, count, size, size, 3)."""
    chunks = jax.random.split(key, (len(_KINDS), max(count // 128, 1), min(count, 128)))
    pairs = tqdm(zip(_KINDS, chunks, strict=True), "scenes", len(_KINDS), unit="kind")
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


def batch(
    seed: int, pool: jax.Array, batch_size: int, lessons: Sequence[Lesson]
) -> tuple[Batch, list[tuple[np.ndarray, Example]]]:
    """Each example holds windows of every lesson. The `Batch` of its first gives their count."""
    keys = jax.random.split(jax.random.key(seed), len(lessons))
    parts = [
        (np.full(batch_size, lesson.weight, np.float32), _examples(key, pool, lesson, batch_size))
        for key, lesson in zip(keys, lessons, strict=True)
    ]
    return Batch(_firsts(parts[0][1][0])), parts


@jax.jit
def _firsts(windows: Observation) -> Observation:
    return jax.tree.map(lambda leaf: leaf[:, 0], windows)


@dataclasses.dataclass(frozen=True)
class Pretraining(methods.Method):
    """The mean logarithm of the error, so that easy and hard problems count alike.

    The spread is the scale of a Laplace distribution of the error, fitted by its likelihood.
    """

    def loss(  # type: ignore[override]
        self, net: Net, key: jax.Array, _: Observation, lessons: list[tuple[jax.Array, Example]]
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

        means = [weight * jax.vmap(log_error)(*windows).mean() for weight, windows in lessons]
        return jnp.stack(means).sum()
