"""The settings of one run of `ssluq reconstruct`."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ssluq import problems
from ssluq.errors import InputError, check_name
from ssluq.io.arrays import FORMATS
from ssluq.reconstruction.plan import METHODS

SECOND_OPERATOR = "mask", "kernel", "matrix"
OPERATOR_FILES = *SECOND_OPERATOR, "maps", *(f"second_{name}" for name in SECOND_OPERATOR)


@dataclasses.dataclass(frozen=True)
class Config:
    """The fields are the command's flags; `ssluq reconstruct --help` describes them.

    Attributes:
      extra: The settings of your own `Problem` that have no flag.
    """

    input: Path
    output: Path
    operator: str = "identity"
    mask: Path | None = None
    kernel: Path | None = None
    factor: int | None = None
    matrix: Path | None = None
    shape: tuple[int, ...] | None = None
    maps: Path | None = None
    axes: str | None = None
    key: str | None = None
    sigma: float | None = None
    method: str | None = None
    minutes: float | None = None
    model: Path | None = None
    level: float = 0.9
    format: str | None = None
    seed: int = 0
    second: Path | None = None
    second_mask: Path | None = None
    second_kernel: Path | None = None
    second_matrix: Path | None = None
    gain: float | None = None
    offset: float | None = None
    steps: int | None = None
    extra: Mapping[str, Any] | None = None
    regions: Path | None = None
    background: int | None = None

    @property
    def problem(self) -> problems.Problem:
        return problems.BY_NAME[self.operator]

    def reading(self, second: bool = False) -> dict[str, Any]:
        """All that the problem needs to read the input, or its `second` measurements."""
        given, names = {**vars(self), **(self.extra or {})}, self.problem.needs + self.problem.takes
        settings = {name: given.get(name) for name in ("key", "axes", "sigma", *names)}
        own = {name: given[f"second_{name}"] for name in SECOND_OPERATOR if second}
        return settings | {name: path for name, path in own.items() if path}

    def __post_init__(self) -> None:
        check_name("operator", self.operator, problems.BY_NAME)
        own = self.reading()
        for name in self.problem.needs:
            if own[name] is None:
                raise InputError(f"--operator={self.operator} needs --{name}")
        others = {name for each in problems.BY_NAME.values() for name in each.needs + each.takes}
        for name, value in {**vars(self), **(self.extra or {})}.items():
            if value is not None and name not in own and name in (*others, *(self.extra or ())):
                raise InputError(f"--{name} does not apply to --operator={self.operator}")
        for name in SECOND_OPERATOR:
            if getattr(self, f"second_{name}") is not None and self.second is None:
                raise InputError(f"--second_{name} needs --second")
            if getattr(self, f"second_{name}") is not None and name not in own:
                raise InputError(f"--second_{name} does not apply to --operator={self.operator}")
        for name, known in (("method", METHODS), ("format", FORMATS)):
            if getattr(self, name) is not None:
                check_name(name, getattr(self, name), known)
        if self.background is not None and self.regions is None:
            raise InputError("--background needs --regions")
        if self.model is not None and self.method is not None:
            raise InputError("--method does not apply with --model, which holds its own method")
        for name in ("sigma", "gain", "steps", "factor"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise InputError(f"--{name} must be positive and finite, not {value}")
        if not 0 <= (self.minutes or 0) < math.inf:
            raise InputError(f"--minutes must be zero or more, and finite, not {self.minutes}")
        if not math.isfinite(self.offset or 0):
            raise InputError(f"--offset must be finite, not {self.offset}")
        if self.shape is not None and not (1 <= len(self.shape) <= 3 and min(self.shape) > 0):
            raise InputError(f"--shape needs one to three positive sizes, not {self.shape}")
        if not 0 < self.level <= 0.9999:
            raise InputError(f"--level is a fraction above 0 and up to 0.9999, not {self.level}")
        if not 0 <= self.seed < 2**31:
            raise InputError(f"--seed must be from 0 to 2**31 - 1, not {self.seed}")
