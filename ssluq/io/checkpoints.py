"""Weights by orbax, and the settings that go with them as JSON. Nothing is pickled."""

import contextlib
import dataclasses
import logging
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import linen as nn

from ssluq import settings
from ssluq.errors import InputError
from ssluq.groups import Group
from ssluq.io import records
from ssluq.methods import Method
from ssluq.noise import Noise
from ssluq.operators import Family
from ssluq.score import Langevin

_STORABLE = Method, Group, Noise, nn.Module, Family, Langevin


def encode(value: Any) -> Any:
    """A method, group, noise model or linen module as JSON values."""
    if isinstance(value, _STORABLE):
        names = [field.name for field in dataclasses.fields(value)]  # type: ignore[arg-type]
        names = list(settings.of(value)) if isinstance(value, settings.Static) else names
        fields = {
            name: encode(getattr(value, name)) for name in names if name not in ("parent", "name")
        }
        return {"type": _name(type(value)), "fields": fields}
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return {"array": value.tolist()}
    return [encode(each) for each in value] if isinstance(value, tuple) else value


def decode(value: Any) -> Any:
    """The inverse of `encode`. It builds only classes that are already imported."""
    if isinstance(value, list):
        return tuple(map(decode, value))
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return np.array(value["array"], np.float32)
    classes: list[type] = list(_STORABLE)
    for known in classes:
        if _name(known) == value["type"]:
            fields = {name: decode(field) for name, field in value["fields"].items()}
            is_static = issubclass(known, settings.Static)
            return settings.restored(known, **fields) if is_static else known(**fields)
        classes += known.__subclasses__()
    raise InputError(f"the model needs the class {value['type']}; import it before loading")


def _name(kind: type) -> str:
    # The library's own classes go by their public names, so that files can move between releases.
    module = kind.__module__.split(".")
    return ".".join([*(module[:2] if module[0] == "ssluq" else module), kind.__qualname__])


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # It takes seconds to import.

    return ocp.Checkpointer(ocp.StandardCheckpointHandler())


@contextlib.contextmanager
def _orbax_folder() -> Iterator[Path]:
    """A plain path for orbax to work in, with its logs held back.

    orbax reads brackets and backslashes in a path as patterns, and then saves what it cannot
    load. It also logs the traceback of each error that it goes on to raise.
    """

    def silence(record: logging.LogRecord) -> bool:
        return False

    logger = logging.getLogger("absl")
    logger.addFilter(silence)
    try:
        with tempfile.TemporaryDirectory(prefix="ssluq-", ignore_cleanup_errors=True) as folder:
            yield Path(folder, "weights")
    finally:
        logger.removeFilter(silence)


def save_arrays(path: Path, tree: Any) -> None:
    """Writes the tree's leaves to a new folder, which appears whole or not at all."""
    leaves = {str(index): np.asarray(leaf) for index, leaf in enumerate(jax.tree.leaves(tree))}
    checkpointer, draft = _checkpointer(), path.with_name(f".{path.name}.draft")
    shutil.rmtree(draft, ignore_errors=True)
    try:
        with _orbax_folder() as staged:
            checkpointer.save(staged, leaves)
            for file in filter(Path.is_file, staged.rglob("*")):
                records.write_bytes(draft / file.relative_to(staged), file.read_bytes())
        draft.rename(path)
    except Exception as error:  # tensorstore reports a full disk as a ValueError.
        shutil.rmtree(draft, ignore_errors=True)
        cause = getattr(error, "strerror", None) or str(error).partition(" [")[0]
        raise OSError(f"{path}: the weights cannot be written ({cause})") from error


def load_arrays(path: Path, like: Any) -> Any:
    """Reads a tree shaped as `like`. The leaves come back in host memory, tied to no device."""
    leaves, structure = jax.tree.flatten(like)
    target = {str(index): np.zeros(leaf.shape, leaf.dtype) for index, leaf in enumerate(leaves)}
    checkpointer = _checkpointer()
    try:
        with _orbax_folder() as staged:
            shutil.copytree(path, staged)
            loaded = checkpointer.restore(staged, target)
    except Exception as error:  # orbax and tensorstore raise many unrelated types.
        raise InputError(
            f"{path}: the weights are missing or damaged ({str(error)[:100]})"
        ) from error
    return jax.tree.unflatten(structure, [loaded[name] for name in target])


def save_latest(folder: Path, number: int, tree: Any) -> None:
    """Writes checkpoint `number`, and only then removes the earlier ones."""
    save_arrays(folder / str(number), tree)
    for other in folder.iterdir():
        if other.name != str(number):
            shutil.rmtree(other)


def load_latest(folder: Path, like: Any) -> Any:
    """The last whole checkpoint in `folder`, or `like` if there is none."""
    numbers = [int(path.name) for path in folder.glob("*") if path.name.isdigit()]
    return load_arrays(folder / str(max(numbers)), like) if numbers else like
