"""Chooses the subcommand, and turns bad input into one line and a non-zero exit."""

import sys
from collections.abc import Sequence
from typing import Any

from absl import flags

from ssluq.cli import assess, parsing, reconstruct, study
from ssluq.errors import InputError, check_name

COMMANDS = {"study": study, "reconstruct": reconstruct, "assess": assess}
_HELP = {"-h", "-help", "--help", "--helpshort", "--helpfull"}


def main(arguments: Sequence[str]) -> int:
    """Runs `ssluq` with these arguments, and returns its exit status."""
    try:
        _dispatch(arguments)
    except (InputError, flags.Error, OSError) as error:
        print("ssluq:", *str(error).split(), file=sys.stderr)
        return 1 if isinstance(error, OSError) else 2
    except KeyboardInterrupt:
        print("ssluq: interrupted; the same command resumes", file=sys.stderr)
        return 130
    return 0


def _dispatch(arguments: Sequence[str]) -> None:
    if not arguments or arguments[0] in _HELP:
        print("Usage: ssluq COMMAND [--help] [flags]\n")
        for name, module in COMMANDS.items():
            print(f"  {name:12} {module.__doc__}")
        return
    check_name("command", arguments[0], COMMANDS)
    command = COMMANDS[arguments[0]]
    if _HELP & set(arguments):
        values = parsing.define(command.FLAGS, command.REQUIRED)
        print(command.__doc__, values.module_help(parsing).split(":", 1)[1], sep="\n")
        return
    given = parse(arguments)
    from ssluq import compiling  # It loads JAX, which --help must not.

    compiling.keep_memory()
    compiling.use_cache()
    command.run(given)


def parse(arguments: Sequence[str]) -> dict[str, Any]:
    """The flags given to the subcommand `arguments[0]`. It runs nothing and does not load JAX."""
    check_name("command", arguments[0], COMMANDS)
    command = COMMANDS[arguments[0]]
    values = parsing.define(command.FLAGS, command.REQUIRED)
    _, *stray = values(arguments)
    if stray:
        raise InputError(f"unexpected argument {stray[0]!r}: flags are written --name=value")
    given = values.flag_values_dict().items()
    return {name: parsing.with_home(each) for name, each in given if each is not None}


def _unless_orphaned(unraisable: Any) -> None:
    """When one of orbax's reads fails, each of the others prints that its loop has closed."""
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def run() -> None:
    sys.unraisablehook = _unless_orphaned
    sys.exit(main(sys.argv[1:]))
