"""Builds api.md from the docstrings of the public names: python docs/build_api.py"""

import importlib
import inspect
from pathlib import Path
from typing import Any

import ssluq

PAGE = Path(__file__).with_name("api.md")


def _public(module: Any) -> dict[str, Any]:
    """Its `__all__`, or else what it defines without an underscore."""
    own = [
        name
        for name, value in vars(module).items()
        if not name.startswith("_") and getattr(value, "__module__", "") == module.__name__
    ]
    return {name: getattr(module, name) for name in getattr(module, "__all__", own)}


def _call(name: str, value: Any) -> str:
    """The call with its parameters' names. Those with defaults end in =."""
    names = [
        "*" * (each.kind == each.VAR_POSITIONAL)
        + each.name
        + "=" * (each.default is not each.empty)
        for each in inspect.signature(value).parameters.values()
        if each.name not in ("self", "cls", "parent")
        and (each.name != "name" or each.default is each.empty)
    ]
    return f"{name}({', '.join(names)})"


def _entry(name: str, value: Any) -> str:
    summary, _, details = inspect.cleandoc(value.__doc__ or "").partition("\n\n")
    parts = [f"### `{_call(name, value)}`", summary]
    if details:
        parts.append(f"```text\n{details}\n```")
    rows = []
    for attribute, member in vars(value).items() if inspect.isclass(value) else ():
        function = getattr(member, "fget", None) or getattr(member, "func", None)
        is_property = function is not None
        function = function or getattr(member, "__func__", member)
        is_own = inspect.isfunction(function) and function.__module__.startswith("ssluq")
        if is_own and function.__doc__ and not attribute.startswith("_"):
            call = attribute if is_property else _call(attribute, function)
            rows.append(f"- `.{call}`: {function.__doc__.splitlines()[0]}")
    return "\n\n".join(part for part in (*parts, "\n".join(rows)) if part)


def build() -> str:
    modules = [
        ssluq,
        *(importlib.import_module(f"ssluq.{name}") for name in ssluq.__all__ if name.islower()),
    ]
    parts = [
        "# API reference",
        "Built from the docstrings by `python docs/build_api.py`. A parameter that ends in `=` has "
        "a default.",
    ]
    for module in modules:
        parts += [f"## `{module.__name__}`", inspect.cleandoc(module.__doc__ or "")]
        parts += [
            _entry(name, value)
            for name, value in _public(module).items()
            if (inspect.isclass(value) or inspect.isfunction(value))
            and value is not ssluq.InputError
        ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(build(), encoding="utf-8")
