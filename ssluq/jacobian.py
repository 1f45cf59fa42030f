"""Jacobian diagonals and traces from Jacobian-vector products.

Entries that share a colour share one probe, each with a random sign. The estimate of the
diagonal is unbiased for any colouring, and exact once no output depends on two entries of one
colour: a network of radius r needs (r + 1)² probes per channel for an image of any size, and
(r + 1)³ for a volume. A `grid` says which axes are channels, and by default is `Grid.of(shape)`.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ssluq import require
from ssluq.batching import chunk_size, chunked_map
from ssluq.grid import Grid
from ssluq.linalg import LinearMap, divide, full_precision

EXACT_SIZE = 1024


@dataclasses.dataclass(frozen=True)
class Probes:
    """How to probe a Jacobian.

    Attributes:
      period: Entries this far apart in space or time share a probe. None gives every entry its
        own, which is exact for any function.
      draws: Independent sets of signs. Their disagreement measures the probing error, so two
        draws that agree establish that the result is exact.
      per_channel: Whether each channel of a pixel has its own probes, as exactness needs.
    """

    period: int | None = None
    draws: int = 2
    per_channel: bool = True

    @classmethod
    def default(cls, shape: tuple[int, ...], grid: Grid | None = None) -> "Probes":
        """Exact up to `EXACT_SIZE` entries; beyond that, two draws of about 16 probes a channel."""
        period = round(16 ** (1 / Grid.of(shape, grid).rank))
        return cls() if math.prod(shape) <= EXACT_SIZE else cls(period)

    def colours(self, shape: tuple[int, ...], grid: Grid | None = None) -> tuple[jax.Array, int]:
        """Each entry's colour, and the number of colours."""
        grid = Grid.of(shape, grid)
        cell = [min(self.period or size, size) for size in grid.sizes(shape)]
        cell += [shape[axis] if self.per_channel else 1 for axis in grid.channels]
        return jnp.ravel_multi_index(tuple(jnp.indices(shape)), cell, mode="wrap"), math.prod(cell)


class Diagonal(NamedTuple):
    """A Jacobian diagonal, and the per-entry variance that probing left in it."""

    value: jax.Array
    variance: jax.Array


def probe(
    key: jax.Array,
    form: Callable[[jax.Array], Any],
    like: jax.Array,
    probes: Probes,
    grid: Grid | None = None,
) -> Any:
    """Sums `form(v)` over each draw's probes v, and stacks the draws on a leading axis.

    With `form(v) = v * (M @ v)`, each draw is an unbiased estimate of the diagonal of M.
    """
    colours, count = probes.colours(like.shape, grid)
    chunks = jnp.arange(count).reshape(-1, chunk_size(count, like.size))

    def draw(signs: jax.Array) -> Any:
        def chunk_sum(chunk: jax.Array) -> Any:
            terms = jax.vmap(lambda colour: form(signs * (colours == colour)))(chunk)
            return jax.tree.map(lambda term: term.sum(0), terms)

        if len(chunks) == 1:
            return chunk_sum(chunks[0])
        return jax.lax.scan(
            lambda total, chunk: (jax.tree.map(jnp.add, total, chunk_sum(chunk)), None),
            jax.tree.map(jnp.zeros_like, jax.eval_shape(chunk_sum, chunks[0])),
            chunks,
        )[0]

    if count == like.size:
        return jax.tree.map(lambda total: total[None], draw(jnp.ones_like(like)))
    dtype = jnp.result_type(like)
    return jax.lax.map(draw, jax.random.rademacher(key, (probes.draws, *like.shape), dtype))


def variance_of_mean(draws: jax.Array) -> jax.Array:
    """The variance of the mean over the leading axis; zero when there is one draw."""
    return draws.var(0) / max(len(draws) - 1, 1)


@full_precision()
def diagonal(
    key: jax.Array,
    function: LinearMap,
    x: jax.Array,
    probes: Probes | None = None,
    grid: Grid | None = None,
) -> Diagonal:
    """The diagonal of the Jacobian of `function` at `x`. Its sum is the divergence."""
    x = require.real("x", x)
    value, jvp = jax.linearize(function, x)
    require.real("the function's result", value, x.shape)
    draws = probe(key, lambda v: v * jvp(v), x, probes or Probes.default(x.shape, grid), grid)
    return Diagonal(draws.mean(0), variance_of_mean(draws))


def secant(function: LinearMap, x: jax.Array, direction: jax.Array, step: ArrayLike) -> jax.Array:
    """The product of the Jacobian and `direction`, as a slope from `step` behind x to `step` ahead.

    Unlike the exact product it changes smoothly as a kink of `function` moves past x.
    """
    ahead, behind = function(x + step * direction), function(x - step * direction)
    return divide(ahead - behind, 2 * step)


def secant_step(count: ArrayLike) -> jax.Array:
    """The step, in units of σ, for SURE on `count` measurements (Deledalle et al., 1405.1164)."""
    return 2 / jnp.maximum(count, 1) ** 0.3


def radius(
    key: jax.Array, function: LinearMap, x: jax.Array, trials: int = 8, grid: Grid | None = None
) -> int:
    """The furthest that `function` carries a change at one pixel, over some random pixels.

    `Probes(radius + 1)` is then exact. A global step, such as a normalisation or a Fourier
    operator, shows up as a radius of the order of the image. Not for use under `jit`: the
    result sets a shape.
    """
    x = require.real("x", x)
    # Compiled convolutions may round in a way that reaches past their kernel.
    with jax.disable_jit():
        _, jvp = jax.linearize(function, x)
    sizes = np.array(Grid.of(x.shape, grid).sizes(x.shape))
    random, furthest = jax.random.randint(key, (trials, len(sizes)), 0, sizes), 0
    for pixel in [0 * sizes, sizes - 1, *np.asarray(random)]:
        reached = np.argwhere(jvp(jnp.zeros_like(x).at[tuple(pixel)].set(1.0)))[:, : len(sizes)]
        furthest = max(furthest, int(np.abs(reached - pixel).max(initial=0)))
    return furthest


@full_precision()
def tangent(function: LinearMap, x: jax.Array) -> LinearMap:
    """The affine map with the value and Jacobian of `function` at `x`, held as a matrix.

    Several first-order tools can then share one set of network passes.
    """
    x = require.real("x", x)
    value, jvp = jax.linearize(function, x)
    basis = jnp.eye(x.size, dtype=x.dtype).reshape(-1, *x.shape)
    columns = chunked_map(jvp, basis, value.size)
    return lambda z: value + jnp.tensordot((z - x).ravel(), columns, 1, precision="highest")
