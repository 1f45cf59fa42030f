"""⟨w, Mw⟩ for many functionals w, from a few products with M.

Functionals of one colour share a product, each with a random sign. The result is unbiased, and
exact where M does not carry one of them onto another.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from ssluq.uq.regions.functionals import Functionals

# Sharing a colour with one near neighbour is worse than with this many in line.
_NEARNESS = 1000


def quadratic_forms(
    functionals: Functionals,
    matvec: Callable[[np.ndarray], ArrayLike],
    reach: int,
    products: int,
    *,
    along_axes: bool = False,
    is_capped: bool = False,
) -> np.ndarray:
    """⟨w, Mw⟩ of each, in at most this many `products`, or as many as keep near ones apart.

    Args:
      reach: How many entries M mostly spreads over.
      along_axes: Whether it also reaches far along rows and columns, as stripes and aliases do.
      is_capped: Never take more products, and let near ones share.
    """
    colours = _colours(functionals, reach, products, along_axes, is_capped)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], len(functionals))
    forms = np.zeros(len(functionals))
    for colour in np.unique(colours):
        rows = colours == colour
        own = functionals[rows] * signs[rows]
        # Each has the same strength in the probe, so that none is drowned by another.
        sizes = np.sqrt(own.squared_norms) + 1e-300
        probe = (own.matrix.T @ (1 / sizes)).reshape(functionals.shape)
        forms[rows] = sizes * own(np.asarray(matvec(probe.astype(np.float32))))
    return forms


def _colours(
    functionals: Functionals, reach: int, most: int, along_axes: bool, is_capped: bool
) -> np.ndarray:
    """Greedily, the first colour that holds the fewest boxes near each functional's own."""
    matrix, colours = functionals.matrix, np.zeros(len(functionals), int)
    filled = np.flatnonzero(np.diff(matrix.indptr))
    if not len(filled):
        return colours
    places = np.array(np.unravel_index(matrix.indices, functionals.shape), np.int32)
    lows, highs = (
        extreme.reduceat(places, matrix.indptr[filled], axis=1)
        for extreme in (np.minimum, np.maximum)
    )
    is_long = np.greater(functionals.shape, 2 * reach)
    for done, row in enumerate(filled):
        meets = lows[:, :done] <= highs[:, done, None] + reach
        meets &= highs[:, :done] >= lows[:, done, None] - reach
        conflicts = _NEARNESS * meets.all(0) + along_axes * meets[is_long].any(0)
        totals = np.bincount(colours[filled[:done]], conflicts, most)
        colours[row] = totals.argmin() if is_capped or totals.min() < _NEARNESS else len(totals)
    return colours
