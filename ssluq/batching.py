"""`vmap` in pieces that fit the cache."""

from collections.abc import Callable
from typing import Any

import jax

_ENTRIES_AT_ONCE = 2**13


def chunk_size(count: int, entries: int) -> int:
    """How many of `count` items of `entries` values each to run together.

    It divides `count`, since a remainder would be compiled as a second copy.
    """
    most = min(max(_ENTRIES_AT_ONCE // entries, 1), count)
    return max(size for size in range(1, most + 1) if count % size == 0)


def chunked_map(function: Callable[[Any], Any], items: Any, entries: int) -> Any:
    """Stacks `function` over the leading axis of `items`, each a job on `entries` values."""
    count = len(jax.tree.leaves(items)[0])
    size = chunk_size(count, entries)
    if size == count:
        return jax.vmap(function)(items)
    return jax.lax.map(function, items, batch_size=size if size > 1 else None)
