"""Sets of linear functionals x ↦ ⟨w, x⟩, as the rows of a sparse matrix on the host."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage, sparse

from ssluq import require
from ssluq.errors import InputError


@dataclasses.dataclass(frozen=True, eq=False)
class Functionals:
    """Linear functionals of signals of one `shape`. They can be indexed, added and subtracted.

    Attributes:
      matrix: A row of weights for each, over the flattened signal.
    """

    matrix: sparse.csr_array
    shape: tuple[int, ...]

    @classmethod
    def of(cls, weights: ArrayLike) -> Self:
        """From a stack of weights, each shaped like the signal."""
        weights = np.asarray(require.real("the weights", weights), float)
        return cls(sparse.csr_array(weights.reshape(len(weights), -1)), weights.shape[1:])

    @classmethod
    def sums(cls, labels: ArrayLike) -> Self:
        """The sum over each region of an image of integer labels, in their order. 0 is none."""
        labels = np.asarray(labels)
        if labels.dtype.kind not in "biu":
            raise InputError(f"labels must be integers, not {labels.dtype}")
        entries = np.flatnonzero(labels)
        names, rows = np.unique(labels.ravel()[entries], return_inverse=True)
        ones = np.ones(len(entries)), (rows, entries)
        return cls(sparse.csr_array(ones, (len(names), labels.size)), labels.shape)

    @classmethod
    def means(cls, labels: ArrayLike) -> Self:
        """The mean over each region of an image of labels."""
        return cls.sums(labels).normalised()

    @classmethod
    def profile(cls, shape: Sequence[int], points: ArrayLike, width: int = 1) -> Self:
        """The value at each pixel's length along a line through these (row, column) `points`.

        Values are interpolated linearly, and averaged over `width` pixels across the line.
        """
        path = np.asarray(require.real("points", points, (None, 2)), float) @ [1, 1j]
        path = path[np.diff(path, prepend=np.inf) != 0]
        if len(path) < 2:
            raise InputError("a profile needs two or more distinct points")
        ends = np.cumsum(np.abs(np.diff(path, prepend=path[0])))
        along = np.arange(math.floor(ends[-1] + 1e-6) + 1)
        across = 1j * np.sign(np.diff(path))[np.searchsorted(ends[1:-1], along)]
        offsets = np.arange(width) - (width - 1) / 2
        places = np.interp(along, ends, path)[:, None] + np.outer(across, offsets)
        exact = np.stack([places.real, places.imag])[..., None]
        corners = np.floor(exact) + np.reshape([[0, 0, 1, 1], [0, 1, 0, 1]], (2, 1, 1, 4))
        weights = np.prod(1 - np.abs(corners - exact), 0)
        is_inside = ((corners >= 0) & (corners < np.reshape(shape[:2], (2, 1, 1, 1)))).all(0)
        kept = is_inside & (weights > 0)
        entries = np.ravel_multi_index(tuple(corners[:, kept].astype(int)), shape[:2])
        size = len(along), math.prod(shape[:2])
        matrix = sparse.csr_array((weights[kept], (np.nonzero(kept)[0], entries)), size)
        return cls(matrix, tuple(shape[:2])).normalised().by_channel(shape)

    @classmethod
    def join(cls, parts: Sequence["Functionals"]) -> Self:
        """Those of all the parts, in turn."""
        return cls(sparse.vstack([part.matrix for part in parts], "csr"), parts[0].shape)

    def __len__(self) -> int:
        return self.matrix.shape[0]

    def __getitem__(self, rows: ArrayLike | slice) -> Self:
        return self._with(self.matrix[np.atleast_1d(np.arange(len(self))[rows])])  # type: ignore[index]

    def __call__(self, x: ArrayLike) -> np.ndarray:
        """Each one's value at `x`."""
        require.shape("the signal", x, self.shape)
        return self.matrix @ np.ravel(x)

    def __add__(self, other: "Functionals") -> Self:
        """Row by row. A single functional goes with every row of the other set."""
        rows = np.broadcast_arrays(np.arange(len(self)), np.arange(len(other)))
        return self._with(self.matrix[rows[0]] + other.matrix[rows[1]])

    def __sub__(self, other: "Functionals") -> Self:
        return self + other * -1

    def __mul__(self, factors: ArrayLike) -> Self:
        """Each times a factor, or all times one."""
        return self._with(sparse.diags_array(np.full(len(self), factors, float)) @ self.matrix)

    def normalised(self) -> Self:
        """With weights that sum to one."""
        totals = self.matrix.sum(1)
        return self * np.divide(1, totals, out=np.zeros_like(totals), where=totals != 0)

    def by_channel(self, shape: Sequence[int]) -> Self:
        """Each one for each channel, of signals that have channels after their present axes."""
        channels = sparse.eye_array(math.prod(shape[len(self.shape) :]))
        return type(self)(sparse.kron(self.matrix, channels, "csr"), tuple(shape))

    def surroundings(self) -> Self:
        """The mean over a ring around each region, as wide as the region's radius.

        It leaves out the other regions, unless they fill it.
        """
        is_free = np.ones(self.shape, bool)
        is_free.flat[self.matrix.indices] = False
        rings, rank = [], len(self.shape)
        for entries in np.split(self.matrix.indices, self.matrix.indptr[1:-1]):
            places = np.array(np.unravel_index(entries, self.shape))
            reach = max(round(len(entries) ** (1 / rank) / 2), 2)
            first = np.maximum(places.min(1, initial=max(self.shape)) - reach, 0)
            box = tuple(map(slice, first, places.max(1, initial=0) + reach + 1))
            outside = np.ones(is_free[box].shape, bool)
            outside[*(places - first[:, None])] = False
            ring = outside & (ndimage.distance_transform_edt(outside) <= reach)
            ring = ring & is_free[box] if np.any(ring & is_free[box]) else ring
            rings.append(np.ravel_multi_index(np.nonzero(ring) + first[:, None], self.shape))
        ends = np.cumsum([0, *map(len, rings)])
        matrix = sparse.csr_array(
            (np.ones(ends[-1]), np.concatenate(rings), ends), self.matrix.shape
        )
        return self._with(matrix).normalised()

    @property
    def squared_norms(self) -> np.ndarray:
        """⟨w, w⟩ of each."""
        return self.matrix.power(2).sum(1)

    def _with(self, matrix: sparse.sparray) -> Self:
        return type(self)(sparse.csr_array(matrix), self.shape)
