"""What the subcommands' flags share. Flags have no defaults: the configs hold those."""

from collections.abc import Callable
from typing import Any

from absl import flags

from ssluq.errors import InputError


def given_flags(values: flags.FlagValues) -> dict[str, Any]:
    return {name: value for name, value in values.flag_values_dict().items() if value is not None}


def convert(name: str, items: list[str], kind: Callable[[str], Any]) -> tuple:
    try:
        return tuple(map(kind, items))
    except ValueError as error:
        raise InputError(f"--{name}: {error}") from None
