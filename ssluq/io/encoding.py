"""The settings that go with stored weights, as JSON. Nothing is pickled."""

import dataclasses
from typing import Any

import jax
import numpy as np
from flax import linen as nn

from ssluq import settings
from ssluq.errors import InputError
from ssluq.grid import Grid
from ssluq.groups import Group
from ssluq.methods import Method
from ssluq.noise import Noise
from ssluq.operators import Family
from ssluq.score import Langevin

_STORABLE = Method, Group, Noise, nn.Module, Family, Langevin, Grid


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
    if isinstance(value, tuple | list):
        return [encode(each) for each in value]
    if value is None or isinstance(value, str | int | float):
        return value
    return {"unstored": type(value).__name__}


def decode(value: Any) -> Any:
    """The inverse of `encode`. It builds only classes that are already imported."""
    if isinstance(value, list):
        return tuple(map(decode, value))
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return np.array(value["array"], np.float32)
    if "unstored" in value:
        raise InputError(f"a {value['unstored']} is not stored: pass network= or method= to load")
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
