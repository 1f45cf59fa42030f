"""The reconstructors to rank: users' functions, and results that they stored."""

import contextlib
import dataclasses
import functools
import inspect
import pkgutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ssluq import estimators
from ssluq.assessment.config import Config
from ssluq.errors import InputError
from ssluq.io import arrays
from ssluq.io.arrays import ImageFile
from ssluq.problems.scans import Scan
from ssluq.reconstruction.files import digest

_ENDINGS = "", "_reconstruction", "_denoised"


@dataclasses.dataclass(frozen=True)
class Candidate:
    """One reconstructor.

    Attributes:
      digest: Recognises its code or its files, so that a run resumes only with the same ones.
      image: Its result for a file's number, a frame, and the problem's `arguments`.
    """

    name: str
    digest: str
    image: Callable[[int, int, dict[str, Any]], np.ndarray]


@contextlib.contextmanager
def excusing(name: str, failures: dict[str, str]) -> Iterator[None]:
    """Notes in one line why a candidate failed, and lets the others go on."""
    try:
        yield
    except (Exception, SystemExit) as error:  # Users' code can raise anything.
        is_ours = isinstance(error, InputError)
        cause = str(error) if is_ours else f"raised {type(error).__name__}: {str(error)[:300]}"
        failures.setdefault(name, " ".join(cause.split()))


def functions(config: Config, failures: dict[str, str]) -> list[Candidate]:
    """Those that can be imported."""
    found = []
    for name in dict.fromkeys(config.function):
        with excusing(name, failures):
            module, _, attribute = name.partition(":")
            if not attribute:
                raise InputError("is not of the form MODULE:NAME")
            module = pkgutil.resolve_name(f"{module.removesuffix('.py')}:")
            function = functools.reduce(getattr, attribute.split("."), module)
            if not callable(function):
                raise InputError(f"is a {type(function).__name__}, not a function")
            source = inspect.getattr_static(module, "__file__", None)
            code = digest([Path(source).read_bytes()] if source else [])
            found.append(Candidate(name, code, functools.partial(_called, function)))
    return found


def _called(function: Callable, file: int, frame: int, given: dict[str, Any]) -> np.ndarray:
    # It may write into its arguments, and the next candidate needs them too.
    return estimators.call(function, {name: np.copy(a)[()] for name, a in given.items()})


def stored(config: Config, files: Sequence[ImageFile], scans: Sequence[Scan]) -> list[Candidate]:
    """One for each `--result`. A missing file or frame is refused."""
    found = []
    for source in map(Path, dict.fromkeys(config.result)):
        if len(files) > 1 and not source.is_dir():
            raise InputError(f"{source}: must be a folder, with a result for each input")
        stacks = [
            _stack(source, file, len(scan.ys)) for file, scan in zip(files, scans, strict=True)
        ]
        contents = digest(stack.tobytes() for stack in stacks)
        found.append(Candidate(str(source), contents, functools.partial(_looked_up, stacks)))
    return found


def _stack(source: Path, like: ImageFile, frames: int) -> np.ndarray:
    path = arrays.named_after(like.path, source, _ENDINGS) if source.is_dir() else source
    if path is None:
        raise InputError(f"{source}: has no result named as {like.path.name}")
    rank = arrays.read_array(path, is_finite=False).ndim
    # A result has its input's axes, but for coils that were combined.
    axes = next((a for a in (like.axes, like.axes.replace("C", "")) if len(a) == rank), None)
    images = arrays.read_images(*arrays.split_key(path), axes).images
    if len(images) != frames:
        raise InputError(f"{path}: has {len(images)} frames, but {like.path.name} has {frames}")
    return images


def _looked_up(stacks: list[np.ndarray], file: int, frame: int, _: dict[str, Any]) -> np.ndarray:
    return stacks[file][frame]
