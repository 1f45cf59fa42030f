"""Versioned JSON records and tables, written whole or not at all, in folders that one job owns."""

import contextlib
import functools
import json
import os
import platform
import time
import uuid
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import pandas as pd

from ssluq.errors import InputError

FORMAT_VERSION = 1
_PACKAGES = "ssluq", "jax", "jaxlib", "flax", "optax", "numpy"
# No write takes this long, so an older draft is what a killed run left.
_STALE_SECONDS = 3600


def write_bytes(path: Path, content: bytes) -> None:
    """Writes through a draft, so that a kill or a full disk leaves no half of a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Two hosts that share a folder may have the same process id.
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def to_json(record: dict[str, Any]) -> str:
    """JSON, with paths as text and arrays as lists."""

    def plain(value: Any) -> Any:
        return str(value) if isinstance(value, Path) else np.asarray(value).tolist()

    return json.dumps(record, default=plain)


def write_record(path: Path, record: dict[str, Any]) -> None:
    write_bytes(path, to_json({"format_version": FORMAT_VERSION, **record}).encode())


def provenance() -> dict[str, Any]:
    """The versions and the device that this process computes with."""
    import jax  # Reading and writing records does not need JAX.

    device = jax.local_devices()[0]
    return {
        "versions": {"python": platform.python_version()}
        | {name: _version(name) for name in _PACKAGES},
        "device": {
            "platform": device.platform,
            "kind": device.device_kind,
            "machine": platform.machine(),
            "local_count": jax.local_device_count(),
            "process": jax.process_index(),
            "process_count": jax.process_count(),
        },
    }


@functools.cache
def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:  # Run from a clone that was never installed.
        return None


def read_record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
        version = record.pop("format_version")
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: is missing or is not an ssluq record ({error})") from error
    if version != FORMAT_VERSION:
        raise InputError(f"{path}: has format version {version}; upgrade ssluq to read it")
    return record


def write_table(path: Path, table: pd.DataFrame) -> None:
    """Writes a CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    inert = table.replace(r"^([=+\-@\t\r])", r"'\1", regex=True)
    write_bytes(path, inert.to_csv(index=False, lineterminator="\n").encode(errors="replace"))


@contextlib.contextmanager
def claim(folder: Path, settings: dict[str, Any], worker: str = "run") -> Iterator[None]:
    """Holds `folder` for one job, which may be a resumed one.

    It refuses a folder with other settings or unrelated files in it, and a second process that
    has the same `worker` name. config.json holds the settings, and the first run's `provenance`.
    """
    path = folder / "config.json"
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is a file, where a folder is needed")
    folder.mkdir(parents=True, exist_ok=True)
    # Listing first means that a config written meanwhile by another shard is seen below.
    others = [each.name for each in folder.iterdir() if not each.name.startswith(".")]
    if others and not path.exists():
        raise InputError(f"{folder}: holds other files, such as {others[0]}; choose a new folder")
    with filelock.FileLock(folder / ".config.lock"):
        if not path.exists():
            write_record(path, settings | provenance())
    stored, wanted = read_record(path), json.loads(to_json(settings))
    for name in settings:
        if stored.get(name) != wanted[name]:
            raise InputError(
                f"{folder}: holds results for {name}={stored.get(name)}, not {wanted[name]}; "
                "choose a new folder"
            )
    try:
        held = filelock.FileLock(folder / f".{worker}.lock").acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"{folder}: is in use by another run") from None
    with held:
        _remove_stale_drafts(folder)
        yield


def _remove_stale_drafts(folder: Path) -> None:
    for draft in [*folder.glob(".*.draft"), *folder.glob("*/.*.draft")]:
        with contextlib.suppress(FileNotFoundError):  # Another worker has just renamed it.
            if draft.is_file() and time.time() - draft.stat().st_mtime > _STALE_SECONDS:
                draft.unlink()
