"""The one exception that means "fix your input"."""

import contextlib
import difflib
from collections.abc import Collection, Iterator


class InputError(ValueError):
    """A setting or file cannot be used. The message is one line naming it and the cause."""


def check_name(kind: str, name: str, known: Collection[str]) -> None:
    """Refuses an unknown `name`, and suggests the nearest known one."""
    if name not in known:
        nearest = difflib.get_close_matches(name, list(known), n=1)
        hint = f" Did you mean {nearest[0]}?" if nearest else ""
        raise InputError(f"unknown {kind} {name!r}.{hint} Choose from: {', '.join(known)}")


@contextlib.contextmanager
def blaming(name: object) -> Iterator[None]:
    """Starts the message of any `InputError` with the name of the file at fault."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
