"""The settings of one run of `ssluq reconstruct`."""

import dataclasses
import math
from pathlib import Path

from ssluq.errors import InputError, check_name
from ssluq.io.arrays import FORMATS
from ssluq.reconstruction.plan import METHODS

_PHOTONS = "gain", "offset"
# For each operator, the settings that it needs and those that it may have.
_OPERATORS = {
    "identity": ((), _PHOTONS),
    "inpainting": (("mask",), _PHOTONS),
    "blur": (("kernel",), ("mask", "factor", *_PHOTONS)),
    "matrix": (("matrix",), ("shape",)),
    "mri": ((), ("mask", "maps")),
}
SECOND_OPERATOR = "mask", "kernel", "matrix"
OPERATOR_FILES = *SECOND_OPERATOR, "maps", *(f"second_{name}" for name in SECOND_OPERATOR)


@dataclasses.dataclass(frozen=True)
class Config:
    """The fields are the command's flags; `ssluq reconstruct --help` describes them."""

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

    def __post_init__(self) -> None:
        check_name("operator", self.operator, _OPERATORS)
        needed, allowed = _OPERATORS[self.operator]
        for name in ("mask", "kernel", "factor", "matrix", "shape", "maps", *_PHOTONS):
            if getattr(self, name) is None and name in needed:
                raise InputError(f"--operator={self.operator} needs --{name}")
            if getattr(self, name) is not None and name not in (*needed, *allowed):
                raise InputError(f"--{name} does not apply to --operator={self.operator}")
        for name in SECOND_OPERATOR:
            if getattr(self, f"second_{name}") is not None and self.second is None:
                raise InputError(f"--second_{name} needs --second")
            if getattr(self, f"second_{name}") is not None and name not in (*needed, *allowed):
                raise InputError(f"--second_{name} does not apply to --operator={self.operator}")
        for name, known in (("method", METHODS), ("format", FORMATS)):
            if getattr(self, name) is not None:
                check_name(name, getattr(self, name), known)
        if self.model is not None and self.method is not None:
            raise InputError("--method does not apply with --model, which holds its own method")
        for name in ("sigma", "gain", "minutes", "steps", "factor"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise InputError(f"--{name} must be positive and finite, not {value}")
        if not math.isfinite(self.offset or 0):
            raise InputError(f"--offset must be finite, not {self.offset}")
        if self.shape is not None and not (1 <= len(self.shape) <= 3 and min(self.shape) > 0):
            raise InputError(f"--shape needs one to three positive sizes, not {self.shape}")
        if not 0 < self.level <= 0.9999:
            raise InputError(f"--level is a fraction above 0 and up to 0.9999, not {self.level}")
        if not 0 <= self.seed < 2**31:
            raise InputError(f"--seed must be from 0 to 2**31 - 1, not {self.seed}")
