"""What the subcommands' flags share. Flags have no defaults: the configs hold those."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from absl import flags

from ssluq.errors import InputError

_DEFINE: dict[type, Callable[..., Any]] = {
    str: flags.DEFINE_string,
    list: flags.DEFINE_list,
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


def convert(name: str, items: list[str], kind: Callable[[str], Any]) -> tuple:
    try:
        return tuple(map(kind, items))
    except ValueError as error:
        raise InputError(f"--{name}: {error}") from None
