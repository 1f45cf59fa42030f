"""What the subcommands' flags share. Flags have no defaults: the configs hold those."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from absl import flags

from ssluq.errors import InputError

_DEFINE: dict[type, Callable[..., Any]] = {
    str: flags.DEFINE_string,
    list: flags.DEFINE_list,
    tuple: flags.DEFINE_multi_string,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    bool: flags.DEFINE_bool,
}


def define(table: Mapping[str, tuple[type, str]], required: Collection[str]) -> flags.FlagValues:
    """absl flags from a table of each name's type and description."""
    values = flags.FlagValues()
    for name, (kind, description) in table.items():
        _DEFINE[kind](name, None, description, flag_values=values, required=name in required)
    return values


def with_home[T](value: T) -> T | str:
    """A shell leaves the ~ of --output=~/out alone, and a folder called ~ is never meant."""
    is_at_home = isinstance(value, str) and value.startswith("~/")
    return str(Path(str(value)).expanduser()) if is_at_home else value


def convert(name: str, items: list[str], kind: Callable[[str], Any]) -> tuple:
    try:
        return tuple(map(kind, items))
    except ValueError as error:
        raise InputError(f"--{name}: {error}") from None
