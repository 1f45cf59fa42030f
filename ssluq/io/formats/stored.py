"""What the formats exchange with the rest of the library, and the checks they share."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ssluq.errors import InputError

MAX_VALUES = 2**31
NUMERIC_KINDS = "biufc"


@dataclass(frozen=True)
class Header:
    """What an output inherits from its input."""

    key: str | None = None  # The array's name in a file that can hold several.
    spacing: Mapping[str, float] = field(default_factory=dict)  # Millimetres, by axis letter.
    native: Mapping[str, Any] = field(default_factory=dict)  # Entries only their format reads.


@dataclass(frozen=True)
class Stored:
    """An array in the layout of its file."""

    array: np.ndarray
    axes: str = ""  # Empty when the file does not name its axes.
    header: Header = field(default_factory=Header)
    dtype: np.dtype | None = None  # For an output, the type of its input.
    has_alpha: bool = False  # The last channel is opacity.
    mask: np.ndarray | None = None
    zoom: Mapping[str, int] = field(default_factory=dict)  # An output's upsampling, by axis.

    def spacing(self, axis: str) -> float | None:
        """Millimetres from one sample to the next, if known."""
        step = self.header.spacing.get(axis)
        return step / self.zoom.get(axis, 1) if step else None


class Entry(NamedTuple):
    """A numeric array in a file that can hold several, not yet loaded."""

    shape: tuple[int, ...]
    load: Callable[[], np.ndarray]


class ChoiceError(InputError):
    """The array to read is not settled. Only the caller knows how its user names one."""

    def __init__(self, fault: str, choices: str) -> None:
        super().__init__(fault)
        self.choices = choices


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def check_size(shape: Sequence[int]) -> None:
    if math.prod(map(int, shape)) > MAX_VALUES:
        raise InputError(f"shape {shape_text(shape)} is over the limit of 2**31 values; split it")


def array_names(entries: Mapping[str, Entry]) -> list[str]:
    return [name for name, entry in entries.items() if math.prod(entry.shape) > 1]


def choices(entries: Mapping[str, Entry]) -> str:
    names = array_names(entries)
    listing = ", ".join(f"{name} ({shape_text(entries[name].shape)})" for name in names[:12])
    return f"{listing} and {len(names) - 12} more" if len(names) > 12 else listing


def choose(entries: Mapping[str, Entry], key: str | None) -> str:
    """The name of the array to load: `key`, or else the only one that is not a scalar."""
    names, listing = array_names(entries), choices(entries)
    if key is not None and key.strip("/") in entries:
        name = key.strip("/")
    elif not names:
        raise InputError("holds no numeric array (scalars, text and pickled objects are not read)")
    elif key is not None:
        raise ChoiceError(f"has no numeric array {key!r}", listing)
    elif len(names) > 1:
        raise ChoiceError("holds several arrays", listing)
    else:
        name = names[0]
    check_size(entries[name].shape)
    return name
