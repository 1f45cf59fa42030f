"""The linear measurement operator A."""

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike

from ssluq import least_squares, linalg, require, settings
from ssluq.grid import Grid
from ssluq.groups import Group

# Operators that are built for each training step hold NumPy arrays, which are quicker to make.
Array = jax.Array | np.ndarray
Footprint = Literal["pixel", "neighbourhood", "image"]
Inverse = Callable[["Operator", jax.Array], jax.Array]

_INVERSE_STEPS = 20
_DERIVED_FROM_MEASURE = (
    *("adjoint", "normal", "pinv", "backprojection", "inverse", "interpolate"),
    *("norm", "output_shape", "complete", "leverage", "footprint"),
)


class Operator(struct.PyTreeNode):
    """A linear map from signals to measurements, some of which may be missing.

    A subclass defines `measure`. Everything else is derived from it, and may be overridden
    with a faster form.

    Attributes:
      shape: The shape of a signal: by default (n,), (height, width) or (height, width, channels).
      mask: Which entries are measured. It broadcasts against the measurements.
      layout: The `grid`, where it is not that default.
    """

    shape: tuple[int, ...] = struct.field(pytree_node=False, kw_only=True)
    mask: ArrayLike = struct.field(default=True, kw_only=True)
    layout: Grid | None = struct.field(pytree_node=False, default=None, kw_only=True)

    backprojection_steps: ClassVar[int] = 3
    # Enough for a condition number of 1,000, at any size.
    solve_steps: ClassVar[int] = 10_000

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        settings.require_fields(cls)
        if "measure" in vars(cls):
            # A parent's fast forms hold only for the `measure` that it has too.
            parents = [vars(parent) for parent in cls.__mro__[1:]]
            for name in sorted(set(_DERIVED_FROM_MEASURE) - set(vars(cls))):
                if "measure" in next(parent for parent in parents if name in parent):
                    setattr(cls, name, vars(Operator)[name])

    def __post_init__(self) -> None:
        # The default has one form, so that equal operators can share a batch and a program.
        if self.layout is not None and Grid.of(self.shape, self.layout) == Grid.of(self.shape):
            object.__setattr__(self, "layout", None)

    @functools.cached_property
    def grid(self) -> Grid:
        """What the axes of a signal mean."""
        return Grid.of(self.shape, self.layout)

    @property
    def output_grid(self) -> Grid:
        """That of the measurements: `grid` if they have as many axes, else the default."""
        shape = self.output_shape
        return self.grid if len(shape) == len(self.shape) else Grid.of(shape)

    def measure(self, x: jax.Array) -> jax.Array:
        """Every entry that could be measured, whatever the mask."""
        raise NotImplementedError

    def __call__(self, x: jax.Array) -> jax.Array:
        """Ax, with zeros at the entries that are not measured."""
        y = self.measure(require.real("the signal", x, self.shape))
        y = require.real("the result of measure", y)
        return jnp.where(require.mask("the operator's mask", self.mask, y.shape), y, 0)

    def masked(self, y: jax.Array) -> jax.Array:
        """Measurements as floats, with zeros at the entries that are not measured."""
        return jnp.where(self.mask, require.real("y", y, self.output_shape), 0)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return jax.eval_shape(lambda: self.measure(jnp.zeros(self.shape))).shape

    @property
    def support(self) -> jax.Array:
        """True at the measured entries. Noise, probes and counts all follow it."""
        return jnp.broadcast_to(self.mask, self.output_shape)

    @property
    def norm(self) -> ArrayLike:
        """An upper bound on the largest singular value. Override it to save its estimation."""
        # With no mask, every split of a batch shares one estimate.
        return jax.lax.stop_gradient(self.replace(mask=True).measured_norm())

    def measured_norm(self) -> jax.Array:
        """The largest singular value by power iteration, with a margin for its slow approach."""

        def step(_: int, x: jax.Array) -> jax.Array:
            return self.normal(linalg.divide(x, jnp.linalg.norm(x)))

        x = jax.lax.fori_loop(0, 50, step, jax.random.normal(jax.random.key(0), self.shape))
        return 1.03 * jnp.sqrt(jnp.linalg.norm(x))

    @property
    def complete(self) -> bool:
        """Whether every entry of x is known, at trace time, to be measured directly."""
        return False

    @property
    def footprint(self) -> Footprint:
        """How much of x one measurement depends on."""
        return "image"

    @property
    def field_of_view(self) -> ArrayLike:
        """Where x may be non-zero. Cropped coil maps, for one, declare the rest to be empty."""
        return True

    @property
    def leverage(self) -> jax.Array:
        """Roughly how fully each entry of x is measured, from 0 to 1: the diagonal of A†A."""
        signs = jax.random.rademacher(jax.random.key(0), self.shape, float)
        share = jnp.sum(self(signs) ** 2) / (signs.size * jnp.square(self.norm))
        return jnp.full(self.shape, jnp.minimum(share, 1))

    def adjoint(self, y: jax.Array) -> jax.Array:
        """Aᵀy."""
        y = jnp.asarray(require.real("y", y, self.output_shape))
        return jax.linear_transpose(self, jax.ShapeDtypeStruct(self.shape, y.dtype))(y)[0]

    def normal(self, x: jax.Array) -> jax.Array:
        """AᵀAx."""
        return self.adjoint(self(x))

    def pinv(self, y: jax.Array, damping: ArrayLike = 0.0) -> jax.Array:
        """(AᵀA + damping·I)⁺Aᵀy: the pseudoinverse A†y when the damping is zero."""
        solution = self.solve(y, damping)
        if require.is_known(solution.residual) and not solution.converged:
            warnings.warn(f"pinv: {solution.message}", RuntimeWarning, stacklevel=2)
        return solution.x

    def solve(
        self, y: jax.Array, damping: ArrayLike = 0.0, steps: int | None = None
    ) -> least_squares.Solution:
        """`pinv` by iteration, as `.x`, with `.converged`, `.residual`, `.steps` and `.message`."""
        steps = self.solve_steps if steps is None else steps
        return least_squares.solve(self, self.adjoint, self.masked(y), damping, steps)

    def backprojection(self, damping: ArrayLike) -> linalg.LinearMap:
        """A cheap and stable linear stand-in for `pinv`, for repeated use inside a network."""
        top, steps = jnp.square(self.norm), self.backprojection_steps
        return lambda y: linalg.chebyshev(
            lambda x: self.normal(x) + damping * x,
            self.adjoint(y),
            jnp.maximum(damping, 1.5 * top / steps**2),
            damping + top,
            steps,
        )

    def inverse(self, damping: ArrayLike) -> Inverse:
        """Nearly `pinv`, but exactly linear in y, and prepared once for many of them.

        It is a pytree, and is called as `inverse(operator, y)`.
        """
        return jax.tree_util.Partial(_by_polynomial, damping)

    def interpolate(self, y: jax.Array) -> jax.Array:
        """A smooth image that explains y, where the operator has one. Else the backprojection."""
        return self.backprojection(0.0)(y)

    @property
    def noise_gain(self) -> ArrayLike:
        """About how much A† multiplies the variance of white noise, on average over x."""
        if self.complete:
            return 1.0
        probes = jax.random.rademacher(jax.random.key(0), (4, *self.output_shape), float)
        return jnp.mean(jax.vmap(self.pinv)(probes) ** 2)

    def restrict(self, keep: ArrayLike) -> "Operator":
        """The operator that measures only the entries of `keep`. Shapes do not change."""
        keep = require.mask("the mask", keep, self.output_shape)
        return self.replace(mask=jnp.logical_and(self.mask, keep))

    @property
    def split_shape(self) -> tuple[int, ...]:
        """The measurements' shape, with 1 on the axes whose entries are hidden together."""
        grid = self.output_grid
        return grid.sizes(self.output_shape) + (1,) * len(grid.channels)

    def split(self, key: jax.Array, share: ArrayLike) -> jax.Array:
        """A random `share` of the measured entries, and at least one, to hide from a network."""
        ranks = jnp.where(self.mask, jax.random.uniform(key, self.split_shape), jnp.inf)
        return (ranks <= jnp.maximum(share, ranks.min())) & self.mask

    def part(self, index: ArrayLike, parts: int) -> jax.Array:
        """Part `index` of a fixed partition of the measured entries into interleaved parts."""
        indices = jnp.indices(self.split_shape)[: self.output_grid.rank]
        # Offsetting each axis by about √parts times the last spreads a part evenly.
        offset = math.isqrt(parts) + (parts > 4)
        position = sum((offset**axis % parts or 1) * each for axis, each in enumerate(indices))
        return jnp.logical_and(position % parts == index, self.mask)

    def after(self, group: Group, key: jax.Array) -> "Operator":
        """AT, for the element T of `group` that `key` names."""
        return _Transformed(self, group, key, shape=self.shape, mask=self.mask, layout=self.layout)


