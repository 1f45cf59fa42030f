"""Random fields and filters on a square that wraps around, from which scenes are made."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ssluq import fft


class Draws:
    """Random numbers from one key. Make one inside each function, which then stays pure."""

    def __init__(self, key: jax.Array) -> None:
        self._keys: Iterator[jax.Array] = iter(jax.random.split(key, 16))
        # One call compiles far sooner than one for each of a function's many scalars.
        self._uniforms: Iterator[jax.Array] = iter(jax.random.uniform(self.key(), (64,)))

    def key(self) -> jax.Array:
        return next(self._keys)

    def uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0) -> jax.Array:
        return low + (high - low) * next(self._uniforms)  # type: ignore[operator]

    def log_uniform(self, low: ArrayLike, high: ArrayLike) -> jax.Array:
        return jnp.exp(self.uniform(jnp.log(low), jnp.log(high)))

    def chance(self, probability: ArrayLike) -> jax.Array:
        return self.uniform() < probability

    def index(self, count: int) -> jax.Array:
        return self.uniform(0, count).astype(int) % count

    def normal(self, *shape: int) -> jax.Array:
        return jax.random.normal(self.key(), shape)

    def direction(self) -> jax.Array:
        """A complex number of length one. Built things often lie along the axes."""
        upright = self.index(4) / 4 + self.uniform(-0.01, 0.01)
        return jnp.exp(2j * jnp.pi * jnp.where(self.chance(0.25), upright, self.uniform()))


def positions(size: int) -> jax.Array:
    """The pixels as complex numbers, with zero in the middle."""
    line = jnp.arange(size) - size // 2
    return line[:, None] + 1j * line


def frequencies(size: int) -> jax.Array:
    """Those of a real transform, as complex numbers in cycles a pixel."""
    return jnp.fft.fftfreq(size)[:, None] + 1j * jnp.fft.rfftfreq(size)


def filtered(image: jax.Array, transfer: jax.Array) -> jax.Array:
    """Filters the last two axes."""
    axes = image.ndim - 2, image.ndim - 1
    return fft.irfftn(transfer * fft.rfftn(image, axes), image.shape[-2:], axes)


def blurred(image: jax.Array, width: ArrayLike) -> jax.Array:
    return filtered(image, jnp.exp(-2 * (jnp.pi * width * abs(frequencies(image.shape[-1]))) ** 2))


def standardised(field: jax.Array) -> jax.Array:
    field -= field.mean((-2, -1), keepdims=True)
    return field / (field.std((-2, -1), keepdims=True) + 1e-12)


def smooth(white: jax.Array, length: ArrayLike, exponent: jax.Array | float = 3.0) -> jax.Array:
    """A field of unit variance, whose amplitude falls as a power of frequency beyond 1/length."""
    transfer = (1 + (length * abs(frequencies(white.shape[-1]))) ** 2) ** (-exponent / 2)
    return standardised(filtered(white, transfer))


def warped(image: jax.Array, where: jax.Array) -> jax.Array:
    """The image at complex positions, interpolated linearly."""
    return jax.scipy.ndimage.map_coordinates(image, [where.real, where.imag], 1, mode="wrap")


def texture(key: jax.Array, size: int) -> jax.Array:
    """Of unit variance: clouds, grain, fibres, veins, stripes or a lattice, uneven and bent."""
    draw = Draws(key)
    white, turn = draw.normal(4, size, size), draw.direction()
    along = frequencies(size) * turn
    stretch = jnp.where(draw.chance(0.5), draw.log_uniform(1.5, 12), 1)
    radius = jnp.hypot(along.real * stretch, along.imag)
    length, exponent = draw.log_uniform(3, 150), draw.uniform(0.7, 2.2)
    field = standardised(filtered(white[0], (1 + (length * radius) ** 2) ** (-exponent / 2)))
    down, across, patches = smooth(white[1:], draw.log_uniform(60, 400))
    bend = draw.log_uniform(0.3, 20) * (down + 1j * across)
    field = warped(field, jnp.where(draw.chance(0.4), bend, 0) + positions(size))

    place = (positions(size) + bend) * turn / draw.log_uniform(3, 40)
    place /= 1 + draw.uniform(-0.8, 0.8) * (positions(size) * draw.direction()).real / size
    second = jnp.where(draw.chance(0.4), draw.uniform(0.3, 1), 0)
    waves = jnp.sin(2 * jnp.pi * place.real + draw.log_uniform(0.02, 1.5) * field)
    waves += second * jnp.sin(2 * jnp.pi * place.imag * draw.log_uniform(0.4, 1))
    field = jnp.where(draw.chance(0.15), 1.4 * waves, field)

    steepness, cut = draw.log_uniform(0.7, 4), draw.uniform(-1.3, 1.3)
    forms = jnp.stack([field, field, jnp.tanh(steepness * (field - cut)), abs(field - cut) ** 0.7])
    return standardised(
        standardised(forms[draw.index(4)]) * jnp.exp(draw.uniform(0, 0.7) * patches)
    )
