"""Cartesian MRI that samples whole lines, in the form that is cheapest to train on."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike

from ssluq.linalg import full_precision
from ssluq.operators.base import Array, IllConditioned, Inverse, Operator
from ssluq.operators.fourier import to_complex, to_real


class Lines(IllConditioned):
    """Multi-coil MRI after the inverse transform along the readout.

    Each readout position is then a problem of its own, so a network can train on strips, and the
    remaining transform is one small real product. Measurements are (readout, lines, coils, 2).

    Attributes:
      maps: The coil sensitivities, (readout, coils, 2, phase encode).
      transform: The sampled rows of the centred Fourier transform, as a real matrix.
      outer: The lines that may be hidden. The few at the centre hold most of the energy.
      transposed: Whether the readout is the image's second axis.
    """

    maps: Array
    transform: Array
    outer: Array
    transposed: bool = struct.field(pytree_node=False)

    @property
    def output_shape(self) -> tuple[int, ...]:
        readout, coils = self.maps.shape[-4:-2]
        return readout, self.outer.shape[-1], coils, 2

    @property
    def norm(self) -> ArrayLike:
        return jnp.sqrt(jnp.square(self.maps).sum((1, 2)).max())

    @property
    def field_of_view(self) -> ArrayLike:
        return self._oriented(jnp.any(self.maps != 0, axis=(1, 2))[..., None])

    @property
    def leverage(self) -> jax.Array:
        share = self.support[0, :, 0, 0].sum() / self.maps.shape[-1]
        return jnp.full(self.shape, share)

    @property
    def split_shape(self) -> tuple[int, ...]:
        return 1, self.outer.shape[-1], 1, 1

    def split(self, key: jax.Array, share: ArrayLike) -> jax.Array:
        return Operator.split(self.restrict(self.outer[None, :, None, None]), key, share)

    def strip(self, rows: slice) -> "Lines":
        """The operator of some readout positions."""
        maps = self.maps[rows]
        sizes = (len(maps), maps.shape[-1])[:: -1 if self.transposed else 1]
        return self.replace(maps=maps, shape=(*sizes, 2))

    def _oriented(self, x: Any) -> Any:
        return x.swapaxes(0, 1) if self.transposed else x

    def _encode(self, x: jax.Array) -> jax.Array:
        (a, b), x = jnp.moveaxis(self.maps, 2, 0), self._oriented(x)[:, None]
        real, imaginary = x[..., 0], x[..., 1]
        return (
            jnp.concatenate([a * real - b * imaginary, a * imaginary + b * real], -1)
            @ self.transform
        )

    def _decode(self, lines: jax.Array) -> jax.Array:
        (a, b), (real, imaginary) = (
            jnp.moveaxis(self.maps, 2, 0),
            jnp.split(lines @ self.transform.T, 2, -1),
        )
        parts = (a * real + b * imaginary).sum(1), (a * imaginary - b * real).sum(1)
        return self._oriented(jnp.stack(parts, -1))

    @full_precision()
    def measure(self, x: jax.Array) -> jax.Array:
        lines = self._encode(x)
        return lines.reshape(*lines.shape[:2], -1, 2).swapaxes(1, 2)

    @full_precision()
    def adjoint(self, y: jax.Array) -> jax.Array:
        return self._decode(self.masked(y).swapaxes(1, 2).reshape(len(y), y.shape[2], -1))

    @full_precision()
    def inverse(self, damping: ArrayLike) -> Inverse:
        """Exact, by one small matrix for each readout position."""
        size, kept = self.maps.shape[-1], self.support[0, :, 0, 0]
        fourier = kept * jax.lax.complex(self.transform[:size, ::2], self.transform[:size, 1::2])
        aliases = fourier.conj() @ fourier.T

        def invert(maps: jax.Array) -> jax.Array:
            maps = jax.lax.complex(maps[:, 0], maps[:, 1])
            return jnp.linalg.inv(aliases * (maps.conj().T @ maps) + damping * jnp.eye(size))

        return jax.tree_util.Partial(_by_matrices, jax.lax.map(invert, self.maps))


def _by_matrices(matrices: jax.Array, A: Operator, y: jax.Array) -> jax.Array:
    assert isinstance(A, Lines)
    rows = to_complex(A._oriented(A.adjoint(y)))
    return A._oriented(to_real(jnp.sum(matrices * rows[:, None], -1)))


def as_lines(
    kspace: np.ndarray, maps: np.ndarray, mask: np.ndarray
) -> tuple[np.ndarray, Lines] | None:
    """The complex measurements and their operator, or None unless `mask` is of whole lines.

    `kspace` and `maps` are complex (height, width, coils). The noise stays white.
    """
    transposed = not (mask == mask[0]).all()
    shape = (*mask.shape, 2)
    if transposed:
        kspace, maps, mask = (array.swapaxes(0, 1) for array in (kspace, maps, mask))
    if not (mask == mask[0]).all():
        return None
    positions = np.arange(mask.shape[1]) - mask.shape[1] // 2
    fourier = np.exp(-2j * np.pi * np.outer(positions, positions[mask[0]]) / len(positions))
    fourier = np.vstack([fourier, 1j * fourier]) / np.sqrt(len(positions))
    operator = Lines(
        np.stack([maps.real, maps.imag], -1).transpose(0, 2, 3, 1).astype(np.float32, order="C"),
        fourier.astype(np.complex64).view(np.float32),
        np.abs(positions[mask[0]]) > len(positions) // 48,
        transposed,
        shape=shape,
    )
    lines = np.fft.ifftshift(kspace[:, mask[0]], 0)
    return np.fft.fftshift(np.fft.ifft(lines, axis=0, norm="ortho"), 0), operator


def as_kspace(lines: np.ndarray, operator: Lines, mask: np.ndarray) -> np.ndarray:
    """The inverse of `as_lines`, with zeros at the lines that were not sampled."""
    mask = operator._oriented(mask)
    kspace = np.zeros((*mask.shape, lines.shape[-1]), lines.dtype)
    transformed = np.fft.fft(np.fft.ifftshift(lines, 0), axis=0, norm="ortho")
    kspace[:, mask[0]] = np.fft.fftshift(transformed, 0)
    return operator._oriented(kspace)
