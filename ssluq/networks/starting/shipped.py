"""The weights that come with the library: plain arrays at half precision."""

import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import traverse_util

_PATH = Path(__file__).with_name("weights.npz")


@functools.cache
def _arrays() -> dict[str, np.ndarray]:
    with np.load(_PATH) as file:
        return {name: array.astype(np.float32) for name, array in file.items()}


def weights() -> dict[str, Any]:
    return traverse_util.unflatten_dict(jax.tree.map(np.copy, _arrays()), sep="/")


def export_starting(params: dict[str, Any], path: Path | str) -> None:
    """Writes the `params` of a `Starting` network in the form of the shipped weights.npz."""
    flat = traverse_util.flatten_dict(params["weights"], sep="/")
    np.savez(path, **jax.tree.map(lambda leaf: np.asarray(leaf, np.float16), flat))
