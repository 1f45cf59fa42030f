"""What the starting network is told of its input. Arrays are (C, H, W)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from ssluq.linalg import divide
from ssluq.networks.starting.trunk import STRIDE

_LAGS = np.kron([[1], [2], [4], [8]], [[0, 1], [1, 0], [1, 1], [1, -1]])
SPREAD_FEATURES = len(_LAGS) + 1


def planes(image: jax.Array) -> jax.Array:
    """An image (H, W) or (H, W, C) as (C, H, W), extended to a multiple of the stride."""
    image = jnp.moveaxis(jnp.atleast_3d(image), -1, 0)
    return jnp.pad(image, [(0, 0), *((0, -size % STRIDE) for size in image.shape[1:])], "edge")


def image_of(planes: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """The inverse of `planes`."""
    return jnp.moveaxis(planes[:, : shape[0], : shape[1]], 0, -1).reshape(shape)


def smoothed(x: jax.Array) -> jax.Array:
    """The binomial mean over 3 × 3."""
    x = jnp.pad(x, ((0, 0), (1, 1), (1, 1)), "edge")
    x = x[:, :-2] + 2 * x[:, 1:-1] + x[:, 2:]
    return (x[..., :-2] + 2 * x[..., 1:-1] + x[..., 2:]) / 16


def background(x: jax.Array) -> jax.Array:
    """The mean over about 20 × 20. The network sees differences from it, so no offset matters."""
    channels, height, width = x.shape
    cells = x.reshape(channels, height // STRIDE, STRIDE, width // STRIDE, STRIDE).mean((2, 4))
    return jax.image.resize(smoothed(cells), x.shape, "linear")


def filled(values: jax.Array, measured: jax.Array) -> jax.Array:
    """The mean of the nearest measured `values`, which are zero elsewhere."""
    mean = divide(values.sum((1, 2), keepdims=True), measured.sum((1, 2), keepdims=True))
    for average in (background, lambda x: smoothed(smoothed(x))):
        mean = (average(values) + 0.01 * mean) / (average(measured) + 0.01)
    return mean


def spread(matvec: Callable[[jax.Array], jax.Array], shape: tuple[int, ...]) -> jax.Array:
    """How a symmetric map spreads a pixel over its neighbours and channels, as (C, features)."""
    centre, reach = (shape[0] // 2, shape[1] // 2), _LAGS.max()
    response = jnp.atleast_3d(matvec(jnp.zeros(shape).at[centre].set(1)))
    response = jnp.pad(response, ((reach, reach), (reach, reach), (0, 0)))
    middle = np.add(centre, reach)
    peak = response[*middle]
    around = (response[*(middle + _LAGS).T] + response[*(middle - _LAGS).T]) / 2
    # Where the centre itself is barely measured, its neighbours respond more than it does.
    return jnp.concatenate([divide(around, peak).clip(-1, 1), peak[None]]).T
