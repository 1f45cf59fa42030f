"""Weights and rotating checkpoints, by orbax. A tree is stored as its leaves, by position."""

import contextlib
import logging
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import jax
import numpy as np

from ssluq.errors import InputError


@contextlib.contextmanager
def _orbax(folder: Path, failure: type[Exception], words: str) -> Iterator[tuple[ModuleType, Path]]:
    """orbax, and a path to `folder` that it can use. Any error becomes one line."""
    import orbax.checkpoint as ocp  # It takes seconds to import.

    def silence(record: logging.LogRecord) -> bool:
        return False

    # It narrates every save, and logs the traceback of each error that it goes on to raise.
    logger, path = logging.getLogger("absl"), folder.absolute()
    logger.addFilter(silence)
    try:
        with tempfile.TemporaryDirectory(prefix="ssluq-") as links:
            # It reads some characters of a path as patterns, and then saves what it cannot load.
            if re.search(r"[^\w .-]|__", "".join(path.parts[1:])):
                Path(links, "link").symlink_to(path, target_is_directory=True)
                path = Path(links, "link")
            yield ocp, path
    except InputError:
        raise
    except Exception as error:  # orbax and tensorstore raise many unrelated types.
        cause = getattr(error, "strerror", None) or str(error).partition(" [")[0]
        raise failure(f"{folder}: the weights {words} ({cause})") from error
    finally:
        logger.removeFilter(silence)


def _writing(folder: Path) -> contextlib.AbstractContextManager:
    folder.mkdir(parents=True, exist_ok=True)
    return _orbax(folder, OSError, "cannot be written")


def _reading(folder: Path) -> contextlib.AbstractContextManager:
    return _orbax(folder, InputError, "are missing or damaged")


def _numbered(tree: Any) -> dict[str, np.ndarray]:
    return {str(index): np.asarray(leaf) for index, leaf in enumerate(jax.tree.leaves(tree))}


def _like(tree: Any, numbered: dict[str, np.ndarray]) -> Any:
    return jax.tree.unflatten(
        jax.tree.structure(tree), [numbered[k] for k in sorted(numbered, key=int)]
    )


def save_arrays(path: Path, tree: Any) -> None:
    """Writes the tree to a new folder, which appears whole or not at all."""
    with _writing(path.parent) as (ocp, parent):
        ocp.Checkpointer(ocp.StandardCheckpointHandler()).save(parent / path.name, _numbered(tree))


def load_arrays(path: Path, like: Any) -> Any:
    """Reads a tree shaped as `like`. The leaves come back in host memory, tied to no device."""
    with _reading(path) as (ocp, plain):
        tree = _like(like, ocp.Checkpointer(ocp.StandardCheckpointHandler()).restore(plain))
        if jax.tree.map(np.shape, tree) != jax.tree.map(np.shape, like):
            raise ValueError("their shapes are not the model's")
        return tree


def _manager(ocp: ModuleType, folder: Path) -> Any:
    options = ocp.CheckpointManagerOptions(
        max_to_keep=1, enable_async_checkpointing=False, cleanup_tmp_directories=True
    )
    return ocp.CheckpointManager(
        folder, options=options, item_handlers=ocp.StandardCheckpointHandler()
    )


def save_latest(folder: Path, number: int, tree: Any, settings: str = "") -> None:
    """Writes checkpoint `number`, and only then removes the earlier ones."""
    with _writing(folder) as (ocp, plain), _manager(ocp, plain) as manager:
        manager.save(number, _numbered(tree), custom_metadata={"settings": settings})


def load_latest(folder: Path, like: Any, settings: str = "") -> Any:
    """The last whole checkpoint in `folder`, or `like` if there is none."""
    if not folder.exists():
        return like
    with _reading(folder) as (ocp, plain), _manager(ocp, plain) as manager:
        if (number := manager.latest_step()) is None:
            return like
        if manager.metadata(number).custom_metadata != {"settings": settings}:
            raise InputError(f"{folder}: holds training with other settings; choose a new folder")
        return _like(like, manager.restore(number))
