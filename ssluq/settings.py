"""Objects that JAX knows by their settings, and so must hide none from it."""

import copy
import dataclasses
from typing import Any

import jax
import numpy as np


def of(holder: Any) -> dict[str, Any]:
    """Its dataclass fields, and whatever else its own `__init__` stored."""
    fields = {field.name: getattr(holder, field.name) for field in dataclasses.fields(holder)}
    return fields | vars(holder)


def changed[T](holder: T, /, **settings: Any) -> T:
    """`dataclasses.replace`, for a class with any `__init__`."""
    result = copy.copy(holder)
    for name, value in settings.items():
        object.__setattr__(result, name, value)
    return result


def restored[T](kind: type[T], /, **settings: Any) -> T:
    """The inverse of `of`."""
    return changed(object.__new__(kind), **settings)


class Static:
    """A base for dataclasses that are static under `jit`, where equal ones share a program.

    A dataclass compares only its fields, which leaves out what a subclass's `__init__` stores.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # `dataclass` would write its own, unless it finds them in the class itself.
        for name in {"__eq__", "__hash__", "__repr__"} - set(vars(cls)):
            setattr(cls, name, getattr(cls, name))

    def __eq__(self, other: object) -> bool:
        if type(self) is not type(other):
            return False
        (ours, theirs), trees = zip(*map(jax.tree.flatten, (of(self), of(other))), strict=True)
        return trees[0] == trees[1] and all(map(_same, ours, theirs))

    def __hash__(self) -> int:
        # Settings may be arrays, which have no hash.
        return hash(type(self))

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={value!r}" for name, value in of(self).items())
        return f"{type(self).__qualname__}({listed})"


def _same(a: Any, b: Any) -> bool:
    has_array = any(isinstance(each, np.ndarray | jax.Array) for each in (a, b))
    return a is b or bool(np.array_equal(a, b) if has_array else a == b)


def require_fields(pytree: type) -> None:
    """Refuses a pytree class whose `__init__` takes settings that JAX would lose in a copy."""
    fields = {field.name for field in dataclasses.fields(pytree)}
    # `inspect.signature` would evaluate annotations, which may name the unfinished class.
    code = vars(pytree)["__init__"].__code__
    if lost := set(code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]) - fields:
        raise TypeError(
            f"{pytree.__name__}.__init__ takes {', '.join(sorted(lost))}, which JAX would lose: "
            "declare each setting as an annotated field, and build it in a function"
        )
