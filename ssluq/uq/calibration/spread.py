"""Step 3: the local scale s of the error, by regression on what a reconstruction shows.

Pooling over entries and observations replaces a hundred network passes for each image with
none, and keeps what the raw bootstrap averages away: which entries were measured.
"""

import chex
import jax
import jax.numpy as jnp
from jax.lax import slice_in_dim

from ssluq.grid import Grid
from ssluq.linalg import divide
from ssluq.observation import Batch, Observation
from ssluq.operators import Operator
from ssluq.operators.convolution import Blur
from ssluq.uq.calibration.fourier import smooth

# The scales, in pixels, over which edges and texture are gathered.
_WIDTHS = (2.5, 7.0)
_MOST_ENTRIES = 2**19


def _edges(x: jax.Array, grid: Grid) -> jax.Array:
    """The squared differences between each pixel and its neighbours."""
    energy = jnp.zeros_like(x)
    for axis in grid.extent:
        halo = [(1, 1) if other == axis else (0, 0) for other in range(x.ndim)]
        steps = jnp.diff(jnp.pad(x, halo, "edge"), axis=axis) ** 2
        energy += slice_in_dim(steps, 1, None, axis=axis) + slice_in_dim(steps, 0, -1, axis=axis)
    return energy.mean(grid.channels, keepdims=True)


def _measured(operator: Operator) -> jax.Array:
    """How fully each entry is measured. For a blur, the share of its light that is collected."""
    if isinstance(operator, Blur):
        collected = operator.adjoint(jnp.ones(operator.output_shape))
        return jnp.clip(
            divide(collected * operator.factor ** len(operator.grid.space), operator.kernel.sum()),
            0,
            1,
        )
    return operator.leverage


def noise_level(observation: Observation, estimate: jax.Array) -> jax.Array:
    """σ at each entry of x, or its mean where the measurements are no image."""
    if observation.y.shape == estimate.shape:
        return observation.noise.std(estimate)
    return jnp.sqrt(observation.noise_variance)


def features(observation: Observation, estimate: jax.Array) -> jax.Array:
    """Non-negative predictors of the size of the error, on a new last axis.

    Each measure of noise or detail appears three times: for measured entries, for unmeasured
    ones, and for unmeasured ones whose neighbours are unmeasured too.
    """
    operator, grid = observation.operator, observation.operator.grid
    edges = _edges(estimate, grid)
    noise = noise_level(observation, estimate)
    detail = [jnp.sqrt(energy) for energy in (edges, *smooth(edges, grid, *_WIDTHS))]
    sizes = jnp.stack(jnp.broadcast_arrays(jnp.ones_like(estimate), noise, *detail), -1)
    sizes *= jnp.asarray(operator.field_of_view)[..., None]
    if operator.complete:
        return sizes
    missing = 1 - _measured(operator)
    places = 1 - missing, missing, missing * smooth(missing, grid, 1.5)[0] ** 3
    return jnp.concatenate([place[..., None] * sizes for place in places], -1)


def predict(observation: Observation, estimate: jax.Array, weights: jax.Array) -> jax.Array:
    """s. In one folder, only some files may have unmeasured pixels, and so features for them."""
    phi = features(observation, estimate)
    count = phi.shape[-1]
    if len(weights) < count:
        weights = jnp.concatenate([weights, weights, 0 * weights])
    return phi @ weights[:count]


def regress(
    observations: Batch, estimates: jax.Array, errors: jax.Array, counted: jax.Array
) -> jax.Array:
    """Weights w ≥ 0 for which s = `features @ w` is the likeliest Laplace scale of the errors."""
    chex.assert_equal_shape([estimates, errors])
    some = slice(max(_MOST_ENTRIES // errors[0].size, 1))
    phi = observations.take(some).map(
        lambda _, *pair: counted[..., None] * features(*pair),
        jax.random.key(0),
        estimates[some],
    )
    phi, sizes = phi.reshape(-1, phi.shape[-1]), jnp.abs(counted * errors[some]).ravel()
    # The floor stops a run of exact zeros from drawing all the weight to itself.
    sizes += 1e-3 * sizes.mean()

    def update(_: int, weights: jax.Array) -> jax.Array:
        inverse = divide(1.0, phi @ weights)
        return weights * divide((sizes * inverse * inverse) @ phi, inverse @ phi)

    return jax.lax.fori_loop(0, 20, update, divide(sizes.mean(), phi.mean(0) * phi.shape[1]))
