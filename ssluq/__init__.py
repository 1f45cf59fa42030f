"""Train an image reconstructor with no clean images, and know how wrong it is."""

import importlib
from typing import TYPE_CHECKING, Any

from ssluq.errors import InputError
from ssluq.grid import Grid

if TYPE_CHECKING:
    from ssluq import (
        assessment,
        compiling,
        data,
        diversity,
        estimators,
        groups,
        io,
        jacobian,
        methods,
        metrics,
        networks,
        noise,
        operators,
        problems,
        reconstruction,
        report,
        score,
        study,
        training,
        uq,
    )
    from ssluq.observation import Batch, Estimator, Observation

__all__ = [
    "Batch",
    "Estimator",
    "Grid",
    "InputError",
    "Observation",
    "assessment",
    "compiling",
    "data",
    "diversity",
    "estimators",
    "groups",
    "io",
    "jacobian",
    "methods",
    "metrics",
    "networks",
    "noise",
    "operators",
    "problems",
    "reconstruction",
    "report",
    "score",
    "study",
    "training",
    "uq",
]


def __getattr__(name: str) -> Any:
    # Importing on first use lets `ssluq --help` answer without loading JAX.
    if name not in __all__:
        raise AttributeError(f"module 'ssluq' has no attribute {name!r}")
    if name.islower():
        return importlib.import_module(f"ssluq.{name}")
    return getattr(importlib.import_module("ssluq.observation"), name)


def __dir__() -> list[str]:
    return __all__
