"""What a study runs: its settings, and the cells that they make."""

import dataclasses
import itertools
import math
import zlib
from pathlib import Path
from typing import NamedTuple

import jax

from ssluq import methods
from ssluq.errors import InputError, check_name

OPERATORS = ("gaussian", "subsampling", "blurring", "identity")
MAX_SIZE = 4096
PAPER_SIZE, PAPER_SIGMA = 32, 0.1


class Cell(NamedTuple):
    """One trained network and its scores."""

    method: str
    operator: str
    sigma: float
    size: int
    trial: int

    @property
    def name(self) -> str:
        return "-".join(map(str, self))


@dataclasses.dataclass(frozen=True)
class Config:
    """A study. The defaults are the paper's grid.

    Attributes:
      sizes: The grid runs at 32, or at the first size if 32 is not listed. The other sizes run
        with the first operator, at the σ nearest 0.1, and without the calibrated tool.
        Unused with `signals`.
      signals: A file of the user's own signals or small images, in place of simulated ones.
      key: Which array of that file.
      steps: Training steps for each network.
      learning_rate: The peak rate. By default it suits the kind of signal.
    """

    methods: tuple[str, ...] = ("noise2self", "ei", "ssdu", "noisier2noise")
    operators: tuple[str, ...] = OPERATORS[:3]
    sigmas: tuple[float, ...] = (0.01, 0.05, 0.1, 0.2, 0.5, 1.0)
    sizes: tuple[int, ...] = (16, 32, 64, 128)
    trials: int = 5
    seed: int = 42
    signals: Path | None = None
    key: str | None = None
    steps: int = 200
    learning_rate: float | None = None

    def __post_init__(self) -> None:
        for field in ("methods", "operators", "sigmas", "sizes"):
            values = getattr(self, field)
            if not values or len(set(values)) < len(values):
                raise InputError(f"{field} needs one or more values, each once; got {list(values)}")
        for method in self.methods:
            check_name("method", method, methods.BY_NAME)
        for operator in self.operators:
            check_name("operator", operator, OPERATORS)
        if "neighbor2neighbor" in self.methods and "identity" not in self.operators:
            raise InputError("neighbor2neighbor only denoises: add identity to the operators")
        positive = [("sigma", sigma) for sigma in self.sigmas]
        positive += [("trials", self.trials), ("steps", self.steps)]
        if self.learning_rate is not None:
            positive.append(("learning_rate", self.learning_rate))
        for name, value in positive:
            if not 0 < value < math.inf:
                raise InputError(f"{name} must be positive and finite, not {value}")
        for size in self.sizes:
            if not 8 <= size <= MAX_SIZE:
                raise InputError(f"size must be from 8 to {MAX_SIZE}, not {size}")

    @classmethod
    def quick(cls) -> "Config":
        """A small grid that shows every output in well under a minute."""
        return cls(methods=("noise2self", "ei", "ssdu"), sigmas=(0.1, 0.5), sizes=(32,), trials=1)

    @property
    def grid_size(self) -> int:
        return PAPER_SIZE if PAPER_SIZE in self.sizes else self.sizes[0]

    @property
    def headline_sigma(self) -> float:
        """The noise level of the printed matrix and of the size sweep."""
        return min(self.sigmas, key=lambda sigma: abs(math.log(sigma / PAPER_SIGMA)))

    def cells(self) -> list[Cell]:
        sweep = [size for size in self.sizes if size != self.grid_size]
        settings = [
            *itertools.product(self.operators, self.sigmas, [self.grid_size]),
            *itertools.product(self.operators[:1], [self.headline_sigma], sweep),
        ]
        return [
            Cell(method, operator, float(sigma), int(size), trial)
            for method in self.methods
            for operator, sigma, size in settings
            for trial in range(self.trials)
            if method != "neighbor2neighbor" or operator == "identity"
        ]

    def key_for(self, *identity: object) -> jax.Array:
        """A key that depends on the seed and `identity` alone, whatever else the study runs."""
        # A NumPy number prints unlike the Python number of the same value.
        plain = [each.item() if hasattr(each, "item") else each for each in (self.seed, *identity)]
        return jax.random.key(zlib.crc32(repr(tuple(plain)).encode()))
