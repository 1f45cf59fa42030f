"""3 × 3 correlations with a quarter of the products (Lavin and Gray, arXiv 1509.09308).

On each tile of 4 × 4 outputs, y = Aᵀ[(G w Gᵀ) ∘ (Bᵀ x B)]A. The sum over input channels then
is 36 matrix products, one for each entry of a transformed tile. Arrays are (batch, H, W, C).
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_TILE = 4
_SPAN = _TILE + 2
# With points this evenly sized, rounding stays near 1e-6 of the largest value.
_POINTS = 0, 0.7, -0.7, 1.5, -1.5


def _values(terms: int) -> np.ndarray:
    """From a polynomial's coefficients to its values at the points and at infinity."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


_A, _BT = _values(_TILE), np.linalg.inv(_values(_SPAN)).T
# G on both axes at once. Transformed tiles are stored by column.
_GG = np.einsum("ai,bj->baij", _values(3), _values(3)).reshape(_SPAN**2, 9)


def correlate(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """The zero-padded correlation with a kernel (3, 3, inputs, outputs)."""
    batch, height, width, _ = x.shape
    rows, columns = -(-height // _TILE), -(-width // _TILE)
    weights = (_GG.astype(x.dtype) @ kernel.reshape(9, -1)).reshape(-1, *kernel.shape[2:])
    y = (_transform(_BT, x) @ weights).reshape(_SPAN, _SPAN, batch, rows, columns, -1)
    y = _mix(_A.T, list(lax.optimization_barrier(_mix(_A.T, list(y), 4))), 2)
    return y.reshape(batch, rows * _TILE, columns * _TILE, -1)[:, :height, :width]


def kernel_gradient(x: jax.Array, cotangent: jax.Array) -> jax.Array:
    """The gradient of ⟨cotangent, correlate(x, kernel)⟩ with respect to the kernel."""
    # The input gradient transforms the cotangent by Bᵀ too, so XLA computes that once. Giving
    # it the role of x mirrors the result.
    products = jnp.einsum("kti,kto->kio", _transform(_A, x), _transform(_BT, cotangent))
    mirrored = _GG.T[::-1].astype(x.dtype)
    return (mirrored @ products.reshape(_SPAN**2, -1)).reshape(3, 3, *products.shape[1:])


def _transform(matrix: np.ndarray, x: jax.Array) -> jax.Array:
    """M x Mᵀ on each tile, with its border if M is that wide: (36, tiles, channels)."""
    has_border, (_, height, width, channels) = matrix.shape[1] > _TILE, x.shape
    # Without the barriers, XLA fuses the passes and recomputes each for every use.
    x = lax.optimization_barrier(x)
    if height % _TILE:
        x = lax.optimization_barrier(_pad(x, 1, 0, -height % _TILE))
    # The first pass adds the zero border as it goes, which saves a copy of the image.
    taps = _taps(x, 1)
    if has_border:
        taps = [_pad(taps[-1][:, :-1], 1, 1, 0), *taps, _pad(taps[0][:, 1:], 1, 0, 1)]
    x = _pad(_mix(matrix, taps, 2), 3, has_border, 3 * has_border + -width % _TILE)
    taps = [jnp.moveaxis(tap, 2, 0) for tap in _taps(lax.optimization_barrier(x), 3)]
    if has_border:
        taps = [tap[:, :, :, :-1] for tap in taps] + [tap[:, :, :, 1:] for tap in taps[:2]]
    return _mix(matrix, taps, 0).reshape(_SPAN**2, -1, channels)


def _pad(x: jax.Array, axis: int, before: int, after: int) -> jax.Array:
    return jnp.pad(x, [(int(before), after) if each == axis else (0, 0) for each in range(x.ndim)])


def _taps(x: jax.Array, axis: int) -> list[jax.Array]:
    """Entry i of every tile along `axis`, for each i."""
    tiles = x.reshape(*x.shape[:axis], -1, _TILE, *x.shape[axis + 1 :])
    return [lax.index_in_dim(tiles, i, axis + 1, keepdims=False) for i in range(_TILE)]


def _mix(matrix: np.ndarray, parts: list[jax.Array], axis: int) -> jax.Array:
    """Σⱼ matrix[i, j] · parts[j], with i along a new `axis`. It compiles to one loop."""
    shape = -1, *[1] * (parts[0].ndim - axis)
    first, *others = (
        jnp.expand_dims(part, axis) * column.reshape(shape).astype(part.dtype)
        for part, column in zip(parts, matrix.T, strict=True)
    )
    return sum(others, first)