def _by_polynomial(damping: ArrayLike, A: Operator, y: jax.Array) -> jax.Array:
    top = jnp.square(A.norm)
    damping = jnp.maximum(damping, 1.5 * top / _INVERSE_STEPS**2)
    return linalg.chebyshev(
        lambda x: A.normal(x) + damping * x,
        A.adjoint(y),
        damping,
        damping + top,
        _INVERSE_STEPS,
        unroll=False,
    )


class IllConditioned(Operator):
    """An operator whose solves, as a rule, do not converge without damping."""

    backprojection_steps: ClassVar[int] = 6
    solve_steps: ClassVar[int] = 100


class _Transformed(Operator):
    inner: Operator
    group: Group
    key: jax.Array

    @property
    def _restricted(self) -> Operator:
        return self.inner.restrict(self.mask)

    def _moved_back(self, x: jax.Array) -> jax.Array:
        return self.group.invert(self.key, x, self.grid)

    @property
    def norm(self) -> ArrayLike:
        return self.inner.norm

    @property
    def complete(self) -> bool:
        return self._restricted.complete

    @property
    def footprint(self) -> Footprint:
        return self.inner.footprint

    @property
    def split_shape(self) -> tuple[int, ...]:
        return self.inner.split_shape

    @property
    def field_of_view(self) -> ArrayLike:
        return self._moved_back(jnp.ones(self.shape) * self.inner.field_of_view)

    def split(self, key: jax.Array, share: ArrayLike) -> jax.Array:
        return self._restricted.split(key, share)

    def measure(self, x: jax.Array) -> jax.Array:
        return self.inner.measure(self.group.apply(self.key, x, self.grid))

    def adjoint(self, y: jax.Array) -> jax.Array:
        return self._moved_back(self._restricted.adjoint(y))

    def pinv(self, y: jax.Array, damping: ArrayLike = 0.0) -> jax.Array:
        return self._moved_back(self._restricted.pinv(y, damping))

    def solve(
        self, y: jax.Array, damping: ArrayLike = 0.0, steps: int | None = None
    ) -> least_squares.Solution:
        solution = self._restricted.solve(y, damping, steps)
        return solution._replace(x=self._moved_back(solution.x))

    def backprojection(self, damping: ArrayLike) -> linalg.LinearMap:
        backproject = self._restricted.backprojection(damping)
        return lambda y: self._moved_back(backproject(y))

    def interpolate(self, y: jax.Array) -> jax.Array:
        return self._moved_back(self._restricted.interpolate(y))
