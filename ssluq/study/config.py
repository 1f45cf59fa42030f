"""What a study runs: its settings, and the cells that they make."""

import dataclasses
import itertools
import math
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import jax
from flax import linen as nn

from ssluq import problems
from ssluq.errors import InputError, check_name
from ssluq.methods import BY_NAME, Method
from ssluq.operators import Operator
from ssluq.training import RECIPES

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
class Own:
    """Your own pieces for a study. List their names in the config to run them.

    A workdir knows them by their names and settings. After changing their code, use a new one.

    Attributes:
      methods: By name.
      operators: By name, functions from a key and the signals' shape to an operator. One takes
        the place of a problem's simulation of that name.
      network: A linen module from an observation to a signal, for every method but `sure_score`.
    """

    methods: Mapping[str, Method] = dataclasses.field(default_factory=dict)
    operators: Mapping[str, Callable[[jax.Array, tuple[int, ...]], Operator]] = dataclasses.field(
        default_factory=dict
    )
    network: nn.Module | None = None

    def __post_init__(self) -> None:
        for name in (*self.methods, *self.operators):
            # Names become parts of file names.
            if not name.isidentifier() or (name in self.methods and name in BY_NAME):
                raise InputError(f"{name!r} must be a new name, of letters, digits and underscores")

    def settings(self) -> dict[str, object]:
        return {
            "methods": {name: repr(method) for name, method in self.methods.items()},
            "operators": sorted(self.operators),
            "network": repr(self.network),
        }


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
      pretrained: Every method but `sure_score` adapts `networks.Starting`, which needs images.
        By default networks are trained from nothing, as in the paper.
      own: Methods, operators or a network that the library does not have.
    """

    methods: tuple[str, ...] = ("noise2self", "ei", "ssdu", "noisier2noise")
    operators: tuple[str, ...] = ("gaussian", "subsampling", "blurring")
    sigmas: tuple[float, ...] = (0.01, 0.05, 0.1, 0.2, 0.5, 1.0)
    sizes: tuple[int, ...] = (16, 32, 64, 128)
    trials: int = 5
    seed: int = 42
    signals: Path | None = None
    key: str | None = None
    steps: int = 200
    learning_rate: float | None = None
    own: Own | None = None
    pretrained: bool | None = None

    def __post_init__(self) -> None:
        for field in ("methods", "operators", "sigmas", "sizes"):
            values = getattr(self, field)
            if not values or len(set(values)) < len(values):
                raise InputError(f"{field} needs one or more values, each once; got {list(values)}")
        own = self.own or Own()
        for method in self.methods:
            check_name("method", method, [*BY_NAME, *own.methods])
        for operator in self.operators:
            check_name("operator", operator, [*problems.simulations(), *own.operators])
        for method in self.methods:
            if not any(self._suits(method, operator) for operator in self.operators):
                raise InputError(f"{method} only denoises: add identity to the operators")
        if self.pretrained and (self.signals is None or own.network is not None):
            raise InputError("pretrained needs images as signals, and no network of your own")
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

    def method(self, name: str) -> Method:
        return (self.own or Own()).methods.get(name) or RECIPES["study_signals"].method(name)

    def _suits(self, method: str, operator: str) -> bool:
        problem = problems.simulations().get(operator)
        return not self.method(method).needs.every_pixel or bool(problem and problem.denoises)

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
            if self._suits(method, operator)
        ]

    def key_for(self, *identity: object) -> jax.Array:
        """A key that depends on the seed and `identity` alone, whatever else the study runs."""
        # A NumPy number prints unlike the Python number of the same value.
        plain = [each.item() if hasattr(each, "item") else each for each in (self.seed, *identity)]
        return jax.random.key(zlib.crc32(repr(tuple(plain)).encode()))
