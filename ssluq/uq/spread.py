"""Where an estimator errs: its bootstrap errors, pooled by regression on what the result shows.

Pooling over entries and observations replaces a hundred network passes for each image with
none, and keeps what the raw bootstrap averages away: which entries were measured.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import slice_in_dim

from ssluq import fft
from ssluq.linalg import divide
from ssluq.observation import Observation
from ssluq.operators import Operator
from ssluq.operators.convolution import Blur

# The scales, in pixels, over which edges and texture are gathered.
_WIDTHS = (1.0, 2.5, 7.0)


def smooth(x: jax.Array, *widths: float) -> jax.Array:
    """Circular Gaussian means of non-negative values, one for each width on a new first axis."""
    sizes = x.shape[:2]
    frequencies = [*map(np.fft.fftfreq, sizes[:-1]), np.fft.rfftfreq(sizes[-1])]
    radius = sum(f**2 for f in np.meshgrid(*frequencies, indexing="ij"))
    transfers = np.exp(-2 * np.pi**2 * np.multiply.outer(np.square(widths), radius))
    spectrum = fft.rfftn(x, range(len(sizes)))
    filtered = jnp.expand_dims(transfers, range(3, x.ndim + 1)) * spectrum
    return jnp.maximum(fft.irfftn(filtered, sizes, range(1, len(sizes) + 1)), 0)


def _edges(x: jax.Array) -> jax.Array:
    """The squared differences between each pixel and its neighbours."""
    energy = jnp.zeros_like(x)
    for axis in range(min(x.ndim, 2)):
        halo = [(1, 1) if other == axis else (0, 0) for other in range(x.ndim)]
        steps = jnp.diff(jnp.pad(x, halo, "wrap" if x.ndim == 1 else "edge"), axis=axis) ** 2
        energy += slice_in_dim(steps, 1, None, axis=axis) + slice_in_dim(steps, 0, -1, axis=axis)
    return energy.mean(tuple(range(2, x.ndim)), keepdims=True)


def _measured(operator: Operator) -> jax.Array:
    """How fully each entry is measured. For a blur, the share of its light that is collected."""
    if isinstance(operator, Blur):
        collected = operator.adjoint(jnp.ones(operator.output_shape))
        return jnp.clip(
            divide(collected * operator.factor**operator.kernel.ndim, operator.kernel.sum()), 0, 1
        )
    return operator.leverage


def features(observation: Observation, estimate: jax.Array) -> jax.Array:
    """Non-negative predictors of the size of the error, on a new last axis.

    Each measure of noise or detail appears three times: for measured entries, for unmeasured
    ones, and for unmeasured ones whose neighbours are unmeasured too.
    """
    edges = _edges(estimate)
    if observation.y.shape == estimate.shape:
        noise = observation.noise.std(estimate)
    else:
        noise = jnp.sqrt(observation.noise_variance)
    detail = [jnp.sqrt(energy) for energy in (edges, *smooth(edges, *_WIDTHS))]
    sizes = jnp.stack(jnp.broadcast_arrays(jnp.ones_like(estimate), noise, *detail), -1)
    sizes *= jnp.asarray(observation.operator.field_of_view)[..., None]
    if observation.operator.complete:
        return sizes
    missing = 1 - _measured(observation.operator)
    places = 1 - missing, missing, missing * smooth(missing, 1.5)[0] ** 3
    return jnp.concatenate([place[..., None] * sizes for place in places], -1)


def fit(features: jax.Array, errors: jax.Array, iterations: int = 20) -> jax.Array:
    """Weights w ≥ 0 for which `features @ w` is the likeliest Laplace scale of the errors."""
    features, sizes = features.reshape(errors.size, -1), jnp.abs(errors).ravel()
    # The floor stops a run of exact zeros from drawing all the weight to itself.
    sizes += 1e-3 * sizes.mean()

    def update(_: int, weights: jax.Array) -> jax.Array:
        inverse = divide(1.0, features @ weights)
        return weights * divide((sizes * inverse * inverse) @ features, inverse @ features)

    start = divide(sizes.mean(), features.mean(0) * features.shape[1])
    return jax.lax.fori_loop(0, iterations, update, start)
