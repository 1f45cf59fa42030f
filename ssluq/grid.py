"""What the axes of a signal mean."""

import dataclasses
import itertools
import re
from collections.abc import Sequence
from typing import Any

from ssluq.errors import InputError


@dataclasses.dataclass(frozen=True)
class Grid:
    """Which axes of an array are time, space and channels. It holds no sizes.

    Attributes:
      axes: A letter for each axis: any of T, Z, Y and X in that order, then any number of Cs.
      spacing: The distance between neighbours along each axis but the channels. By default, 1.
    """

    axes: str
    spacing: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if not re.fullmatch("T?Z?Y?XC*", self.axes):
            raise InputError(f"a grid's axes are like X, YX, YXC or TZYXC, not {self.axes!r}")
        spacing = tuple(map(float, self.spacing)) or (1.0,) * self.rank
        if len(spacing) != self.rank or not all(step > 0 for step in spacing):
            raise InputError(f"the grid {self.axes} needs {self.rank} positive spacings: {spacing}")
        object.__setattr__(self, "spacing", spacing)

    @classmethod
    def of(cls, shape: Sequence[int], given: "Grid | None" = None) -> "Grid":
        """`given`, if it fits. By default a 1-D signal, or an image with channels after it."""
        if given is None:
            return cls("X" if len(shape) == 1 else "YX" + "C" * (len(shape) - 2))
        if not isinstance(given, Grid) or len(given.axes) != len(shape):
            raise InputError(f"shape {tuple(shape)} needs a Grid of {len(shape)} axes: {given!r}")
        return given

    @property
    def rank(self) -> int:
        """The number of leading axes along which entries have neighbours."""
        return len(self.axes.rstrip("C"))

    @property
    def extent(self) -> tuple[int, ...]:
        """Those axes: time and space."""
        return tuple(range(self.rank))

    @property
    def space(self) -> tuple[int, ...]:
        return tuple(axis for axis in self.extent if self.axes[axis] != "T")

    @property
    def isotropic_planes(self) -> tuple[tuple[int, int], ...]:
        """The pairs of axes of space with equal spacing, which a turn may mix."""
        pairs = itertools.combinations(self.space, 2)
        return tuple((a, b) for a, b in pairs if self.spacing[a] == self.spacing[b])

    @property
    def channels(self) -> tuple[int, ...]:
        return tuple(range(self.rank, len(self.axes)))

    def sizes(self, shape: Sequence[int]) -> tuple[int, ...]:
        """Those of an array of this shape along `extent`."""
        return tuple(shape[: self.rank])

    def with_channels(self, x: Any) -> Any:
        """The array with exactly one axis of channels, as a network takes it."""
        return x.reshape(*self.sizes(x.shape), -1)
